"""Layers drawn by the phantom, whose labels are complete: every twig, catheter, lead and bone."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator
from scipy.ndimage import distance_transform_edt

from guidance.arrays import Floats, Ints
from guidance.geometry.camera import Camera
from guidance.geometry.carm import Geometry
from guidance.geometry.curves import unit
from guidance.geometry.tree import Side
from guidance.vessels.channels import ARTERIES
from simulators.coronary import devices
from simulators.coronary.arteries import Arteries, grow_arteries
from simulators.coronary.chest import Chest
from simulators.coronary.heart import Heart
from simulators.coronary.kinds import USUAL_ANGLES_DEG
from simulators.coronary.patient import CONTRAST_PER_MM
from simulators.coronary.shadows import Ellipsoid, Tubes
from simulators.coronary.shapes import random_field, smoothstep
from training.layers import SIDE_PX, UNNAMED, Angiogram, Backdrop, Centrelines, angiogram, backdrop

ARTERY_OF = {"LM": "LM", "LAD": "LAD", "LCX": "LCX", "D": "diagonal", "OM": "marginal", "Ramus": "marginal", "S": None}


def tree_and_catheter(rng: Generator) -> tuple[Angiogram, Backdrop]:
    side: Side = "left" if rng.random() < 0.68 else "right"
    arteries = grow_arteries(rng, Heart.random(rng), rng.uniform(1.5, 9))
    own = arteries.on_left == (side == "left")
    # Real arteries wind more than the phantom's, and more the farther they run.
    winding = smoothstep(arteries.from_ostium_mm / 110)[:, None] * rng.uniform(0.2, 1.3)
    points_mm = arteries.points_mm + rng.uniform(1, 5) * random_field(rng, arteries.points_mm, 80)
    points_mm += winding * (random_field(rng, points_mm, 11) + 1.8 * random_field(rng, points_mm, 26))
    radius_mm = arteries.radius_mm * rng.uniform(0.75, 1.2) * (arteries.radius_mm / 1.5) ** rng.uniform(-0.1, 0.2)
    camera = _camera(rng, side, (points_mm[own].min(0) + points_mm[own].max(0)) / 2)
    filled = own.copy()
    if rng.random() < 0.15:
        filled &= arteries.downstream_mm(rng.choice(arteries.main_path(side)[20:])) < 0
    streaks = 1 + rng.uniform(0, 0.3) * random_field(rng, points_mm, 30)[:, 0]
    fading = np.exp(-arteries.from_ostium_mm / rng.uniform(140, 900))
    shadow = _cast(Tubes(points_mm, arteries.upstream, radius_mm, CONTRAST_PER_MM * filled * streaks * fading), camera)
    lumen = shadow > 0.01
    shadow = np.tanh(shadow / (limit := rng.uniform(0.35, 1.5))) * limit  # scatter and beam hardening flatten it

    ostium, further = points_mm[arteries.main_path(side)[[0, 4]]]
    into = unit(further - ostium)
    for _ in range(rng.poisson(0.8)):  # reflux into the sinus is contrast, but no artery
        sinus = Ellipsoid(rng.normal(ostium - 7 * into - [0, 0, 5], 3), np.diag(rng.uniform(2, 12, 3)), 0.012)
        cloud = np.zeros_like(shadow)
        sinus.cast(cloud, camera)
        shadow += cv2.GaussianBlur(cloud, (0, 0), rng.uniform(1, 5)) * rng.uniform(0.3, 2)

    lines, point = _centrelines(arteries, camera.project(points_mm), radius_mm / camera.pixel_mm(points_mm), filled)
    along = np.full(shadow.shape, np.nan)
    along[lines.cells_px[:, 1], lines.cells_px[:, 0]] = arteries.from_ostium_mm[point] / arteries.from_ostium_mm.max()
    along = along[tuple(distance_transform_edt(np.isnan(along), return_distances=False, return_indices=True))]
    paths = [arteries.path(branch.name) for branch in arteries.branches]
    routes_px = [camera.project(points_mm[path]) for path in paths if own[path[-1]] and len(path) > 40]

    tube = devices.Catheter(rng, side, ostium, into).tubes(ostium, rng.choice([0, 1, 1]) * rng.uniform(0.03, 0.2))
    catheter = _cast(tube, camera)
    tip_px = camera.project(ostium + devices.SEATED_MM * into)[None]
    return (
        angiogram(shadow, lumen, np.zeros_like(lumen), along, lines, routes_px),
        backdrop(catheter, catheter > 0.01, None, None, tip_px),
    )


def implants(rng: Generator) -> Backdrop:
    """Sternal wires, a pacing lead, ECG cables or surgical clips."""
    parts = [
        lambda: devices.sternal_wires(rng),
        lambda: devices.pacing_lead(devices.pacing_lead_course(rng, Heart.random(rng))),
        lambda: Tubes.joined([devices.ecg_cable(rng) for _ in range(rng.integers(1, 4))]),
        lambda: Tubes.joined([Tubes.along(rng.normal(at, 2, (2, 3)), 0.4, 1) for at in rng.normal(0, 30, (6, 3))]),
    ]
    tubes = Tubes.joined([parts[kind]() for kind in rng.choice(4, rng.integers(1, 3), p=[0.3, 0.3, 0.3, 0.1])])
    shadow = _cast(replace(tubes, radius_mm=tubes.radius_mm * rng.uniform(0.6, 1.3)), _camera(rng, "left", np.zeros(3)))
    return backdrop(shadow, None, shadow > 0.02, None, np.empty((0, 2)))


def chest(rng: Generator) -> Backdrop:
    shadow = np.zeros((SIDE_PX // 2,) * 2, np.float32)
    camera = _camera(rng, "left" if rng.random() < 0.5 else "right", np.zeros(3)).resized(*shadow.shape)
    Chest(rng, rng.uniform(0.7, 3)).cast(shadow, camera, 0)
    shadow = cv2.resize(cv2.GaussianBlur(shadow, (0, 0), rng.uniform(0.4, 1.2)), (SIDE_PX,) * 2)
    return backdrop(0.7 * (shadow - shadow.mean()), None, None, None, np.empty((0, 2)))


def _camera(rng: Generator, side: Side, middle_mm: Floats) -> Camera:
    primary, secondary = rng.normal(rng.choice(USUAL_ANGLES_DEG[side]), 10)
    pitch_mm = rng.uniform(105, 175) * 1050 / 765 / SIDE_PX
    geometry = Geometry(
        primary_deg=primary,
        secondary_deg=secondary,
        source_detector_mm=1050,
        source_isocentre_mm=765,
        pixel_mm=(pitch_mm, pitch_mm),
        table_mm=tuple(rng.normal(-middle_mm, 6)),
    )
    return geometry.camera(SIDE_PX, SIDE_PX)


def _cast(tubes: Tubes, camera: Camera) -> Floats:
    shadow = np.zeros((SIDE_PX, SIDE_PX), np.float32)
    tubes.cast(shadow, camera)
    return shadow


def _centrelines(arteries: Arteries, points_px: Floats, radius_px: Floats, shown: Floats) -> tuple[Centrelines, Ints]:
    """And for each of their points, the phantom's point that it comes from."""
    names = np.full(len(points_px), UNNAMED)
    names[: arteries.ct_count] = np.concatenate(
        [
            np.full(len(branch.points_mm), ARTERIES.index(ARTERY_OF.get(branch.name.rstrip("0123456789"), "RCA")))
            for branch in arteries.branches
        ]
    )
    point = np.repeat(np.flatnonzero(shown), 10)
    step_px = points_px[point] - points_px[arteries.upstream[point]]
    cells_px = (points_px[point] - step_px * (np.arange(len(point)) % 10 / 10)[:, None]).round().astype(int)
    inside = ((cells_px >= 0) & (cells_px < SIDE_PX)).all(1)
    point, flow = point[inside], step_px[inside] / (np.linalg.norm(step_px[inside], axis=1, keepdims=True) + 1e-9)
    return Centrelines(cells_px[inside], radius_px[point], names[point], flow), point
