"""What the operator adds to an overlay: devices, a target, a stent plan and corrections."""
