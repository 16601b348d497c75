"""The one exception that users are meant to see."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class Refusal(ValueError):
    """Input that cannot be used. The message is one line that names the file or message, and the cause."""


def first_fault(error: "ValidationError") -> tuple[tuple[int | str, ...], str]:
    """The keys that lead to the first bad value, and what is wrong with it."""
    fault = error.errors()[0]
    return fault["loc"], fault["msg"].removeprefix("Value error, ")


def bad_value(error: "ValidationError", origin: str = "") -> Refusal:
    """For a map from the file or message `origin`."""
    keys, cause = first_fault(error)
    return Refusal(": ".join(filter(None, [origin, ".".join(map(str, keys)), cause])))


def bad_option(error: "ValidationError") -> Refusal:
    """For a map whose keys are command-line options."""
    keys, cause = first_fault(error)
    return Refusal(f"--{str(keys[0]).replace('_', '-')}: {cause}" if keys else cause)
