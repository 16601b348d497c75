"""How far a fit can be believed, and why not."""
