"""Output that is either whole or absent, and never takes the place of an input."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from guidance.errors import Refusal


def refuse_to_overwrite(outputs: Iterable[Path], inputs: Sequence[Path]) -> None:
    for path in outputs:
        if path.is_file() and any(other.exists() and path.samefile(other) for other in inputs):
            raise Refusal(f"{path}: it is one of the inputs; give the results another name")


@contextmanager
def atomic_path(path: Path | str) -> Iterator[Path]:
    """A path to write in place of `path`, which it replaces only if the block ends normally.

    It has the same suffix, for writers that choose a format by it. Missing folders are made.
    """
    path = Path(path)
    if path.is_dir():
        raise Refusal(f"{path}: is a folder; name a file to write")
    if path.exists() and not path.is_file():  # a pipe or a device, which renaming would replace
        yield path
        return
    target = path.resolve()
    partial = target.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    except OSError as error:
        raise Refusal(f"{path}: cannot be written: {error.strerror}") from None
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
