"""The one exception that users are meant to see, and how its one line is worded."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class Refusal(ValueError):
    """Input that cannot be used. The message is one line that names the file or message, and the cause."""


@contextmanager
def about(source: object) -> Iterator[None]:
    """Puts a file's name before any refusal from code that does not know it."""
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"{source}: {refusal}") from None


def check_limit(count: int, most: int, things: str) -> None:
    if count > most:
        raise Refusal(f"it has {count:,} {things}; the limit is {most:,}")


def one_line(error: Exception) -> str:
    named = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}"
    return printable(" ".join((named or str(error)).split()))


def printable(text: str) -> str:
    """Names from files and peers may hold line breaks, terminal escapes and bytes that are not UTF-8."""
    return "".join(character if character.isprintable() else "?" for character in text)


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
