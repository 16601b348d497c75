"""MetaImage and NRRD files, which hold both volumes and PLUS's recorded sequences."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from guidance.errors import Refusal

NRRD_SUFFIXES = (".nrrd", ".nhdr")
RASTER_SUFFIXES = (".mha", ".mhd", *NRRD_SUFFIXES)
MAX_VOXELS = 1_000_000_000
META_TYPES = {"CHAR": "i1", "SHORT": "i2", "INT": "i4", "LONG": "i4", "LONG_LONG": "i8", "FLOAT": "f4", "DOUBLE": "f8"}
META_TYPES |= {f"U{name}": code.replace("i", "u") for name, code in META_TYPES.items() if code[0] == "i"}
NRRD_TYPES = {"char": "i1", "short": "i2", "short int": "i2", "int": "i4", "longlong": "i8", "long long": "i8"}
NRRD_TYPES |= {"long long int": "i8", "int8": "i1", "int16": "i2", "int32": "i4", "int64": "i8"}
NRRD_TYPES |= {sign + name: "u" + code[1] for name, code in NRRD_TYPES.items() for sign in ("u", "unsigned ")}
NRRD_TYPES |= {"float": "f4", "double": "f8"}


def check_size(shape: tuple[int, ...]) -> None:
    if not 0 < prod(shape) <= MAX_VOXELS or min(shape) < 1:
        raise Refusal(f"it is {' by '.join(map(str, shape))} voxels; the limit is {MAX_VOXELS:,} in all")


def is_sequence(path: Path) -> bool:
    """As against a volume in the same format."""
    if path.suffix.lower() not in RASTER_SUFFIXES:
        return False
    with path.open("rb") as file:
        start = file.read(4096)
    return path.stem.lower().endswith((".igs", ".seq")) or b"Seq_Frame" in start or b" index values:=" in start


@dataclass(frozen=True, eq=False)
class Raster:
    path: Path
    fields: dict[str, Any]
    shape: tuple[int, ...]  # the fastest axis first
    dtype: np.dtype
    stored: tuple[Path, int, bool] | None  # the file, offset and whether deflated, if the values can be streamed

    @property
    def is_nrrd(self) -> bool:
        return self.path.suffix.lower() in NRRD_SUFFIXES

    @classmethod
    def open(cls, path: Path) -> "Raster":
        raster = _open_nrrd(path) if path.suffix.lower() in NRRD_SUFFIXES else _open_meta(path)
        if raster.stored:
            file, offset, deflated = raster.stored
            held = file.stat().st_size - offset
            needed = int(raster.fields.get("CompressedDataSize", 1)) if deflated else raster.size_bytes
            if held < needed or offset < 0:
                check_size(raster.shape)
                raise Refusal(f"it declares {needed:,} bytes of data but holds {held:,}; it is cut short")
        return raster

    @property
    def size_bytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def array(self) -> np.ndarray:
        """Indexed as `shape` is."""
        check_size(self.shape)
        if not self.stored:
            import nrrd

            return nrrd.read(str(self.path))[0]
        values = np.empty(self.shape, self.dtype, order="F")
        for index, slab in enumerate(self.slabs()):
            values[..., index] = slab
        return values

    def slabs(self) -> Iterator[np.ndarray]:
        """One step of the slowest axis at a time."""
        if not self.stored:
            yield from np.moveaxis(self.array(), -1, 0)
            return
        path, offset, deflated = self.stored
        size = self.size_bytes // self.shape[-1]
        inflater = zlib.decompressobj(wbits=47)  # zlib or gzip
        with path.open("rb") as file:
            file.seek(offset)
            for index in range(self.shape[-1]):
                data = b"" if deflated else file.read(size)
                while deflated and len(data) < size:
                    packed = inflater.unconsumed_tail or file.read(1 << 16)
                    more = inflater.decompress(packed, size - len(data))
                    if not (packed or more) or (inflater.eof and not more):
                        break
                    data += more
                if len(data) < size:
                    raise Refusal(f"it declares {self.shape[-1]} slices or frames but holds {index}; it is cut short")
                yield np.frombuffer(data, self.dtype).reshape(self.shape[:-1], order="F")
            if deflated:
                inflater.decompress(inflater.unconsumed_tail + file.read(64), 1)  # reaches the checksum


def _open_meta(path: Path) -> Raster:
    fields: dict[str, Any] = {}
    with path.open("rb") as file:
        while "ElementDataFile" not in fields:
            key, equals, value = (line := file.readline(1 << 16)).decode(errors="replace").partition("=")
            if not equals and (line.strip() or not line):
                raise Refusal("it is not a MetaImage file, or its header is cut short")
            fields[key.strip()] = value.strip()
        offset = file.tell()

    def is_true(*keys: str) -> bool:
        return any(fields.get(key, "").lower() == "true" for key in keys)

    if fields["ElementDataFile"].upper().startswith("LIST") or fields.get("BinaryData", "").lower() == "false":
        raise Refusal("its values are text or a list of files; save it as one binary .mha")
    order = ">" if is_true("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<"
    dtype = np.dtype(order + META_TYPES[fields["ElementType"].removeprefix("MET_").removesuffix("_ARRAY")])
    channels = int(fields.get("ElementNumberOfChannels", 1))
    shape = (*[channels] * (channels > 1), *map(int, fields["DimSize"].split()))
    data = path
    if fields["ElementDataFile"].upper() != "LOCAL":
        data, offset = path.parent / fields["ElementDataFile"], int(fields.get("HeaderSize", 0))
        offset = data.stat().st_size - prod(shape) * dtype.itemsize if offset < 0 else offset
    return Raster(path, fields, shape, dtype, (data, offset, is_true("CompressedData")))


def _open_nrrd(path: Path) -> Raster:
    import nrrd

    with path.open("rb") as file:
        fields = nrrd.read_header(file)
        offset = file.tell()
    dtype = np.dtype(NRRD_TYPES[fields["type"].removesuffix("_t").removeprefix("signed ")])
    dtype = dtype.newbyteorder(">" if fields.get("endian") == "big" else "<")
    detached = {"data file", "datafile", "byte skip", "byteskip", "line skip", "lineskip"} & set(fields)
    streamed = fields["encoding"] in ("raw", "gzip", "gz") and not detached
    stored = (path, offset, fields["encoding"] != "raw") if streamed else None
    return Raster(path, fields, tuple(fields["sizes"].tolist()), dtype, stored)
