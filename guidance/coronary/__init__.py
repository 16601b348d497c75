"""What is particular to coronary arteries: their preparation, motion, evidence and first guess."""
