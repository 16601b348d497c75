"""What DICOM runs and DICOM volumes share: headers, values wherever they are kept, and frames in any syntax."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydicom
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.filereader import read_dataset, read_preamble
from pydicom.multival import MultiValue

from guidance.arrays import Floats, Pixels
from guidance.errors import Refusal
from guidance.formats import jpeg
from guidance.formats.dicom_pixels import check_layout, decode_frame, frame_bits, native_frames
from guidance.formats.expansion import MAX_RATIO, check_ratio, inflating, skip
from guidance.formats.reading import refusing, visible_files

VOLUME_MODALITIES = ("CT", "MR", "SEG")
FRAME_STARTS = (jpeg.START_OF_IMAGE + b"\xff", jpeg.CODESTREAM, b"\x00\x00\x00\x0c")  # the last is a JP2 box
ITEM, END_OF_ITEMS = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
PIXEL_TAGS = (0x7FE00008, 0x7FE00009, 0x7FE00010)
DEFLATED_HEADER_BYTES = (1 << 20, 16 << 20)  # what one may unpack to at any ratio, and at all
PADDING_BYTES = 256  # some systems fill the pixel data up to a round length


def is_dicom(path: Path) -> bool:
    """By content, because archives name their files as they please. Old files have no preamble."""
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or (start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00")


def numbers(value: Any) -> Floats:
    """The values of a numeric element; none if it is absent, empty or not numbers."""
    try:
        values = np.array(list(value) if isinstance(value, MultiValue | list) else [value], float)
    except (TypeError, ValueError):
        return np.empty(0)
    return values if np.isfinite(values).all() else np.empty(0)


def number(value: Any) -> float | None:
    values = numbers(value)
    return float(values[0]) if len(values) else None


def words(value: Any) -> list[str]:
    values = value if isinstance(value, MultiValue | list) else [value] if value else []
    return [str(word).strip().upper() for word in values]


@dataclass(frozen=True, eq=False)
class DicomFile:
    path: Path
    header: Dataset  # everything before the pixels
    pixels_at: int  # the offset of the pixel data's value; in a deflated file, once it is inflated
    pixel_vr: str
    pixel_bytes: int  # as that element states
    deflated_at: int | None

    @classmethod
    def open(cls, path: Path) -> "DicomFile":
        with refusing(path, "DICOM"), path.open("rb") as file:
            read_preamble(file, force=True)
            meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
            source: BinaryIO = file
            deflated_at = file.tell() if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian else None
            if deflated_at:
                # pydicom would inflate the whole file, whatever it came to.
                most_bytes = int(np.clip(MAX_RATIO * path.stat().st_size, *DEFLATED_HEADER_BYTES))
                source = io.BytesIO(start := inflating(file, headerless=True).read(most_bytes))
                header = read_dataset(source, False, True, stop_when=lambda tag, *_: tag in PIXEL_TAGS)
                header.file_meta = FileMetaDataset(meta)
                if source.tell() == len(start) == most_bytes:
                    raise Refusal(f"its header unpacks to more than the limit of {most_bytes >> 20} MB")
            else:
                file.seek(0)
                header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
            if "TransferSyntaxUID" not in header.file_meta:
                syntax = uid.ImplicitVRLittleEndian if header.original_encoding[0] else uid.ExplicitVRLittleEndian
                header.file_meta.TransferSyntaxUID = syntax
            # Some files declare one kind of header and use the other.
            element = source.read(8)
            explicit = element[4:6] in (b"OB", b"OW", b"UN")
            big = header.file_meta.TransferSyntaxUID == uid.ExplicitVRBigEndian
            length = int.from_bytes(source.read(4) if explicit else element[4:], "big" if big else "little")
            return cls(path, header, source.tell(), "OB" if element[4:6] == b"OB" else "OW", length, deflated_at)

    @property
    def syntax(self) -> uid.UID:
        return self.header.file_meta.TransferSyntaxUID

    @property
    def count(self) -> int:
        return int(self.number("NumberOfFrames") or 1)

    @property
    def modality(self) -> str | None:
        return self.header.get("Modality")

    @property
    def is_directory(self) -> bool:
        """Whether it is a DICOMDIR."""
        return "DirectoryRecordSequence" in self.header

    def value(self, keyword: str, group: str = "", frame: int = 0) -> Any:
        """From a frame's own functional `group`, else the shared one, else the top level; None if absent or empty."""
        holders = []
        for name, index in (("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0)):
            if group and index < len(items := self.header.get(name) or []):
                holders += list(items[index].get(group) or [])[:1]
        for holder in (*holders, self.header):
            try:
                if keyword in holder and not holder[keyword].is_empty:
                    return holder[keyword].value
            except (ValueError, pydicom.errors.BytesLengthException):
                continue  # a value that breaks its type's rules says nothing
        return None

    def numbers(self, keyword: str, group: str = "", frame: int = 0) -> Floats:
        return numbers(self.value(keyword, group, frame))

    def number(self, keyword: str, group: str = "", frame: int = 0) -> float | None:
        return number(self.value(keyword, group, frame))

    def words(self, keyword: str, group: str = "", frame: int = 0) -> list[str]:
        return words(self.value(keyword, group, frame))

    def has_own(self, group: str, frame: int) -> bool:
        """Whether a frame has this functional group to itself."""
        items = self.header.get("PerFrameFunctionalGroupsSequence") or []
        return frame < len(items) and group in items[frame]

    def check_whole(self) -> None:
        """Refuses a file whose pixel data is not what its header describes, without decoding any."""
        with refusing(self.path, "DICOM"):
            if "Rows" not in self.header or "BitsAllocated" not in self.header:
                raise Refusal("it holds no image, or is cut short before the image begins")
            if not self.syntax.is_transfer_syntax:
                raise Refusal(f"its transfer syntax, {self.syntax.name}, is not one that can be decoded")
            check_layout(self.header)
            held = self._fragments_held() if self.syntax.is_encapsulated else self._native_frames_held()
            if held < self.count:
                raise Refusal(f"it declares {self.count} frames but holds {held}; it may be cut short")
            if held > self.count:
                declared = self.value("NumberOfFrames") or "missing"
                raise Refusal(f"it holds {held} frames, but its NumberOfFrames is {declared}")
            if (described := len(self.header.get("PerFrameFunctionalGroupsSequence") or [])) not in (0, held):
                raise Refusal(f"it holds {held} frames, but its PerFrameFunctionalGroupsSequence describes {described}")

    def _native_frames_held(self) -> int:
        bits, file_bytes = frame_bits(self.header), self.path.stat().st_size
        if self.deflated_at:
            check_ratio(self.pixel_bytes, file_bytes)
        size = self.pixel_bytes if self.deflated_at else min(self.pixel_bytes, file_bytes - self.pixels_at)
        needed = -(-bits * self.count // 8)
        if needed <= size <= needed + 1:  # every value has an even length
            return self.count
        if 8 * size // bits == self.count and size > needed + PADDING_BYTES:
            raise Refusal(f"its Rows, Columns and BitsAllocated account for {needed:,} of its {size:,} bytes of pixels")
        return 8 * size // bits

    def _fragments_held(self) -> int:
        if self.syntax in uid.MPEGTransferSyntaxes:
            raise Refusal(f"its frames are {self.syntax.name} video; export the run as JPEG or uncompressed DICOM")
        with self.path.open("rb") as file:
            return sum(1 for _ in self._frame_spans(file))

    def _frame_spans(self, file: BinaryIO) -> Iterator[list[tuple[int, int]]]:
        """The offset and length of the fragments of each whole frame. Offset tables are often empty or wrong."""
        size = self.path.stat().st_size
        file.seek(self.pixels_at)
        if file.read(4) != ITEM:
            return
        at = file.tell() + 4 + int.from_bytes(file.read(4), "little")
        frame: list[tuple[int, int]] = []
        while file.seek(at) and (item := file.read(12))[:4] == ITEM:
            length = int.from_bytes(item[4:8], "little")
            if frame and (self.syntax == uid.RLELossless or item[8:].startswith(FRAME_STARTS)):
                yield frame
                frame = []
            frame.append((at + 8, length))
            at += 8 + length
        if frame and at <= size and (item[:4] == END_OF_ITEMS or self._ends_image(file, at)):
            yield frame

    @staticmethod
    def _ends_image(file: BinaryIO, at: int) -> bool:
        file.seek(at - 4)
        return jpeg.END_OF_IMAGE in file.read(4)

    def frames(self) -> Iterator[Pixels]:
        """Stored values, one frame at a time: (rows, columns), or (rows, columns, 3) in RGB."""
        with self._at_pixels() as file:
            if not self.syntax.is_encapsulated:
                yield from native_frames(file, self.header, self.count, self.pixel_vr)
                return
            for spans in self._frame_spans(file):
                fragments = []
                for at, length in spans:
                    file.seek(at)
                    fragments.append(file.read(length))
                yield decode_frame(b"".join(fragments), self.header)

    @contextmanager
    def _at_pixels(self) -> Iterator[BinaryIO]:
        with self.path.open("rb") as file:
            file.seek(self.deflated_at or self.pixels_at)
            stream = inflating(file, headerless=True) if self.deflated_at else file
            skip(stream, self.pixels_at if self.deflated_at else 0)
            yield stream


def listed_files(index: DicomFile) -> list[Path]:
    """A DICOMDIR names its files in capitals, which a mounted disc may show in lower case."""
    folder = index.path.parent
    present = {str(path.relative_to(folder)).upper(): path for path in visible_files(folder, "**/*")}
    listed = []
    for record in index.header.DirectoryRecordSequence:
        if record.get("DirectoryRecordType") == "IMAGE" and (parts := record.get("ReferencedFileID")):
            name = str(Path(parts) if isinstance(parts, str) else Path(*parts)).upper()
            if name not in present:
                raise Refusal(f"it lists {name}, which is not there")
            listed.append(present[name])
    return listed
