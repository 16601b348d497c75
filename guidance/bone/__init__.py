"""Bones: shape and pose from the outlines that calibrated X-ray views show."""
