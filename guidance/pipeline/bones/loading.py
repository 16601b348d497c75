"""Reads the files that `BoneChoices` names."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.bone.shape import Bone
from guidance.errors import Refusal
from guidance.formats.cameras import Calibration, read_calibration
from guidance.formats.meshes import read_mesh, read_surface
from guidance.formats.models import read_model
from guidance.formats.poses import LabAxes, read_poses
from guidance.formats.reading import Report
from guidance.geometry.mesh import Mesh
from guidance.pipeline.bones.choices import BoneChoices, Named

RADII_MM = (5.0, 300.0)
LARGEST_AREA_MM2 = 1e6  # a pelvis has a tenth of this
LEAST_DEPTH_MM = 0.02  # volume over area: half a plate's thickness


@dataclass(frozen=True, eq=False)
class Setup:
    bones: list[Bone]
    given: dict[str, Mesh]  # the known shapes as they were read
    keys: list[dict[int, Floats]]  # for each bone, rough poses by frame
    lab_axes: list[LabAxes]
    calibrations: list[Calibration]
    bright_bone: bool

    @classmethod
    def read(cls, choices: BoneChoices, report: Report, sizes: Sequence[tuple[int, int]] = ()) -> "Setup":
        """`sizes` are the columns and rows of each view's frames, where they are known."""
        views = enumerate(zip_longest(choices.camera, choices.undistort, sizes))
        calibrations = [
            read_calibration(path, table, choices.unit_mm, size, choices.camera[:view].count(path))
            for view, (path, table, size) in views
        ]
        given, turns = {}, {}
        for named in choices.mesh:
            given[named.label], turns[named.label] = read_surface(named.path, choices.mesh_axes, report, True)
            _check_size(given[named.label], named.path)
            if given[named.label].volume_mm3 < LEAST_DEPTH_MM * given[named.label].vertex_areas_mm2.sum():
                raise Refusal(f"{named.path}: it is a sheet that encloses nothing, so it would cast no outline")
        bones = [*map(_modelled, choices.model), *(Bone.known(name, mesh) for name, mesh in given.items())]
        jtml = calibrations[0].world_from_jtml if calibrations else None
        axes = [
            LabAxes(choices.unit_mm, turns.get(bone.name, np.eye(4)), np.eye(4) if jtml is None else jtml)
            for bone in bones
        ]
        starts = {start.name or bones[0].name: start.path for start in choices.start}
        keys = [
            read_poses(starts[bone.name], own) if bone.name in starts else {}
            for bone, own in zip(bones, axes, strict=True)
        ]
        return cls(bones, given, keys, axes, calibrations, choices.bright_bone)

    @property
    def starts(self) -> list[Floats | None]:
        """Each bone's earliest key pose."""
        return [next(iter(keys.values()), None) for keys in self.keys]

    def corrected(self, view: int, pixels: Pixels) -> Pixels:
        """Undistorted, with bone dark. Black is kept black, since it marks what lies outside the field."""
        if self.bright_bone:
            pixels = np.where(pixels > 0, pixels.max() - pixels // 8 * 7, 0).astype(pixels.dtype)
        return self.calibrations[view].undistorted(pixels) if self.calibrations else pixels


def read_bone(path: Path, axes: str | None, report: Report) -> Mesh:
    mesh = read_mesh(path, axes, report)
    _check_size(mesh, path)
    return mesh


def _check_size(mesh: Mesh, path: Path) -> None:
    if not RADII_MM[0] < mesh.radius_mm < RADII_MM[1]:
        raise Refusal(f"{path}: it is about {3 * mesh.radius_mm:.3g} across; save it in millimetres or metres")
    if (area_mm2 := mesh.vertex_areas_mm2.sum()) > LARGEST_AREA_MM2:
        raise Refusal(f"{path}: its surface is {area_mm2 / 1e6:.3g} m², and the limit is {LARGEST_AREA_MM2 / 1e6:g} m²")


def _modelled(named: Named) -> Bone:
    stored = read_model(named.path, kind="bone")
    if stored.faces is None or len(stored.faces) < 4:
        raise Refusal(f"{named.path}: the model has no surface; make one with guidance model build")
    _check_size(Mesh(stored.model.mean, stored.faces), named.path)
    return Bone.modelled(named.label, stored.model, stored.faces)
