"""Centrelines as VTK lines with VMTK's radius array: what most tools export, and what `guidance prepare` writes."""

from pathlib import Path

import numpy as np

from guidance.errors import Refusal, check_limit
from guidance.formats.centrelines.lines import MAX_LINES, MAX_POINTS, Lines, plain_name, radius_among
from guidance.formats.vtk import read_polydata
from guidance.formats.vtk.polydata import LINE, PolyData
from guidance.formats.vtk.xml import write_lines
from guidance.geometry.nodes import joined_values
from guidance.geometry.tree import Branch, Tree

MAX_VALUES = 20 * MAX_POINTS
VERSION = 2  # of the arrays that this product adds. 1 had no Source or Views, so it still serves for a CT
ANGIOGRAMS = "angiograms"
WRITTEN = {"radius_mm": "MaximumInscribedSphereRadius", "inferred": "Inferred", "calcium": "Calcium", "views": "Views"}


def read_vmtk(path: Path) -> Lines:
    data = read_polydata(path, MAX_VALUES)
    cells = np.flatnonzero((data.types == LINE) & (data.sizes > 1))
    if not len(cells):
        raise Refusal("it holds no lines; a surface or a cloud of points is not a centreline")
    check_limit(len(cells), MAX_LINES, "lines")
    check_limit(data.sizes[cells].sum(), MAX_POINTS, "points")
    stated = {name: values[0] for name, values in data.field_data.items() if len(values)}
    own = "GuidanceVersion" in stated
    if own and stated["GuidanceVersion"] > VERSION:
        raise Refusal("it was prepared by a newer version of guidance")

    scalars = {
        name: values.astype(float)
        for name, values in data.point_data.items()
        if isinstance(values, np.ndarray) and values.shape == (len(data.points),) and values.dtype.kind in "fiu"
    }
    radius = radius_among({name: values.copy for name, values in scalars.items()}, None)
    scalars = {plain_name(name): values for name, values in scalars.items()}
    names = data.cell_data.get("Name")
    parents = data.cell_data.get("Parent", [])
    # Another tool may have cut or reordered the lines since they were written.
    is_tree = own and len(parents) == len(cells) and all(-1 <= parent < index for index, parent in enumerate(parents))
    lines = [
        Branch(
            "" if names is None else str(names[index]),
            data.points[cell].astype(float),
            int(parents[index]) if is_tree else -1,
            None if radius is None else radius[cell],
            scalars["inferred"][cell] > 0 if "inferred" in scalars else None,
            scalars["calcium"][cell] if "calcium" in scalars else None,
            scalars["views"][cell] if own and "views" in scalars else None,
        )
        for index in cells.tolist()
        for cell in [data.cell(index)]
    ]
    is_tree = is_tree and all(
        np.linalg.norm(lines[line.parent].points_mm - line.points_mm[0], axis=1).min() < 3
        for line in lines
        if line.parent >= 0
    )
    return Lines(
        lines,
        "mm" if own else None,
        data.axes,
        is_tree,
        stated.get("PatientHash"),
        from_angiograms=stated.get("Source") == ANGIOGRAMS,
    )


def write_vmtk(tree: Tree, path: Path) -> None:
    """One line for each branch. `SPACE` is the mark by which 3D Slicer knows the axes."""
    points = tree.points_mm.astype(float)
    ends = np.cumsum([len(branch.points_mm) for branch in tree.branches])
    data = PolyData(points, np.arange(len(points)), ends)
    version = VERSION if tree.from_angiograms else 1
    data.field_data = {"SPACE": ["LPS"], "GuidanceVersion": np.array([version], np.int32)}
    if tree.patient_hash:
        data.field_data["PatientHash"] = [tree.patient_hash]
    if tree.from_angiograms:
        data.field_data["Source"] = [ANGIOGRAMS]
    for key, name in WRITTEN.items():
        if (values := joined_values(tree.branches, key)) is not None:
            data.point_data[name] = values.astype(np.uint8 if key == "inferred" else float)
    data.cell_data["Name"] = [branch.name for branch in tree.branches]
    data.cell_data["Parent"] = np.array([branch.parent for branch in tree.branches], np.int32)
    write_lines(data, path)
