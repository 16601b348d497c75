"""Surface meshes as STL, PLY, OBJ or VTK, read into LPS millimetres."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from guidance.arrays import Floats, Ints
from guidance.errors import Refusal
from guidance.formats.output import atomic_path
from guidance.formats.reading import Report, log_note, read_bytes, refusing
from guidance.formats.space import AXES, lps_signs, marked_axes
from guidance.formats.vtk import read_polydata
from guidance.geometry.mesh import Mesh

MESH_SUFFIXES = (".stl", ".ply", ".obj", ".vtk", ".vtp")
MAX_BYTES = 1 << 30
METRES_BELOW, LARGEST_MM = 1.0, 2000.0  # the diagonal of a mesh's box


def read_mesh(path: Path, axes: str | None = None, report: Report = log_note, say_default: bool = False) -> Mesh:
    """Welded and wound outwards. `axes` overrides the file's `SPACE=` marker; with neither it is LPS."""
    return read_surface(path, axes, report, say_default)[0]


def read_surface(path: Path, axes: str | None, report: Report, say_default: bool) -> tuple[Mesh, Floats]:
    """The mesh, and the turn that took the file's coordinates to LPS."""
    suffix, axes = path.suffix.lower(), axes and axes.lower()
    if axes not in (None, *AXES):
        raise Refusal(f"{path}: its axes must be LPS or RAS, not {axes}")
    if suffix not in MESH_SUFFIXES:
        raise Refusal(f"{path}: a mesh must be one of {', '.join(MESH_SUFFIXES)}")
    vertices, faces, marked = _read_vtk(path) if suffix in (".vtk", ".vtp") else _read_common(path, suffix)
    if len(faces) < 4:
        raise Refusal(f"{path}: it holds no surface")
    if faces.min() < 0 or faces.max() >= len(vertices) or not np.isfinite(vertices[faces]).all():
        raise Refusal(f"{path}: a face names a vertex that is missing or not finite")
    size = float(np.linalg.norm(np.ptp(vertices[faces.ravel()], axis=0)))
    if not 0.002 < size < LARGEST_MM:
        raise Refusal(f"{path}: it is {size:.3g} across, which is neither millimetres nor metres")
    if size < METRES_BELOW:
        report(f"{path}: it is {size:.3g} across, so it is taken to be in metres")
        vertices = 1000 * vertices
    if say_default and not (axes or marked):
        report(f"{path}: it does not name its axes, so they are taken as LPS; --mesh-axes overrides that")
    signs = lps_signs(axes or marked)
    return _outward(vertices * signs, faces), np.diag([*signs, 1.0])


def write_mesh(path: Path, mesh: Mesh, per_vertex: Mapping[str, Floats] | None = None) -> None:
    """PLY, STL or OBJ, by the suffix. Only PLY keeps the values given for each vertex."""
    attributes: dict[str, Any] = {name: np.asarray(values, np.float32) for name, values in (per_vertex or {}).items()}
    surface = trimesh.Trimesh(mesh.vertices_mm, mesh.faces, vertex_attributes=attributes, process=False)
    with atomic_path(path) as partial:
        surface.export(partial, file_type=path.suffix.lower()[1:])


def _read_common(path: Path, suffix: str) -> tuple[Floats, Ints, str | None]:
    content = read_bytes(path, MAX_BYTES)
    with refusing(path, f"a mesh ({suffix})"):
        loaded = trimesh.load_mesh(io.BytesIO(content), file_type=suffix[1:], process=False, skip_materials=True)
        vertices, faces = np.array(loaded.vertices, float), np.array(loaded.faces, np.int64)
        if suffix == ".ply":  # trimesh reads a text file as far as it goes
            declared = re.search(rb"^element face (\d+)", content[:4096], re.MULTILINE)
            if declared and len(faces) < int(declared[1]):
                raise Refusal(f"it declares {int(declared[1])} faces but holds {len(faces)}; it may be cut short")
    return vertices, faces, marked_axes(content[:1024].decode("latin-1"))


def _read_vtk(path: Path) -> tuple[Floats, Ints, str | None]:
    data = read_polydata(path)
    return np.asarray(data.points, float), data.triangles(), data.axes


def _outward(vertices: Floats, faces: Ints) -> Mesh:
    surface = trimesh.Trimesh(vertices, faces, process=True)
    surface.update_faces((surface.faces != np.roll(surface.faces, 1, axis=1)).all(axis=1) & surface.unique_faces())
    if not surface.is_winding_consistent:
        trimesh.repair.fix_winding(surface)
    mesh = Mesh(np.array(surface.vertices), np.array(surface.faces)).with_faces(np.ones(len(surface.faces), bool))
    return mesh if mesh.volume_mm3 >= 0 else Mesh(mesh.vertices_mm, np.ascontiguousarray(mesh.faces[:, ::-1]))
