"""Evidence from pixels: ridges, edges and their motion."""
