"""The sliding-window solver, which knows no anatomy."""
