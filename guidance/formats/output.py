"""Output that is either whole or absent, and never takes the place of an input."""

import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from guidance.errors import Refusal

if TYPE_CHECKING:
    from guidance.arrays import Pixels


def check_suffix(path: Path | None, suffix: str) -> None:
    if path and path.suffix.lower() != suffix:
        raise Refusal(f"{path}: its name must end in {suffix}")


def refuse_to_overwrite(outputs: Iterable[Path | None], inputs: Sequence[Path]) -> None:
    for path in filter(None, outputs):
        if path.is_file() and any(other.exists() and path.samefile(other) for other in inputs):
            raise Refusal(f"{path}: it is one of the inputs; give the results another name")


def write_whole(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def png(picture_bgr: "Pixels") -> bytes:
    import cv2

    return cv2.imencode(".png", picture_bgr)[1].tobytes()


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
    target, partial = _beside(path, Path.touch)
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `path` if the block ends normally. Old files are never mixed in or replaced."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise Refusal(f"{path}: it already exists; name a new or empty folder")
    target, partial = _beside(path, Path.mkdir)
    try:
        yield partial
        target.mkdir(exist_ok=True)
        for entry in partial.iterdir():
            entry.rename(target / entry.name)
    finally:
        shutil.rmtree(partial)


def _beside(path: Path, make: Callable[[Path], None]) -> tuple[Path, Path]:
    """Where `path` really leads, and a hidden file or folder that has been made next to that."""
    target = path.resolve()
    partial = target.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        make(partial)
    except OSError as error:
        raise Refusal(f"{path}: cannot be written: {error.strerror}") from None
    return target, partial
