"""Gets compilation out of the way before the first real frame."""


def warm_up() -> None:
    """Load or compile every kernel on the coronary frame path."""
