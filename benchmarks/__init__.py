"""Every figure in the manual comes from a command here."""
