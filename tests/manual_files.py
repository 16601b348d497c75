"""Small simulated files under the names that the manual's commands use. Each is made when it is first named."""

import json
import re
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import tifffile

from guidance.formats.centrelines import write_centrelines
from guidance.formats.meshes import write_mesh
from guidance.geometry.tree import Tree
from simulators.bone.anatomy import distal_femur
from simulators.coronary import scenario
from simulators.coronary.files import write_study
from simulators.ct import Scanner, contrast_ct, label_mask
from tests.bone.support import KNEE, images, mayacam, rough
from tests.formats.making import coronaries, volume_file

KNEE_FRAMES = range(7, 10)
CLICKED = {branch.name.lower(): replace(branch, parent=-1) for branch in coronaries().branches}


def supply(code):
    """Makes, in the working folder, each input that this code names and that no earlier command has written."""
    for word in re.findall(r"[\w.-]+", code):
        for pattern, make in MAKERS.items():
            if re.fullmatch(pattern, word) and not Path(word).exists():
                make(Path(word))


@cache
def _case():
    return scenario(2, side="left", size_px=256, seconds=1.6)


@cache
def _cine():
    with tempfile.TemporaryDirectory() as folder:
        return write_study(_case(), Path(folder))[1][0].read_bytes()


@cache
def diagnostic_study():
    """Three injections of the left tree, with the table moved between them and no R waves marked."""
    case = scenario(3, side="left", size_px=256, seconds=2.6)
    first, runs = case.runs[0], []
    for number, (primary, secondary) in enumerate([(-30, -25), (-10, 35), (45, -28)]):
        view = first.views[0].model_copy(update={"primary_deg": primary, "secondary_deg": secondary})
        runs.append(replace(first, start_s=10.0 * number, views=(view,), off_centre_mm=(6 - 6 * number, 0, 4 * number)))
    return replace(case, runs=tuple(runs), angle_error_deg=1.5)


@cache
def _diagnostic_cines():
    with tempfile.TemporaryDirectory() as folder:
        return [path.read_bytes() for path in write_study(diagnostic_study(), Path(folder))[1]]


def _archive(folder):
    (folder / "study").mkdir(parents=True)
    (folder / "study/run.dcm").write_bytes(_cine())
    write_centrelines(_case().ct, folder / "study/coronaries.vtp")


def _paths_in_ras_cm(path):
    turned = (
        replace(b, points_mm=b.points_mm * [-0.1, -0.1, 0.1], radius_mm=b.radius_mm / 10) for b in CLICKED.values()
    )
    write_centrelines(Tree(tuple(turned)), path)


def _ct(folder):
    volume_file(folder, contrast_ct(Tree((CLICKED["lad"], CLICKED["rca"])), Scanner(spacing_mm=(0.7, 0.7, 0.9))))


def _clicks(path):
    ends_mm = CLICKED[path.name.partition(".")[0]].points_mm[[0, -1]]
    path.write_text(json.dumps({"markups": [{"controlPoints": [{"position": at} for at in ends_mm.tolist()]}]}))


def _femurs(folder):
    for seed in (1, 2):
        write_mesh(folder / f"{seed}.ply", distal_femur(seed))


def _view(path):
    return int(path.stem in ("b", "cam2"))


def _pictures(folder):
    folder.mkdir()
    for frame in KNEE_FRAMES:
        cv2.imwrite(f"{folder}/{frame}.png", images(frame)[_view(folder)])


def _camera(path):
    camera = KNEE.cameras[_view(path)]
    path.write_text(json.dumps({"size": [camera.columns, camera.rows], "projection": camera.projection.tolist()}))


def _stack(path):
    tifffile.imwrite(path, np.array([images(frame)[_view(path)] for frame in KNEE_FRAMES]), photometric="minisblack")


def _start_in_cm(path):
    pose = rough(KNEE.poses(KNEE_FRAMES[0])[path.stem])
    pose[:3, 3] /= 10
    np.savetxt(path, pose)


MAKERS = {
    r"frame\.png": lambda path: cv2.imwrite(str(path), list(_case().frames())[-1].pixels),
    r"run(-\d)?\.dcm": lambda path: path.write_bytes(_cine()),
    r"view-[123]\.dcm": lambda path: path.write_bytes(_diagnostic_cines()[int(path.stem[-1]) - 1]),
    r"(ct|coronaries)\.vtp": lambda path: write_centrelines(_case().ct, path),
    r"mask\.nii\.gz": lambda path: volume_file(path, label_mask(_case().ct, (0.7, 0.7, 0.7))),
    r"paths\.vtp": _paths_in_ras_cm,
    r"ct-folder": _ct,
    r"(lad|rca)\.mrk\.json": _clicks,
    r"archive": _archive,
    r"femurs": _femurs,
    r"[ab]": _pictures,
    r"[ab]\.json": _camera,
    r"cam[12]\.tif": _stack,
    r"cam[12]\.txt": lambda path: path.write_text(mayacam(KNEE.cameras[_view(path)], unit_mm=10)),
    r"(femur|tibia)\.stl": lambda path: write_mesh(path, KNEE.meshes[path.stem]),
    r"(femur|tibia)\.txt": _start_in_cm,
}
