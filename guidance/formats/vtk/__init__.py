"""VTK's files of lines and surfaces. VTK itself would add half a gigabyte to the install."""

from pathlib import Path

from guidance.formats.reading import read_bytes, refusing
from guidance.formats.vtk.legacy import parse_legacy
from guidance.formats.vtk.polydata import Allowance, PolyData
from guidance.formats.vtk.xml import parse_xml


def read_polydata(path: Path, most_values: int = 50_000_000) -> PolyData:
    """From .vtp, .vtu or legacy .vtk, in any encoding. `most_values` is for all its arrays together."""
    with refusing(path, "a VTK file"):
        data = read_bytes(path)
        parse = parse_legacy if b"# vtk" in data[:16].lower() else parse_xml
        return parse(data, Allowance(most_values))
