"""Cameras, poses, curves and meshes. Patient space is LPS millimetres; pixels are (column, row)."""
