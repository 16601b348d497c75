"""The tracker that `serve` runs when it is given bones."""

from collections.abc import Sequence

import numpy as np

from guidance.bone.fitting import fit
from guidance.bone.outlines import View
from guidance.bone.search import Scene
from guidance.bone.shape import Bone
from guidance.bone.tracker import BoneTracker
from guidance.formats.reading import Report, log_note
from guidance.geometry.camera import Camera
from guidance.pipeline.bones.choices import BoneChoices
from guidance.pipeline.bones.loading import Setup
from guidance.work import finish


def open_tracker(choices: BoneChoices, report: Report = log_note) -> BoneTracker:
    """Reads the files and compiles the kernels, so that the first frame is taken at full speed."""
    setup = Setup.read(choices, report)
    warm_up(setup.bones)
    return BoneTracker(setup.bones, setup.starts, [found.camera for found in setup.calibrations], setup.corrected)


def warm_up(bones: Sequence[Bone]) -> None:
    """Load or compile every kernel on the frame path, by looking for each bone in noise."""
    noise = np.random.default_rng(0).integers(0, 255, (128, 128), np.uint8)
    for bone in bones:
        centre = bone.mesh.centre_mm
        intrinsics = np.array([[600, 0, 64], [0, 600, 64], [0, 0, 1]])
        camera = Camera(intrinsics @ np.c_[np.eye(3), [0, 0, 900] - centre], *noise.shape)
        views = [View.of(noise, camera, centre)]
        finish(fit(bone, views, np.eye(4), [1.0]))
    finish(Scene.of(views, centre)).warm_up()
