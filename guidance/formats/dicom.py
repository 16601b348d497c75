"""What DICOM runs and DICOM volumes share: headers, values wherever they are kept, and frames in any syntax."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.multival import MultiValue
from pydicom.pixels import iter_pixels

from guidance.arrays import Floats, Pixels
from guidance.errors import Refusal
from guidance.formats.reading import refusing, visible_files

VOLUME_MODALITIES = ("CT", "MR", "SEG")
END_OF_IMAGE = b"\xff\xd9"
FRAME_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\x00\x00\x00\x0c")  # JPEG and JPEG-LS, JPEG 2000, its JP2 box
ITEM, END_OF_ITEMS = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"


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
    pixels_at: int  # the offset of the pixel data's value

    @classmethod
    def open(cls, path: Path) -> "DicomFile":
        with refusing(path, "DICOM"), path.open("rb") as file:
            header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
            if "TransferSyntaxUID" not in header.file_meta:
                implicit = header.original_encoding[0]
                header.file_meta.TransferSyntaxUID = (
                    uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
                )
            # Some files declare one kind of header and use the other.
            return cls(path, header, file.tell() + (12 if file.read(6)[4:] in (b"OB", b"OW", b"UN") else 8))

    @property
    def syntax(self) -> uid.UID:
        return self.header.file_meta.TransferSyntaxUID

    @property
    def count(self) -> int:
        return int(number(self.header.get("NumberOfFrames")) or 1)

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

    def check_whole(self) -> None:
        """Refuses a file that holds fewer frames than it declares, without decoding any."""
        with refusing(self.path, "DICOM"):
            if "Rows" not in self.header or "BitsAllocated" not in self.header:
                raise Refusal("it holds no image, or is cut short before the image begins")
            if not self.syntax.is_transfer_syntax:
                raise Refusal(f"its transfer syntax, {self.syntax.name}, is not one that can be decoded")
            if self.syntax.is_deflated:
                return
            held = self._fragments_held() if self.syntax.is_encapsulated else self._native_frames_held()
            if held < self.count:
                raise Refusal(f"it declares {self.count} frames but holds {held}; it may be cut short")

    def _native_frames_held(self) -> int:
        header = self.header
        samples = 2 if header.get("PhotometricInterpretation") == "YBR_FULL_422" else header.get("SamplesPerPixel", 1)
        with self.path.open("rb") as file:
            file.seek(self.pixels_at - 4)
            declared = int.from_bytes(file.read(4), "little" if self.syntax.is_little_endian else "big")
            size = min(declared, self.path.stat().st_size - file.tell())
        return max(8 * size // (header.Rows * header.Columns * samples * header.BitsAllocated), 0)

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
        return END_OF_IMAGE in file.read(4)

    def frames(self) -> Iterator[Pixels]:
        """Stored values, one frame at a time: (rows, columns), or (rows, columns, 3) in RGB."""
        if not self.syntax.is_encapsulated:
            yield from self._native_frames()
            return
        with self.path.open("rb") as file:
            for spans in self._frame_spans(file):
                fragments = []
                for at, length in spans:
                    file.seek(at)
                    fragments.append(file.read(length))
                yield self._decoded(b"".join(fragments))

    def _native_frames(self) -> Iterator[Pixels]:
        header = self.header
        if not self.syntax.is_deflated and header.preamble is not None and header.BitsAllocated > 1:
            yield from iter_pixels(self.path)
            return
        dataset = pydicom.dcmread(self.path, force=True)
        dataset.file_meta.TransferSyntaxUID = self.syntax
        if header.BitsAllocated > 1:
            yield from iter_pixels(dataset)
            return
        # Frames of single bits are not padded to whole bytes, which pydicom 3.0 assumes when it reads one at a time.
        packed, size = np.frombuffer(dataset.PixelData, np.uint8), header.Rows * header.Columns
        for start in range(0, self.count * size, size):
            bits = np.unpackbits(packed[start // 8 : (start + size) // 8 + 1], bitorder="little")
            yield bits[start % 8 :][:size].reshape(header.Rows, header.Columns)

    def _decoded(self, data: bytes) -> Pixels:
        import imagecodecs

        header = self.header
        if self.syntax == uid.RLELossless:
            dtype = np.dtype(f"u{header.BitsAllocated // 8}")
            planes = np.frombuffer(imagecodecs.dicomrle_decode(data, dtype), dtype)
            samples = header.get("SamplesPerPixel", 1)
            planes = planes[: samples * header.Rows * header.Columns].reshape(samples, header.Rows, header.Columns)
            pixels = planes[1 if header.get("PhotometricInterpretation") == "RGB" else 0]
        elif END_OF_IMAGE not in data[-4096:]:
            raise Refusal("a frame is cut short")  # the decoder would fill the rest with grey
        elif self.syntax in uid.JPEGTransferSyntaxes:
            pixels = imagecodecs.jpeg_decode(data)
        elif self.syntax in uid.JPEGLSTransferSyntaxes:
            pixels = imagecodecs.jpegls_decode(data)
        elif self.syntax in uid.JPEG2000TransferSyntaxes:
            pixels = imagecodecs.jpeg2k_decode(data)
        else:
            raise Refusal(f"its transfer syntax, {self.syntax.name}, is not one that can be decoded")
        return _as_declared(pixels, header)


def _as_declared(pixels: Pixels, header: Dataset) -> Pixels:
    """Codecs return unsigned samples, with whatever the unused high bits held."""
    spare = 8 * pixels.itemsize - header.BitsStored
    if header.get("PixelRepresentation"):
        pixels = pixels.view(f"i{pixels.itemsize}")
    return (pixels << spare) >> spare if spare > 0 else pixels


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
