"""OpenIGTLink: framing, message contents, and what they mean coming from a C-arm or going to a display."""
