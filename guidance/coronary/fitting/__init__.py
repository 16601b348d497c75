"""Places the tree on one image."""
