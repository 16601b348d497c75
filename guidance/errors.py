"""The one exception that users are meant to see."""


class Refusal(ValueError):
    """Input that cannot be used. The message is one line that names the file or message, and the cause."""
