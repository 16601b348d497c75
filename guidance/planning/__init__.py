"""What is worked out before a procedure: the patient's named tree, the best angles, and motion from a population."""
