"""Gets compilation out of the way before the first real frame, by tracking a small drawn injection."""

from collections.abc import Iterator

import cv2
import numpy as np

from guidance.coronary.coasting.catheter import nearest_best
from guidance.coronary.fitting.filling import filled_chance
from guidance.coronary.fitting.rerouting import subtree
from guidance.coronary.intervention import devices, wires
from guidance.geometry.carm import Geometry
from guidance.geometry.tree import Branch, Tree
from guidance.imaging.correlation import correlations, summit
from guidance.messages import Frame, LoadPatient, Signal
from guidance.pipeline.session import Session
from guidance.vessels.features import find_features

SIDE_PX = 192
GEOMETRY = Geometry(
    primary_deg=0, secondary_deg=0, source_detector_mm=1000, source_isocentre_mm=750, pixel_mm=(0.62, 0.62)
)


def warm_up() -> None:
    """Load or compile every kernel on the coronary frame path, with a CT and without."""
    tree = _tree()
    frames = list(_frames(tree))
    for patient in (tree, None):
        session = Session()
        session.handle(LoadPatient(patient))
        session.handle(Signal("ecg", np.arange(-100, 0) / 500, np.zeros(100)))
        for frame in frames:
            session.handle(frame)
    # The drawn run has no catheter or wire, and its vessels are given, since the network would not take them for any.
    image = find_features(frames[0].pixels).attenuation.copy()
    scores = correlations(image[:9, :9].copy(), image[:5, :5].copy())
    summit(scores, *nearest_best(scores, np.zeros(2), 1.0, np.eye(2)))
    subtree(np.array([-1]), 0, 0)
    devices.warm_up()
    wires.warm_up()
    filled_chance(np.zeros(1), np.array([-1]), np.full(1, 0.5))


def _tree() -> Tree:
    along = np.linspace(0, 1, 60)[:, None]
    trunk = [-25, 0, 30] + along * [45, 0, -60] + np.sin(6 * along) * [5, 8, 0]
    ends = ([-12, 0, -45], [42, 9, 0])
    twigs = [
        trunk[start] + along * end + np.sin(9 * along) * [2, 0, 2] for start, end in zip((15, 8), ends, strict=True)
    ]
    return Tree(tuple(Branch("LAD", line, -1 if line is trunk else 0, np.full(60, 1.2)) for line in (trunk, *twigs)))


def _frames(tree: Tree) -> Iterator[Frame]:
    rng, camera = np.random.default_rng(0), GEOMETRY.camera(SIDE_PX, SIDE_PX)
    lines = [camera.project(branch.points_mm).astype(np.int32) for branch in tree.branches]
    chest = 150 + 60 * cv2.GaussianBlur(rng.normal(size=(SIDE_PX, SIDE_PX)), (0, 0), 6)
    for index in range(12):
        vessels = cv2.polylines(np.zeros_like(chest), lines, False, (40.0 * (2 <= index < 10),), 4)
        pixels = chest - cv2.GaussianBlur(vessels, (0, 0), 1) + rng.normal(0, 2, chest.shape)
        yield Frame(
            index, index / 7.5, pixels.astype(np.uint8), GEOMETRY, r_wave=index == 4, vessel_probability=vessels / 40
        )
