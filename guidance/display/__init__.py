"""The live page, and an overlay drawn into its frame for viewers that show only pictures."""
