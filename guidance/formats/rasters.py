"""MetaImage, NRRD and NIfTI's block of values, which may be a volume or a recorded sequence."""

import bz2
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np

from guidance.errors import Refusal
from guidance.formats.expansion import ANY_RATIO_BYTES, check_ratio, check_unpacked, inflating, skip
from guidance.formats.reading import MAX_TEXT_BYTES

NRRD_SUFFIXES = (".nrrd", ".nhdr")
RASTER_SUFFIXES = (".mha", ".mhd", *NRRD_SUFFIXES)
MAX_VOXELS = 1_000_000_000
META_TYPES = {"CHAR": "i1", "SHORT": "i2", "INT": "i4", "LONG": "i4", "LONG_LONG": "i8", "FLOAT": "f4", "DOUBLE": "f8"}
META_TYPES |= {f"U{name}": code.replace("i", "u") for name, code in META_TYPES.items() if code[0] == "i"}
NRRD_TYPES = {"char": "i1", "short": "i2", "short int": "i2", "int": "i4", "longlong": "i8", "long long": "i8"}
NRRD_TYPES |= {"long long int": "i8", "int8": "i1", "int16": "i2", "int32": "i4", "int64": "i8"}
NRRD_TYPES |= {sign + name: "u" + code[1] for name, code in NRRD_TYPES.items() for sign in ("u", "unsigned ")}
NRRD_TYPES |= {"float": "f4", "double": "f8"}

Encoding = Literal["raw", "deflate", "bzip2", "text"]
NRRD_ENCODINGS: dict[str, Encoding] = {"raw": "raw", "ascii": "text", "text": "text", "txt": "text"}
NRRD_ENCODINGS |= {"gzip": "deflate", "gz": "deflate", "bzip2": "bzip2", "bz2": "bzip2"}


def check_size(shape: tuple[int, ...]) -> None:
    if not 0 < prod(shape) <= MAX_VOXELS or min(shape) < 1:
        raise Refusal(f"it is {' by '.join(map(str, shape))} voxels; the limit is {MAX_VOXELS:,} in all")


def is_sequence(path: Path) -> bool:
    """As against a volume in the same format."""
    if path.suffix.lower() not in RASTER_SUFFIXES:
        return False
    with path.open("rb") as file:
        start = file.read(4096)
    marks = rb"Seq_Frame| index values:=|[Kk]inds ?[:=] ([\w-]+ )?(?<!domain )(?<!space )(domain |space ){2}(list|time)"
    return path.stem.lower().endswith((".igs", ".seq")) or re.search(marks, start) is not None


