"""What every reader shares: notes for the user, and refusals that name the file."""

import json
import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from guidance.errors import Refusal

Report = Callable[[str], None]
log_note: Report = logging.getLogger("guidance").warning

MAX_TEXT_BYTES = 64 << 20
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)


@contextmanager
def refusing(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a decoder raises at a damaged file into a Refusal that names the file."""
    try:
        yield
    except Refusal as refusal:
        if str(refusal).startswith(str(path)):
            raise
        raise Refusal(f"{path}: {refusal}") from None
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise Refusal(f"{error.filename or path}: {error.strerror or error}") from None
    except Exception as error:
        cause = " ".join(str(error).split())[:160] or type(error).__name__
        raise Refusal(f"{path}: cannot be read as {kind}; it may be damaged or cut short ({cause})") from error


def read_bytes(path: Path) -> bytes:
    """A file that is parsed whole, so must be of modest size."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise Refusal(f"{path}: it is larger than the limit of {MAX_TEXT_BYTES >> 20} MB for this kind of file")
    data = path.read_bytes()
    if not data.strip():
        raise Refusal(f"{path}: the file is empty")
    return data


def read_text(path: Path) -> str:
    text = read_bytes(path).decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise Refusal(f"{path}: it is not UTF-8 text; save it as UTF-8")
    return "\n".join(text.splitlines())


def read_json(path: Path) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if found.setdefault(key, value) is not value and found[key] != value:
                raise Refusal(f"{path}: {key} is given twice, with different values")
        return found

    with refusing(path, "JSON"):
        try:
            return json.loads(read_bytes(path), object_pairs_hook=unique)
        except json.JSONDecodeError as error:
            raise Refusal(f"not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}") from None


def is_number(cell: str) -> bool:
    """With a decimal point or a decimal comma."""
    return NUMBER.fullmatch(cell) is not None


def natural_key(path: Path) -> list[int | str]:
    """Sorts frame_2 before frame_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path).casefold()))]


def visible_files(folder: Path, pattern: str = "*") -> list[Path]:
    """In natural order, without the hidden files that operating systems leave behind."""
    found = (path for path in folder.glob(pattern) if path.is_file())
    shown = (path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts))
    return sorted(shown, key=natural_key)


# Vendors' files break DICOM's rules for values all the time, and pydicom would print each breach.
warnings.filterwarnings("ignore", module=r"pydicom\.")
# These print what they find wrong with a file, which the refusal then says in one line.
for _library in ("tifffile", "nibabel.global"):
    logging.getLogger(_library).disabled = True
