"""A folder of output that is either whole or absent."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from guidance.errors import Refusal


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `path` if the block ends normally. Old files are never mixed in or replaced."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise Refusal(f"{path}: it already exists; name a new or empty folder")
    target = path.resolve()
    partial = target.with_name(f".partial-{secrets.token_hex(4)}")
    try:
        partial.mkdir(parents=True)
    except OSError as error:
        raise Refusal(f"{path}: cannot be written: {error.strerror}") from None
    try:
        yield partial
        target.mkdir(exist_ok=True)
        for entry in partial.iterdir():
            entry.rename(target / entry.name)
    finally:
        shutil.rmtree(partial)
