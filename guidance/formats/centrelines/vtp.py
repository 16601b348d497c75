"""VTK's XML files of lines (.vtp, .vtu), in every encoding. VTK itself would add half a gigabyte to the install."""

import base64
import lzma
import re
import zlib
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from guidance.errors import Refusal
from guidance.formats.centrelines.lines import VERSION, Lines, PolyData
from guidance.formats.reading import MAX_TEXT_BYTES, read_bytes
from guidance.geometry.nodes import joined_values
from guidance.geometry.tree import Tree

LINE_CELL_TYPES = (3, 4)


def read_vtp(path: Path) -> Lines:
    document = _Document(read_bytes(path))
    dataset = document.root.find(document.root.get("type", "PolyData"))
    if dataset is None or dataset.tag not in ("PolyData", "UnstructuredGrid"):
        raise Refusal(f"it holds VTK {document.root.get('type')}, not lines")
    fields = document.arrays(dataset.find("FieldData"))
    pieces = [document.piece(piece, fields).lines() for piece in dataset.findall("Piece")]
    for piece in pieces[1:]:
        pieces[0].lines += piece.lines
        pieces[0].is_tree = False
    return pieces[0]


class _Document:
    def __init__(self, data: bytes) -> None:
        self.appended, self.raw = b"", False
        if found := re.search(rb"<AppendedData([^>]*)>\s*_", data):  # raw data is not XML
            if b"</AppendedData>" not in data[found.end() :]:
                raise Refusal("the file is cut short")
            self.appended, self.raw = data[found.end() :], b"raw" in found[1]
            data = data[: found.start()] + b"</VTKFile>"
        self.root = ElementTree.fromstring(data)
        self.order = ">" if self.root.get("byte_order") == "BigEndian" else "<"
        self.size_type = np.dtype(self.root.get("header_type", "UInt32").lower()).newbyteorder(self.order)

    def piece(self, piece: Element, fields: dict[str, Any]) -> PolyData:
        cells = self.arrays(piece.find("Lines")) or self.arrays(piece.find("Cells"))
        coordinates = next(iter(self.arrays(piece.find("Points")).values()), np.empty((0, 3)))
        if coordinates.size != 3 * int(piece.attrib["NumberOfPoints"]):
            raise Refusal(f"it declares {piece.get('NumberOfPoints')} points but holds {coordinates.size // 3}")
        if not len(cells.get("offsets", [])):
            return PolyData(coordinates, [])
        lines = np.split(cells["connectivity"].astype(int), cells["offsets"].astype(int))[:-1]
        kept = np.flatnonzero(np.isin(cells.get("types", np.full(len(lines), 4)), LINE_CELL_TYPES))
        first = int(piece.get("NumberOfVerts", 0))
        by_cell = self.arrays(piece.find("CellData"))
        cell_data = {name: [values[first + index] for index in kept] for name, values in by_cell.items()}
        point_data = self.arrays(piece.find("PointData"))
        return PolyData(coordinates.reshape(-1, 3), [lines[index] for index in kept], point_data, cell_data, fields)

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


def write_vtp(tree: Tree, path: Path) -> None:
    """One line for each branch. `SPACE` is the mark by which 3D Slicer knows the axes."""
    root = Element("VTKFile", type="PolyData", version="1.0", byte_order="LittleEndian", header_type="UInt32")
    dataset = SubElement(root, "PolyData")
    fields = SubElement(dataset, "FieldData")
    _add(fields, "SPACE", ["LPS"])
    _add(fields, "GuidanceVersion", np.array([VERSION], "<i4"))
    if tree.patient_hash:
        _add(fields, "PatientHash", [tree.patient_hash])
    points = tree.points_mm
    piece = SubElement(dataset, "Piece", NumberOfPoints=str(len(points)), NumberOfLines=str(len(tree.branches)))
    by_point = SubElement(piece, "PointData")
    for name, key, dtype in (
        ("MaximumInscribedSphereRadius", "radius_mm", "<f8"),
        ("Inferred", "inferred", "u1"),
        ("Calcium", "calcium", "<f8"),
    ):
        if (values := joined_values(tree.branches, key)) is not None:
            _add(by_point, name, values.astype(dtype))
    by_cell = SubElement(piece, "CellData")
    _add(by_cell, "Name", [branch.name for branch in tree.branches])
    _add(by_cell, "Parent", np.array([branch.parent for branch in tree.branches], "<i4"))
    _add(SubElement(piece, "Points"), "Points", points.astype("<f8"))
    lines = SubElement(piece, "Lines")
    _add(lines, "connectivity", np.arange(len(points), dtype="<i4"))
    _add(lines, "offsets", np.cumsum([len(branch.points_mm) for branch in tree.branches], dtype="<i4"))
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _add(parent: Element, name: str, values: np.ndarray | list[str]) -> None:
    if isinstance(values, list):
        element = SubElement(parent, "Array", type="String")
        data = "".join(value.replace("\0", "") + "\0" for value in values).encode()
    else:
        kind = {"f": "Float", "i": "Int", "u": "UInt"}[values.dtype.kind] + str(8 * values.itemsize)
        element = SubElement(parent, "DataArray", type=kind, NumberOfComponents=str(values[0].size))
        data = values.tobytes()
    element.attrib |= {"Name": name, "format": "binary"}
    if parent.tag == "FieldData":
        element.set("NumberOfTuples", str(len(values)))
    element.text = base64.b64encode(len(data).to_bytes(4, "little") + data).decode()
