"""Curves and clicked points from 3D Slicer (.mrk.json) and paths from SimVascular (.pth)."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from guidance.arrays import Floats
from guidance.errors import Refusal
from guidance.formats.centrelines.lines import RADIUS_NAMES, Lines, plain_name
from guidance.formats.reading import read_json, read_text
from guidance.geometry.curves import arc_length
from guidance.geometry.tree import Branch

MM_IN = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 0.001}
CURVE_STEP_MM = 0.5


def read_slicer(path: Path) -> Lines:
    """Every markup's control points, in LPS millimetres. A list of points is split where its labels' stem changes."""
    document = read_json(path)
    if not isinstance(document, dict) or not isinstance(document.get("markups"), list):
        raise Refusal("it is JSON, but has no list of 3D Slicer markups")
    lines = []
    for markup in document["markups"]:
        if markup.get("type", "Curve") not in ("Curve", "Line", "Fiducial"):
            continue
        placed = [
            (index, point)
            for index, point in enumerate(markup.get("controlPoints", []))
            if point.get("positionStatus") not in ("undefined", "preview", "missing")
        ]
        units, axes = markup.get("coordinateUnits", "mm"), markup.get("coordinateSystem", "LPS").upper()
        units = units if isinstance(units, str) else units[0]  # a coded term: value, scheme and meaning
        if units not in MM_IN or axes not in ("LPS", "RAS"):
            raise Refusal(f"its coordinates are {axes} in {units}; they must be LPS or RAS, in {', '.join(MM_IN)}")
        points = np.array([point["position"] for _, point in placed], float).reshape(len(placed), 3) * MM_IN[units]
        points[:, :2] *= -1 if axes == "RAS" else 1
        stems = [label_stem(str(point.get("label") or "")) for _, point in placed]
        if markup.get("type") == "Fiducial":
            stems = stems if len(set(stems)) < len(stems) else [""] * len(stems)  # labels such as "ostium" and "tip"
            lines += [Branch(stem, points[np.array(stems) == stem]) for stem in dict.fromkeys(stems)]
        elif placed:
            radius = _radius(markup)
            radius = None if radius is None else radius[[index for index, _ in placed]] * MM_IN[units]
            lines.append(Branch(markup.get("name") or stems[0], points, radius_mm=radius))
    return Lines(lines, "mm", "lps", control_points=True)


def label_stem(label: str) -> str:
    """Slicer labels points LAD-1, LAD-2 and so on. F is its name for a list that was given none."""
    stem = re.sub(r"[-_ ]\d+$|^\d+$", "", label.strip())
    return "" if re.fullmatch(r"(F|OC|P|Markups\w*)(_\d+)?", stem) else stem


def _radius(markup: dict[str, Any]) -> Floats | None:
    for measurement in markup.get("measurements", []):
        values = measurement.get("controlPointValues") or []
        if plain_name(measurement.get("name", "")) in RADIUS_NAMES and len(values) == len(markup["controlPoints"]):
            return np.array(values, float).ravel()
    return None


def splined(line: Branch) -> Branch:
    """The smooth curve that Slicer draws through control points, where they are too far apart to stand for it."""
    along = arc_length(line.points_mm)
    distinct = np.diff(along, prepend=-1) > 0
    if distinct.sum() < 3 or np.median(np.diff(along)) < 1.5:
        return line
    from scipy.interpolate import CubicSpline

    at = np.linspace(0, along[-1], round(along[-1] / CURVE_STEP_MM) + 1)
    radius = None if line.radius_mm is None else np.interp(at, along, line.radius_mm)
    return Branch(line.name, CubicSpline(along[distinct], line.points_mm[distinct], bc_type="natural")(at), -1, radius)


def read_simvascular(path: Path) -> Lines:
    """In centimetres, by SimVascular's convention. The file has two root elements, so is wrapped in one."""
    root = ElementTree.fromstring(f"<file>{re.sub(r'<[?]xml[^>]*>', '', read_text(path))}</file>")
    lines = []
    for element in (elements := list(root.iter("path"))):
        first = element.find(".//path_element")  # later ones are other time steps
        source = element if first is None else first
        points = source.findall(".//path_point/pos") or source.findall(".//control_points/point")
        positions = np.array([[point.attrib[axis] for axis in "xyz"] for point in points], float)
        lines.append(Branch(element.get("name") or (path.stem if len(elements) == 1 else ""), positions.reshape(-1, 3)))
    return Lines(lines, "cm")
