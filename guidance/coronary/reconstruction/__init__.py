"""A 3D tree from angiograms: `solving.reconstruct` takes traced views with their cameras, and reads no file."""
