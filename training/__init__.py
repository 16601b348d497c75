"""Trains the vessel network from ARCADE and the project's own phantom: `python -m training ARCADE`."""
