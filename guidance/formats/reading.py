"""What every reader shares: notes for the user, and refusals that name the file."""

import json
import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from guidance.arrays import Floats
from guidance.errors import Refusal

Report = Callable[[str], None]
log_note: Report = logging.getLogger("guidance").warning

MAX_TEXT_BYTES, MAX_XML_DEPTH = 64 << 20, 32
NOT_UTF8 = "it is not UTF-8 text; save it as UTF-8"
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


def check_file_size(path: Path, most_bytes: int) -> None:
    if path.stat().st_size > most_bytes:
        raise Refusal(f"{path}: it is larger than the limit of {most_bytes >> 20} MB for this kind of file")


def read_bytes(path: Path, most_bytes: int = MAX_TEXT_BYTES) -> bytes:
    """A file that is parsed whole, so must be of modest size."""
    check_file_size(path, most_bytes)
    if not (data := path.read_bytes()) or data.isspace():
        raise Refusal(f"{path}: the file is empty")
    return data


def read_text(path: Path) -> str:
    text = read_bytes(path).decode("utf-8-sig", errors="replace")
    if stray := re.search("[\0\N{REPLACEMENT CHARACTER}]", text):
        raise Refusal(f"{path}: line {len(text[: stray.end()].splitlines())}: {NOT_UTF8}")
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
        except UnicodeDecodeError:
            raise Refusal(NOT_UTF8) from None


def xml_tree(text: str | bytes, most_elements: int) -> ElementTree.Element:
    return ElementTree.fromstring(text, ElementTree.XMLParser(target=_ModestTree(most_elements)))


class _ModestTree(ElementTree.TreeBuilder):
    def __init__(self, most_elements: int) -> None:
        super().__init__()
        self._most_elements, self._elements, self._depth = most_elements, 0, 0

    def start(self, tag: Any, attributes: Any) -> ElementTree.Element:
        self._elements, self._depth = self._elements + 1, self._depth + 1
        if self._elements > self._most_elements or self._depth > MAX_XML_DEPTH:
            raise Refusal(f"its XML is past the limit of {self._most_elements:,} elements, nested {MAX_XML_DEPTH} deep")
        return super().start(tag, attributes)

    def end(self, tag: str) -> ElementTree.Element:
        self._depth -= 1
        return super().end(tag)

    def doctype(self, *_: object) -> None:
        raise Refusal("its XML has a DOCTYPE, whose entities could expand without limit")


def is_number(cell: str) -> bool:
    """With a decimal point or a decimal comma."""
    return NUMBER.fullmatch(cell) is not None


def text_numbers(text: str) -> Floats:
    """A title or a comment is passed over. A row with one bad value is refused, or the others would take its place."""
    words: list[str] = []
    for line in text.replace("\N{MINUS SIGN}", "-").splitlines():
        cells = re.findall(r'[^\s;"\[\]]+', line)
        if len(cells) < 2 or not all(map(is_number, cells)):  # then its commas are not decimal marks
            cells = re.findall(r'[^\s,;"\[\]]+', line)
        strays = [cell for cell in cells if not is_number(cell)]
        if not strays:
            words += cells
        elif len(strays) == 1 < len(cells) - 1 and strays[0] != "#":
            raise Refusal(f"{strays[0][:20]!r} is not a number, in the row {line.strip()[:40]!r}")
    values = np.array([word.replace(",", ".") for word in words], float)
    if not np.isfinite(values).all():
        raise Refusal("it holds a number that is not finite")
    return values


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
warnings.filterwarnings("ignore", module=r"PIL\.")  # of huge pictures, which are refused, and of odd EXIF
# These print what they find wrong with a file, which the refusal then says in one line.
for _library in ("tifffile", "nibabel.global"):
    logging.getLogger(_library).disabled = True
