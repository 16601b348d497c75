"""VTK's XML files (.vtp, .vtu): ASCII, base64 or raw, inline or appended, with any of its compressors."""

import base64
import io
import lzma
import re
import zlib
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from guidance.errors import Refusal, check_limit
from guidance.formats.reading import xml_tree
from guidance.formats.vtk.polydata import LINE, MAX_ARRAYS, POLYGON, STRIP, VERTEX, Allowance, PolyData

SECTIONS = {"Verts": VERTEX, "Lines": LINE, "Polys": POLYGON, "Strips": STRIP, "Cells": 0}
MAX_PIECES, MAX_BLOCKS = 32, 100_000


def parse_xml(data: bytes, allowance: Allowance) -> PolyData:
    document = _Document(data, allowance)
    dataset = document.root.find(document.root.get("type", "PolyData"))
    if dataset is None or dataset.tag not in ("PolyData", "UnstructuredGrid"):
        raise Refusal(f"it holds {document.root.get('type', 'XML')}, not VTK lines or a surface")
    found = PolyData(np.empty((0, 3)), field_data=document.arrays(dataset.find("FieldData")))
    check_limit(len(pieces := dataset.findall("Piece")), MAX_PIECES, "pieces")
    for piece in pieces:
        document.add_piece(piece, found)
    return found


