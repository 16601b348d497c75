"""Frames in, records out: deterministic, on the time of the frames themselves."""
