"""What is believed of a patient's tree: its prior, its state, its rhythm, and how a view projects them."""
