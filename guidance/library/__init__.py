"""The Python interface for research: arrays in and arrays out. `guidance` itself exports its names."""
