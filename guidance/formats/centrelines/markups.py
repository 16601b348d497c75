"""Curves and clicked points from 3D Slicer (.mrk.json) and paths from SimVascular (.pth)."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from guidance.arrays import Floats
from guidance.errors import Refusal, check_limit
from guidance.formats.centrelines.lines import MAX_LINES, MAX_POINTS, Lines, radius_among
from guidance.formats.reading import read_json, read_text, xml_tree
from guidance.formats.space import AXES, MM_IN, length_unit, lps_signs
from guidance.geometry.curves import arc_length
from guidance.geometry.tree import Branch

CURVE_STEP_MM = 0.5


def read_slicer(path: Path) -> Lines:
    """All control points, in the first markup's units and axes. A list is split where its labels' stem changes."""
    document = read_json(path)
    if not isinstance(document, dict) or not isinstance(document.get("markups"), list):
        raise Refusal("it is JSON, but has no list of 3D Slicer markups")
    found = Lines([], control_points=True)
    for markup in document["markups"]:
        if markup.get("type", "Curve") not in ("Curve", "Line", "Fiducial"):
            continue
        placed = [
            (index, point)
            for index, point in enumerate(markup.get("controlPoints", []))
            if point.get("positionStatus") not in ("undefined", "preview", "missing")
        ]
        units, axes = _unit(markup.get("coordinateUnits", "mm")), markup.get("coordinateSystem", "LPS").lower()
        if axes not in AXES:
            raise Refusal(f"its coordinateSystem is {axes.upper()}; it must be LPS or RAS")
        found.units, found.axes = found.units or units, found.axes or axes
        scale = MM_IN[units] / MM_IN[found.units]
        points = np.array([point["position"] for _, point in placed], float).reshape(len(placed), 3) * scale
        points *= lps_signs(axes) * lps_signs(found.axes)
        stems = [label_stem(str(point.get("label") or "")) for _, point in placed]
        if markup.get("type") == "Fiducial":
            stems = stems if len(set(stems)) < len(stems) else [""] * len(stems)  # labels such as "ostium" and "tip"
            rows = defaultdict(list)
            for row, stem in enumerate(stems):
                rows[stem].append(row)
            found.lines += [Branch(stem, points[own]) for stem, own in rows.items()]
        elif placed:
            radius = _radius(markup, units)
            radius = None if radius is None else radius[[index for index, _ in placed]] * scale
            found.lines.append(Branch(markup.get("name") or stems[0], points, radius_mm=radius))
    return found


def _unit(stated: str | list[str]) -> str:
    return length_unit(stated if isinstance(stated, str) else stated[0])  # a coded term: value, scheme and meaning


def label_stem(label: str) -> str:
    """Slicer labels points LAD-1, LAD-2 and so on. F is its name for a list that was given none."""
    stem = re.sub(r"[-_ ]\d+$|^\d+$", "", label.strip())
    return "" if re.fullmatch(r"(F|OC|P|Markups\w*)(_\d+)?", stem) else stem


def _radius(markup: dict[str, Any], units: str) -> Floats | None:
    measured = {
        f"{measurement.get('name', '')} {measurement.get('units') or ''}": np.array(values, float).ravel
        for measurement in markup.get("measurements", [])
        if len(values := measurement.get("controlPointValues") or []) == len(markup["controlPoints"])
    }
    return radius_among(measured, units)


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
    root = xml_tree(f"<file>{re.sub(r'<[?]xml[^<>]*>', '', read_text(path))}</file>", MAX_POINTS)
    check_limit(len(elements := list(root.iter("path"))), MAX_LINES, "lines")
    lines = []
    for element in elements:
        first = element.find(".//path_element")  # later ones are other time steps
        source = element if first is None else first
        points = source.findall(".//path_point/pos") or source.findall(".//control_points/point")
        positions = np.array([[point.attrib[axis] for axis in "xyz"] for point in points], float)
        lines.append(Branch(element.get("name") or (path.stem if len(elements) == 1 else ""), positions.reshape(-1, 3)))
    return Lines(lines, "cm")