@dataclass(frozen=True, eq=False)
class Raster:
    fields: dict[str, Any]
    shape: tuple[int, ...]  # the fastest axis first
    dtype: np.dtype
    file: Path  # which holds the values
    offset: int
    encoding: Encoding
    unpacked_offset: int = 0  # how much to pass over once it is unpacked

    def __post_init__(self) -> None:
        held = self.file.stat().st_size - self.offset
        needed = self.size_bytes if self.encoding == "raw" else int(self.fields.get("CompressedDataSize", 1))
        if held < needed or min(self.offset, self.unpacked_offset, min(self.shape) - 1) < 0:
            check_size(self.shape)
            raise Refusal(f"it declares {needed:,} bytes of data but holds {held:,}; it is cut short")

    @classmethod
    def open(cls, path: Path) -> "Raster":
        return _open_nrrd(path) if path.suffix.lower() in NRRD_SUFFIXES else _open_meta(path)

    @property
    def size_bytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def array(self, dtype: np.dtype | None = None) -> np.ndarray:
        """Indexed as `shape` is, in native byte order."""
        check_size(self.shape)
        dtype = dtype or self.dtype.newbyteorder("=")
        check_unpacked(prod(self.shape) * dtype.itemsize, file_bytes := self.file.stat().st_size)
        values = np.zeros(self.shape, dtype, order="F")
        flat, step = values.reshape(-1, order="F"), 1 << 18
        filled_bytes = 0
        for index, piece in enumerate(self._pieces(step)):
            # Memory that is never written is never taken. Only a mask packs very well, and most of a mask is empty.
            if filled := int(np.count_nonzero(piece)):
                filled_bytes += filled * dtype.itemsize
                check_ratio(filled_bytes, file_bytes, ANY_RATIO_BYTES // 3)
                flat[index * step :][:step] = piece
        return values

    def slabs(self, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
        """The values in blocks of this shape, which the fastest axes make."""
        return (piece.reshape(shape, order="F") for piece in self._pieces(prod(shape)))

    def check_whole(self) -> None:
        """Refuses data that is longer or shorter than declared, without keeping any."""
        if self.encoding == "raw":
            return self._check_length(self.file.stat().st_size - self.offset)
        with self._opened() as stream:
            self._check_length(skip(stream, self.size_bytes + MAX_TEXT_BYTES))

    def _pieces(self, step: int) -> Iterator[np.ndarray]:
        step *= self.dtype.itemsize
        with self._opened() as stream:
            for at in range(0, self.size_bytes, step):
                if len(data := stream.read(size := min(step, self.size_bytes - at))) < size:
                    self._check_length(at + len(data))
                yield np.frombuffer(data, self.dtype)
            self._check_length(self.size_bytes + skip(stream, MAX_TEXT_BYTES))  # which also reaches any checksum

    def _check_length(self, held_bytes: int) -> None:
        """Less than a row may follow, such as the end of a line."""
        slab_bytes, count = self.size_bytes // self.shape[-1], self.shape[-1]
        if held_bytes < self.size_bytes:
            raise Refusal(f"it declares {count} slices or frames but holds {held_bytes // slab_bytes}; it is cut short")
        if held_bytes >= self.size_bytes + max(self.shape[0] * self.dtype.itemsize, 16):
            raise Refusal(
                f"it declares {count} slices or frames but holds at least {held_bytes / slab_bytes:.5g}; "
                "its size or type is wrong"
            )

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        check_ratio(self.unpacked_offset + self.size_bytes, self.file.stat().st_size)
        with self.file.open("rb") as file:
            file.seek(self.offset)
            stream: Any = file
            if self.encoding == "text":
                stream = io.BytesIO(np.fromfile(file, sep=" ").astype(self.dtype).tobytes())
            elif self.encoding != "raw":
                stream = inflating(file) if self.encoding == "deflate" else bz2.BZ2File(file)
            skip(stream, self.unpacked_offset)
            yield stream


def _open_meta(path: Path) -> Raster:
    fields: dict[str, Any] = {}
    with path.open("rb") as file:
        while "ElementDataFile" not in fields:
            key, equals, value = (line := file.readline(1 << 16)).decode(errors="replace").partition("=")
            if not equals and (line.strip() or not line):
                raise Refusal("it is not a MetaImage file, or its header is cut short")
            fields[key.strip()] = value.strip()
        offset = file.tell()

    def is_true(*keys: str, default: str = "") -> bool:
        return any(fields.get(key, default).lower().startswith(("t", "1")) for key in keys)

    if fields["ElementDataFile"].upper().startswith("LIST") or not is_true("BinaryData", default="true"):
        raise Refusal("its values are text or a list of files; save it as one binary .mha")
    if not (code := META_TYPES.get(fields["ElementType"].removeprefix("MET_").removesuffix("_ARRAY"))):
        raise Refusal(f"its ElementType is {fields['ElementType'][:20]}, which is not a number")
    dtype = np.dtype((">" if is_true("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<") + code)
    shape = tuple(map(int, fields["DimSize"].split()))
    if len(shape) != int(fields.get("NDims", len(shape))):
        raise Refusal(f"its NDims is {fields['NDims']}, and its DimSize has {len(shape)} values")
    fields["kinds"] = fields.get("Kinds", "").lower().split()[-len(shape) :]
    if (channels := int(fields.get("ElementNumberOfChannels", 1))) > 1:
        shape, fields["kinds"] = (channels, *shape), ["vector", *fields["kinds"]]
    data = path
    if fields["ElementDataFile"].upper() != "LOCAL":
        data, offset = path.parent / fields["ElementDataFile"], 0
    if header_bytes := int(fields.get("HeaderSize", 0)):
        offset = data.stat().st_size - prod(shape) * dtype.itemsize if header_bytes < 0 else header_bytes
    return Raster(fields, shape, dtype, data, offset, "deflate" if is_true("CompressedData") else "raw")


def _open_nrrd(path: Path) -> Raster:
    import nrrd

    with path.open("rb") as file:
        lines = [file.readline(1 << 24)]
        while lines[0].startswith(b"NRRD") and lines[-1].strip():
            lines.append(file.readline(1 << 24))
        offset = file.tell()
    fields = nrrd.read_header([line.decode(errors="replace") for line in lines])

    def stated(key: str, default: Any = 0) -> Any:
        return fields.get(key, fields.get(key.replace(" ", ""), default))

    code = NRRD_TYPES.get(fields["type"].lower().removesuffix("_t").removeprefix("signed "))
    encoding, shape = NRRD_ENCODINGS.get(fields["encoding"].lower()), tuple(fields["sizes"].tolist())
    if not code or not encoding:
        raise Refusal(
            f"its type and encoding are {fields['type'][:20]} and {fields['encoding'][:20]}, which are not read"
        )
    if len(shape) != stated("dimension", len(shape)):
        raise Refusal(f"its dimension is {fields['dimension']}, and its sizes has {len(shape)} values")
    endian = stated("endian", "little" if code[1] == "1" or encoding == "text" else "missing").lower()
    if endian not in ("little", "big"):
        raise Refusal(f"its endian is {endian[:20]}, so the order of its bytes is not known")
    dtype, data = np.dtype(("<" if endian == "little" else ">") + code), path
    if name := stated("data file", ""):
        if name.startswith("LIST") or re.search(r"%\d*d ", name):
            raise Refusal("its data file is a list of files; save it as one .nrrd")
        data, offset = path.parent / name, 0
    with data.open("rb") as file:
        file.seek(offset)
        for _ in range(min(stated("line skip"), 1 << 16)):
            file.readline(1 << 16)
        offset = file.tell()
    skipped = stated("byte skip")
    if encoding in ("deflate", "bzip2"):
        if skipped < 0:
            raise Refusal("its byte skip is -1, which only raw data may have")
        return Raster(fields, shape, dtype, data, offset, encoding, skipped)
    offset = data.stat().st_size - prod(shape) * dtype.itemsize if skipped < 0 else offset + skipped
    return Raster(fields, shape, dtype, data, offset, encoding)
