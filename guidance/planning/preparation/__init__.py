"""The patient's coronary tree, from a label mask or from a contrast CT and a few clicked points."""
