"""What moves the tree when the contrast has gone: the catheter, a wire, and the respiration signal."""
