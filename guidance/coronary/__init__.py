"""What is particular to coronary arteries: their motion, evidence and first guess."""
