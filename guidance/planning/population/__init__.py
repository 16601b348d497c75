"""How hearts move, learnt from 4D CT, as a prior for one patient's coronaries. Baka (2012), chapters 4 and 7."""
