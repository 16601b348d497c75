"""A roadmap without CT: the vessel tree as one angiogram shows it."""
