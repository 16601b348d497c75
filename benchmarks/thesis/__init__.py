"""The thesis's own registration (Baka 2012, section 7.3), kept as the baseline for accuracy and time."""