class _Document:
    def __init__(self, data: bytes, allowance: Allowance) -> None:
        self.appended, self.raw, self._allowance, self._blocks = b"", False, allowance, 0
        if found := re.search(rb"<AppendedData([^>]{0,200})>\s*_", data):  # raw data is not XML
            if b"</AppendedData>" not in data[found.end() :]:
                raise Refusal("the file is cut short")
            self.appended, self.raw = data[found.end() :], b"raw" in found[1]
            data = data[: found.start()] + b"</VTKFile>"
        self.root = xml_tree(data, 20 * MAX_ARRAYS)
        self.order: Literal["<", ">"] = ">" if self.root.get("byte_order") == "BigEndian" else "<"
        self.size_type = np.dtype(self.root.get("header_type", "UInt32").lower()).newbyteorder(self.order)
        if self.size_type.kind != "u":
            raise Refusal(f"its header_type is {self.root.get('header_type')}, not UInt32 or UInt64")

    def add_piece(self, piece: Element, found: PolyData) -> None:
        points = next(iter(self.arrays(piece.find("Points")).values()), np.empty((0, 3)))
        if points.size != 3 * int(piece.attrib["NumberOfPoints"]):
            raise Refusal(f"it declares {piece.get('NumberOfPoints')} points but holds {points.size // 3}")
        first = len(found.points)
        found.points = np.r_[found.points, points.reshape(-1, 3)]
        for section, kind in SECTIONS.items():
            cells = self.arrays(piece.find(section))
            held = len(cells.get("offsets", ()))
            if (declared := int(piece.get(f"NumberOf{section}", held))) != held:
                raise Refusal(f"it declares {declared} {section.lower()} but holds {held}")
            if held:
                found.add_cells(cells["connectivity"].astype(int) + first, cells["offsets"], cells.get("types", kind))
        for section, arrays in (("PointData", found.point_data), ("CellData", found.cell_data)):
            for name, values in self.arrays(piece.find(section)).items():
                arrays[name] = np.concatenate([arrays[name], values]) if name in arrays else values

    def arrays(self, parent: Element | None) -> dict[str, Any]:
        elements = [] if parent is None else [element for element in parent if element.get("type", "Bit") != "Bit"]
        return {element.get("Name", ""): self._array(element) for element in elements}

    def _array(self, element: Element) -> Any:
        kind = element.attrib["type"]
        if not re.fullmatch(r"String|U?Int(8|16|32|64)|Float(32|64)", kind, re.IGNORECASE):
            raise Refusal(f"an array's type is {kind[:20]}, which is not one of VTK's")
        dtype = np.dtype("uint8" if kind == "String" else kind.lower()).newbyteorder(self.order)
        text = (element.text or "") + "".join(child.tail or "" for child in element)
        if element.get("format") == "ascii":
            self._allowance.take(len(text) // 4)  # about as many values, and known before they are parsed
            values = np.fromstring(text.strip(), sep=" ").astype(dtype)
        elif element.get("format") == "appended":
            values = self._values(memoryview(self.appended)[int(element.attrib["offset"]) :], dtype, self.raw)
        else:
            values = self._values(memoryview("".join(text.split()).encode()), dtype, raw=False)
        if kind == "String":
            return values.tobytes().decode(errors="replace").split("\0")[:-1]
        components = int(element.get("NumberOfComponents") or 1)
        return values if components == 1 else values.reshape(-1, components)

    def _values(self, stored: memoryview, dtype: np.dtype, raw: bool) -> np.ndarray:
        """One array. Its header of sizes is encoded with the data if that is plain, and apart if compressed."""

        def stored_size(size: int) -> int:
            return size if raw else 4 * -(-size // 3)

        def take(start: int, size: int) -> bytes:
            piece = bytes(stored[start : start + stored_size(size)])
            piece = piece if raw else base64.b64decode(piece)
            if len(piece) < size:
                raise Refusal("an array is cut short")
            return piece[:size]

        width = self.size_type.itemsize
        count = int(np.frombuffer(take(0, width), self.size_type)[0])
        if not self.root.get("compressor"):
            self._allowance.take(count // dtype.itemsize)
            if not raw and b"=" in bytes(stored[: stored_size(width)]):  # older writers encode even this header apart
                return np.frombuffer(take(stored_size(width), count), dtype)
            return np.frombuffer(take(0, width + count)[width:], dtype)
        self._blocks += count
        check_limit(self._blocks, MAX_BLOCKS, "compressed blocks or more")
        _, block, last, *sizes = np.frombuffer(take(0, (3 + count) * width), self.size_type).tolist()
        unpacked = [*[block] * (count - 1), last or block][:count]
        self._allowance.take(max(sum(unpacked), sum(sizes)) // dtype.itemsize)
        packed = io.BytesIO(take(stored_size((3 + count) * width), sum(sizes)))
        blocks = [self._inflated(packed.read(size), whole) for size, whole in zip(sizes, unpacked, strict=True)]
        if list(map(len, blocks)) != unpacked:
            raise Refusal("an array does not unpack to the size that it declares")
        return np.frombuffer(b"".join(blocks), dtype)

    def _inflated(self, packed: bytes, size: int) -> bytes:
        match self.root.get("compressor"):
            case "vtkLZ4DataCompressor":
                from imagecodecs import lz4_decode

                return bytes(lz4_decode(packed, out=size))
            case "vtkLZMADataCompressor":
                return lzma.LZMADecompressor(memlimit=128 << 20).decompress(packed, size + 1)
            case _:
                return zlib.decompressobj().decompress(packed, size + 1)


def write_lines(data: PolyData, path: Path) -> None:
    """A .vtp in which every cell is a line."""
    root = Element("VTKFile", type="PolyData", version="1.0", byte_order="LittleEndian", header_type="UInt32")
    dataset = SubElement(root, "PolyData")
    fields = SubElement(dataset, "FieldData")
    piece = SubElement(dataset, "Piece", NumberOfPoints=str(len(data.points)), NumberOfLines=str(len(data.ends)))
    lines = {"connectivity": data.connectivity, "offsets": data.ends}
    for parent, arrays in (
        (fields, data.field_data),
        (SubElement(piece, "PointData"), data.point_data),
        (SubElement(piece, "CellData"), data.cell_data),
        (SubElement(piece, "Points"), {"Points": data.points}),
        (SubElement(piece, "Lines"), lines),
    ):
        for name, values in arrays.items():
            _add(parent, name, values)
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _add(parent: Element, name: str, values: np.ndarray | list[str]) -> None:
    if isinstance(values, list):
        element = SubElement(parent, "Array", type="String")
        data = "".join(value.replace("\0", "") + "\0" for value in values).encode()
    else:
        kind = {"f": "Float", "i": "Int", "u": "UInt"}[values.dtype.kind] + str(8 * values.itemsize)
        element = SubElement(
            parent, "DataArray", type=kind, NumberOfComponents=str(np.prod(values.shape[1:], dtype=int))
        )
        data = values.astype(values.dtype.newbyteorder("<")).tobytes()
    element.attrib |= {"Name": name, "format": "binary"}
    if parent.tag == "FieldData":
        element.set("NumberOfTuples", str(len(values)))
    element.text = base64.b64encode(len(data).to_bytes(4, "little") + data).decode()
