"""Legacy .vtk files, ASCII or binary, up to version 5.1."""

from typing import Any
from urllib.parse import unquote

import numpy as np

from guidance.arrays import Ints
from guidance.errors import Refusal
from guidance.formats.space import marked_axes
from guidance.formats.vtk.polydata import LINE, POLYGON, STRIP, VERTEX, Allowance, PolyData

SECTIONS = {"VERTICES": VERTEX, "LINES": LINE, "POLYGONS": POLYGON, "TRIANGLE_STRIPS": STRIP}
COMPONENTS = {"VECTORS": 3, "NORMALS": 3, "TENSORS": 9, "TENSORS6": 6, "GLOBAL_IDS": 1, "PEDIGREE_IDS": 1}
DTYPES = {"float": "f4", "double": "f8", "char": "i1", "signed_char": "i1", "short": "i2", "int": "i4", "long": "i8"}
DTYPES |= {"vtkidtype": "i4", "vtktypeint32": "i4", "vtktypeint64": "i8", "vtktypeuint64": "u8"}


def parse_legacy(data: bytes, allowance: Allowance) -> PolyData:
    stream = _Stream(data, allowance)
    stream.line()
    title = stream.line()
    stream.binary = stream.words()[0].upper() == "BINARY"
    if (dataset := stream.words()[-1].upper()) not in ("POLYDATA", "UNSTRUCTURED_GRID"):
        raise Refusal(f"it holds VTK {dataset}, not lines or a surface")
    found = PolyData(np.empty((0, 3)))
    if marked := marked_axes(title):
        found.field_data["SPACE"] = [marked]
    arrays, count, cells = found.field_data, 0, {}
    while words := stream.words():
        match [words[0].upper(), *words[1:]]:
            case ["POINTS", points, kind]:
                found.points = stream.array(int(points), 3, kind)
            case [section, first, second] if section in SECTIONS or section == "CELLS":
                cells[section] = stream.cells(int(first), int(second))
            case ["CELL_TYPES", types]:
                found.add_cells(*cells.pop("CELLS"), stream.array(int(types), 1, "int"))
            case ["POINT_DATA" | "CELL_DATA" as section, items]:
                arrays, count = found.point_data if section == "POINT_DATA" else found.cell_data, int(items)
            case ["SCALARS", name, kind, *width]:
                stream.skip(b"LOOKUP_TABLE")
                arrays[unquote(name)] = stream.array(count, int(width[0]) if width else 1, kind)
            case [section, name, kind] if section in COMPONENTS:
                arrays[unquote(name)] = stream.array(count, COMPONENTS[section], kind)
            case ["TEXTURE_COORDINATES", _, components, kind]:
                stream.array(count, int(components), kind)
            case ["COLOR_SCALARS", _, components]:
                stream.array(count, int(components), "unsigned_char")
            case ["LOOKUP_TABLE", _, colours]:
                stream.array(int(colours), 4, "unsigned_char")
            case ["FIELD", _, entries]:
                for _ in range(int(entries)):
                    name, components, tuples, kind = stream.words()
                    arrays[unquote(name)] = stream.array(int(tuples), int(components), kind)
            case _:
                raise Refusal(f"it has a section that is not understood: {' '.join(words)[:40]!r}")
    if "CELLS" in cells:
        raise Refusal("it has no CELL_TYPES; it may be cut short")
    for section, cell_type in SECTIONS.items():
        if section in cells:
            found.add_cells(*cells[section], cell_type)
    return found


class _Stream:
    def __init__(self, data: bytes, allowance: Allowance) -> None:
        self.data, self.at, self.binary, self._allowance = data, 0, False, allowance

    def line(self) -> str:
        end = self.data.find(b"\n", self.at) + 1 or len(self.data)
        line, self.at = self.data[self.at : end], end
        return line.decode(errors="replace").strip()

    def words(self) -> list[str]:
        """Of the next line that has any, past the METADATA that may follow an array; none at the end."""
        while self.at < len(self.data):
            words = self.line().split()
            if words == ["METADATA"]:
                while self.line():
                    pass
            elif words:
                return words
        return []

    def skip(self, keyword: bytes) -> list[str]:
        """The next line's words if it begins with `keyword`; otherwise it is left unread."""
        return self.words() if self.data[self.at : self.at + 64].lstrip().upper().startswith(keyword) else []

    def array(self, tuples: int, components: int, kind: str) -> Any:
        count, kind = tuples * components, kind.lower()
        if not 0 <= count <= len(self.data):
            raise Refusal(f"it declares {count} values in an array, more than it holds")
        self._allowance.take(count)
        if kind == "string":
            return [self._string() for _ in range(count)]
        code = DTYPES[kind.removeprefix("unsigned_")]
        dtype = np.dtype(">" + (code.replace("i", "u") if kind.startswith("unsigned_") else code))
        if self.binary:
            raw = self.data[self.at : self.at + count * dtype.itemsize]
            values = np.frombuffer(raw, dtype, len(raw) // dtype.itemsize)
            self.at += len(raw)
        else:
            tokens = self.data[self.at :].split(maxsplit=count)
            self.at = len(self.data) - (len(tokens.pop()) if len(tokens) > count else 0)
            values = np.array(tokens, float).astype(float if code[0] == "f" else int)
        if len(values) < count:
            raise Refusal(f"it declares {count} values in an array but holds {len(values)}; it is cut short")
        return values if components == 1 else values.reshape(-1, components)

    def _string(self) -> str:
        if not self.binary:
            return unquote(self.line())
        width = 8 >> (self.data[self.at] >> 6)  # the length's first two bits give its own size
        length = int.from_bytes(self.data[self.at : self.at + width]) & ((1 << 8 * width - 2) - 1)
        self.at += width + length
        return self.data[self.at - length : self.at].decode(errors="replace")

    def cells(self, count: int, size: int) -> tuple[Ints, Ints]:
        """Connectivity, and where each cell ends in it."""
        if offsets := self.skip(b"OFFSETS"):
            ends = self.array(count, 1, offsets[1])[1:]
            return self.array(size, 1, self.words()[1]), ends
        packed, heads = self.array(size, 1, "int"), [0]
        lengths = packed.tolist()
        for _ in range(count):
            heads.append(heads[-1] + max(lengths[heads[-1]], 0) + 1)
        return np.delete(packed, heads[:-1]), np.array(heads[1:], int) - np.arange(1, count + 1)
