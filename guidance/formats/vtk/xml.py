"""VTK's XML files (.vtp, .vtu): ASCII, base64 or raw, inline or appended, with any of its compressors."""

import base64
import lzma
import re
import zlib
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from guidance.errors import Refusal
from guidance.formats.reading import MAX_TEXT_BYTES
from guidance.formats.vtk.polydata import LINE, POLYGON, STRIP, VERTEX, PolyData

SECTIONS = {"Verts": VERTEX, "Lines": LINE, "Polys": POLYGON, "Strips": STRIP, "Cells": 0}


def parse_xml(data: bytes) -> PolyData:
    document = _Document(data)
    dataset = document.root.find(document.root.get("type", "PolyData"))
    if dataset is None or dataset.tag not in ("PolyData", "UnstructuredGrid"):
        raise Refusal(f"it holds {document.root.get('type', 'XML')}, not VTK lines or a surface")
    found = PolyData(np.empty((0, 3)), field_data=document.arrays(dataset.find("FieldData")))
    for piece in dataset.findall("Piece"):
        document.add_piece(piece, found)
    return found


class _Document:
    def __init__(self, data: bytes) -> None:
        self.appended, self.raw = b"", False
        if found := re.search(rb"<AppendedData([^>]*)>\s*_", data):  # raw data is not XML
            if b"</AppendedData>" not in data[found.end() :]:
                raise Refusal("the file is cut short")
            self.appended, self.raw = data[found.end() :], b"raw" in found[1]
            data = data[: found.start()] + b"</VTKFile>"
        self.root = ElementTree.fromstring(data)
        self.order: Literal["<", ">"] = ">" if self.root.get("byte_order") == "BigEndian" else "<"
        self.size_type = np.dtype(self.root.get("header_type", "UInt32").lower()).newbyteorder(self.order)

    def add_piece(self, piece: Element, found: PolyData) -> None:
        points = next(iter(self.arrays(piece.find("Points")).values()), np.empty((0, 3)))
        if points.size != 3 * int(piece.attrib["NumberOfPoints"]):
            raise Refusal(f"it declares {piece.get('NumberOfPoints')} points but holds {points.size // 3}")
        first = len(found.points)
        found.points = np.r_[found.points, points.reshape(-1, 3)]
        for section, kind in SECTIONS.items():
            if "offsets" in (cells := self.arrays(piece.find(section))):
                found.add_cells(cells["connectivity"].astype(int) + first, cells["offsets"], cells.get("types", kind))
        for section, arrays in (("PointData", found.point_data), ("CellData", found.cell_data)):
            for name, values in self.arrays(piece.find(section)).items():
                arrays[name] = np.concatenate([arrays[name], values]) if name in arrays else values

    def arrays(self, parent: Element | None) -> dict[str, Any]:
        elements = [] if parent is None else [element for element in parent if element.get("type", "Bit") != "Bit"]
        return {element.get("Name", ""): self._array(element) for element in elements}

    def _array(self, element: Element) -> Any:
        kind = element.attrib["type"]
        dtype = np.dtype("uint8" if kind == "String" else kind.lower()).newbyteorder(self.order)
        text = (element.text or "") + "".join(child.tail or "" for child in element)
        if element.get("format") == "ascii":
            values = np.array(text.split(), float).astype(dtype)
        elif element.get("format") == "appended":
            values = np.frombuffer(
                self._bytes(memoryview(self.appended)[int(element.attrib["offset"]) :], self.raw), dtype
            )
        else:
            values = np.frombuffer(self._bytes(memoryview("".join(text.split()).encode()), raw=False), dtype)
        if kind == "String":
            return values.tobytes().decode(errors="replace").split("\0")[:-1]
        components = int(element.get("NumberOfComponents") or 1)
        return values if components == 1 else values.reshape(-1, components)

    def _bytes(self, stored: memoryview, raw: bool) -> bytes:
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
            if not raw and b"=" in bytes(stored[: stored_size(width)]):  # older writers encode even this header apart
                return take(stored_size(width), count)
            return take(0, width + count)[width:]
        _, block, last, *sizes = np.frombuffer(take(0, (3 + count) * width), self.size_type).tolist()
        if (count - 1) * block + (last or block) > 4 * MAX_TEXT_BYTES:
            raise Refusal("an array is too large for a centreline")
        packed = take(stored_size((3 + count) * width), sum(sizes))
        ends = np.cumsum([0, *sizes])
        return b"".join(self._inflated(packed[ends[i] : ends[i + 1]], block) for i in range(count))

    def _inflated(self, packed: bytes, size: int) -> bytes:
        match self.root.get("compressor"):
            case "vtkLZ4DataCompressor":
                from imagecodecs import lz4_decode

                return bytes(lz4_decode(packed, out=size))
            case "vtkLZMADataCompressor":
                return lzma.LZMADecompressor().decompress(packed, size + 1)
            case _:
                return zlib.decompressobj().decompress(packed, size + 1)


def write_lines(data: PolyData, path: Path) -> None:
    """A .vtp in which every cell is a line."""
    root = Element("VTKFile", type="PolyData", version="1.0", byte_order="LittleEndian", header_type="UInt32")
    dataset = SubElement(root, "PolyData")
    fields = SubElement(dataset, "FieldData")
    piece = SubElement(dataset, "Piece", NumberOfPoints=str(len(data.points)), NumberOfLines=str(len(data.cells)))
    lines = {"connectivity": np.concatenate(data.cells), "offsets": np.cumsum([len(cell) for cell in data.cells])}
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
