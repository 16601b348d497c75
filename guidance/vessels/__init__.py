"""The front end: what in one X-ray frame is opacified artery, which artery, and what is a device."""
