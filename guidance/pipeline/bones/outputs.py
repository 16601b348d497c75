"""What a tracked trial leaves in its folder."""

import csv
import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from guidance.arrays import Floats
from guidance.bone.kinematics import facing_alike, kinematics
from guidance.bone.measures import measure_together
from guidance.bone.sequence import Track
from guidance.errors import Refusal
from guidance.formats.meshes import write_mesh
from guidance.formats.models import StoredModel, write_model
from guidance.formats.output import atomic_path, refuse_to_overwrite
from guidance.formats.poses import write_jts, write_tra
from guidance.geometry.mesh import Mesh
from guidance.pipeline.bones.trial import Tracked, Trial

FILES = ("surface.ply", "poses.csv", "poses.tra", "poses.jts", "measures.json", "shape.npz")


class Outputs:
    """One bone's files go in `out` itself, and those of several in a folder each."""

    def __init__(self, trial: Trial, out: Path) -> None:
        self._trial, self._out = trial, out
        bones = trial.setup.bones
        self._folders = [out / bone.name if len(bones) > 1 else out for bone in bones]
        if out.exists() and not out.is_dir():
            raise Refusal(f"{out}: it is a file, and --out names a folder")
        written = [out / "kinematics.csv", *(folder / name for folder in self._folders for name in FILES)]
        refuse_to_overwrite(written, trial.choices.paths)

    def stage(self, tracked: Tracked, files: ExitStack) -> dict[str, Floats]:
        """Write every file, to appear when `files` closes. Returns the kinematics: a value for each frame, by name."""

        def partial(path: Path) -> Path:
            return files.enter_context(atomic_path(path))

        frames = np.arange(len(self._trial))
        found = measure_together([track.bone.mesh for track in tracked.tracks])
        measured = facing_alike(list(zip(tracked.tracks, found, strict=True)))
        setup = self._trial.setup
        for folder, (track, measures), axes in zip(self._folders, measured, setup.lab_axes, strict=True):
            bone = track.bone
            if bone.mode_count:
                write_mesh(partial(folder / "surface.ply"), bone.mesh, {"error95_mm": track.error95_mm})
                shape = StoredModel("bone", bone.as_model(), bone.mesh.faces, facts={"shapes": 1})
                write_model(partial(folder / "shape.npz"), shape)
            else:
                write_mesh(partial(folder / "surface.ply"), *_known_surface(track, setup.given[bone.name]))
            matrix = {f"m{i}{j}": track.poses[:, i, j] for i in range(3) for j in range(4)}
            _write_table(partial(folder / "poses.csv"), {"frame": frames, "reliability": track.reliabilities, **matrix})
            placed = [None if verdict.lost else pose for pose, verdict in zip(track.poses, track.verdicts, strict=True)]
            axes = replace(axes, bone_from_file=np.eye(4)) if bone.is_mirrored else axes  # then they pose surface.ply
            write_tra(partial(folder / "poses.tra"), placed, axes)
            if setup.calibrations[0].world_from_jtml is not None:
                write_jts(partial(folder / "poses.jts"), placed, axes)
            facts = {"version": 1, "part": measures.part, "side": measures.side, "mirrored": bone.is_mirrored}
            frame = {"bone_from_anatomy": measures.bone_from_anatomy.tolist()}
            partial(folder / "measures.json").write_text(json.dumps({**facts, **frame, **measures.values}, indent=1))
        series = kinematics(measured)
        reliability = np.min([track.reliabilities for track in tracked.tracks], axis=0)
        leading = {"frame": frames, "time_s": self._trial.runs[0].times_s, "reliability": reliability}
        _write_table(partial(self._out / "kinematics.csv"), leading | series)
        return series


def _known_surface(track: Track, given: Mesh) -> tuple[Mesh, dict[str, Floats]]:
    """The user's own mesh, with the uncertainty of the nearest tracked vertex."""
    mesh = given.mirrored() if track.bone.is_mirrored else given
    return mesh, {"error95_mm": track.error95_mm[KDTree(track.bone.mesh.vertices_mm).query(mesh.vertices_mm)[1]]}


def _write_table(path: Path, columns: Mapping[str, np.ndarray]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        for row in zip(*columns.values(), strict=True):
            writer.writerow("" if np.isnan(value) else f"{value:.9g}" for value in row)
