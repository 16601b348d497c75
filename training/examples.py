"""One training example: layers placed at random, filled or washed out, and seen by some vendor's detector."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from guidance.arrays import Floats, Ints, Pixels
from guidance.geometry.curves import arc_length
from guidance.imaging.attenuation import attenuation
from guidance.vessels.channels import SIDE_PX, standardised
from simulators.coronary.shapes import smoothstep
from training import layers
from training.layers import LEVELS, RADIUS_LEVELS, UNNAMED, Angiogram, Backdrop

SHAPE = (SIDE_PX, SIDE_PX)
ROWS, COLUMNS = np.indices(SHAPE, np.float32)
POINTS = 384  # of centreline in each example, at which names, flow and radius are taught
TIP_SIGMA_PX = 3.0
EMPTY, FILLED = 0.1, 0.28  # between these shares of a full injection, an artery is neither marked nor unmarked
FAINTEST, UNSURE_WEIGHT = 0.025, 0.3  # in attenuation; and of lines that may or may not be twigs
PHANTOM_NAMES = 0.3  # the weight of the phantom's names, beside an expert's


@dataclass(frozen=True, eq=False)
class Library:
    real: list[tuple[Angiogram, Backdrop]]  # each tree with its own chest
    phantoms: list[tuple[Angiogram, Backdrop]]  # each tree with its own catheter
    chests: list[Backdrop]
    implants: list[Backdrop]


class Example(NamedTuple):
    image: Pixels  # as channels.standardised gives
    maps: Floats  # (16, rows / 2, columns / 2), folded like the network's
    weights: Floats  # (8, rows / 2, columns / 2): for the arteries' maps, then for the devices'
    tip: Floats  # (2, rows / 2, columns / 2): target and weight
    cells: Ints  # (POINTS,), flat indices at half size
    points: Floats  # (POINTS, 7): name, flow (2), log radius, and the weights of those three


def example(rng: Generator, library: Library, polishing: bool = False) -> Example:
    """`polishing` is for a network that finds vessels well, and has yet to learn what only looks like one.

    Real ribs and spines are then laid across the tree, lines that may be twigs count a little as background, and what
    is too faint to see is not taught. Some examples are also hard: weak contrast, partly out of view, more metal.
    """

    def any_of(choices: list) -> object:
        return choices[rng.integers(len(choices))]

    kind = rng.choice(["own", "moved", "phantom"], p=[0.48, 0.22, 0.3] if polishing else [0.58, 0.1, 0.32])
    placing, hard = _placing(rng), polishing and rng.random() < 0.27
    if hard:
        placing[:, 2] += rng.normal(0, 28, 2)
    tree, companion = any_of(library.phantoms if kind == "phantom" else library.real)
    scene = _Scene()
    if kind == "own":
        scene.add(companion, placing, 1, chest=True)
    else:
        chest = any_of(library.chests) if rng.random() < 0.15 else any_of(library.real)[1]
        scene.add(chest, _placing(rng, freely=True), rng.uniform(0.8, 1.5), chest=True)
    if kind == "phantom" and rng.random() < 0.9:
        scene.add(companion, placing, rng.uniform(0.4, 1.4))
    if rng.random() < 0.2:
        scene.add(any_of(library.chests), _placing(rng, freely=True), rng.uniform(0.2, 0.7), chest=True)
    if polishing and rng.random() < 0.45:
        aside = _placing(rng, freely=True)
        aside[:, 2] += rng.uniform(-70, 70, 2)
        scene.add_bones(any_of(library.real)[1], aside, rng.uniform(0.6, 1.6))
    if rng.random() < (0.55 if hard else 0.2):
        scene.add(any_of(library.implants), _placing(rng, freely=True), rng.uniform(0.3, 1.2))

    smooth, sharp = _placed(tree.smooth_labels, placing), _placed(tree.sharp_labels, placing, cv2.INTER_NEAREST)
    filling = _filling(rng, smooth[..., 2])
    gain = rng.uniform(0.4, 1.5) if kind == "phantom" else rng.choice([1, rng.uniform(0.45, 1.3)])
    gain *= rng.uniform(0.3, 0.8) if hard else 1
    shadow = _placed(tree.shadow, placing) * (filling * np.float32(gain / LEVELS))
    if rng.random() < 0.15:  # lag leaves the last frame's ghost
        shadow += np.float32(rng.uniform(0.05, 0.25)) * np.roll(shadow, rng.integers(-5, 6, 2), (0, 1))
    scene.shadow += shadow
    if tree.routes_px and rng.random() < (0.15 if filling.any() else 0.55):
        scene.add_wire(rng, any_of(tree.routes_px) @ placing[:, :2].T + placing[:, 2])

    lit = _collimation(rng)
    shown = (filling > FILLED) * (lit > 0.3) / np.float32(255)
    lumen, centre = smooth[..., 0] * shown, smooth[..., 1] * shown
    unsure = ((sharp[..., 3] > 0) | ((smooth[..., 0] | smooth[..., 1] > 10) & (shown == 0))) & (filling > EMPTY)
    heeded = (~unsure | (lit < 0.1)).astype(np.float32)
    if polishing:
        faint = (cv2.dilate(cv2.blur(shadow, (2, 2)), np.ones((3, 3))) < FAINTEST) & (lumen + centre > 0.05)
        unsure |= faint
        heeded = np.where(faint, 0, np.maximum(heeded, UNSURE_WEIGHT * (sharp[..., 3] > 0) * (shown > 0)))
    catheter, wire, devices_unsure = (scene.labels[..., k] * (lit > 0.3) / np.float32(255) for k in range(3))
    return Example(
        standardised(attenuation(_exposed(rng, scene.shadow, lit))),
        _folded([lumen, centre, catheter, wire]),
        _folded([heeded, (devices_unsure < 0.3) | (catheter + wire > 0.5)]),
        scene.tip(),
        *_points(rng, centre * ~unsure, smooth, sharp, placing, PHANTOM_NAMES if kind == "phantom" else 1),
    )


class _Scene:
    """All but the arteries."""

    def __init__(self) -> None:
        self.shadow, self.labels = np.zeros(SHAPE, np.float32), np.zeros((*SHAPE, 4), np.uint8)
        self._tips_px: list[Floats] = []
        self._tips_known = True

    def add(self, layer: Backdrop, placing: Floats, gain: float, chest: bool = False) -> None:
        border = cv2.BORDER_REPLICATE if chest else cv2.BORDER_CONSTANT
        self.shadow += _placed(layer.shadow, placing, border=border) * np.float32(gain / LEVELS)
        self.labels = np.maximum(self.labels, _placed(layer.labels, placing, border=border))
        if layer.tips_px is None:
            self._tips_known = False
        else:
            self._tips_px += list(layer.tips_px @ placing[:, :2].T + placing[:, 2])

    def add_bones(self, layer: Backdrop, placing: Floats, gain: float) -> None:
        """The fine detail of a real chest, without the strong edges of its shutters."""
        shadow = _placed(layer.shadow, placing, border=cv2.BORDER_REPLICATE) * np.float32(1 / LEVELS)
        detail = cv2.blur(shadow, (2, 2)) - cv2.blur(shadow, (21, 21))
        self.shadow += np.float32(gain) * detail / (1 + np.square(cv2.blur(np.abs(detail), (15, 15)) / 0.07))
        labels = _placed(layer.labels, placing)
        self.labels[..., 2] |= labels[..., 0] | labels[..., 1] | labels[..., 2]

    def add_wire(self, rng: Generator, route_px: Floats) -> None:
        """A guide wire with its dense tip, or a microcatheter; either may leave the vessel."""
        along_px = arc_length(route_px)
        line_px = route_px[along_px <= rng.uniform(0.25, 1) * along_px[-1]]
        along_px = along_px[: len(line_px)]
        line_px = line_px + (rng.random() < 0.3) * smoothstep(along_px / 60 - 0.5)[:, None] * rng.normal(0, 8, 2)
        if rng.random() < 0.55:
            tip_px, width_px = line_px[along_px > along_px[-1] - rng.uniform(25, 70)], rng.uniform(0.5, 0.9)
            strokes = [(line_px, width_px, rng.uniform(0.05, 0.3)), (tip_px, width_px, rng.uniform(0.3, 0.9))]
        else:
            strokes = [(line_px, rng.uniform(1.1, 2.6), rng.uniform(0.12, 0.55))]
        markers = rng.integers(len(line_px), size=rng.choice([0, 0, 1, 2]))
        strokes += [(line_px[[at, at]], 2.2, rng.uniform(0.3, 0.7)) for at in markers]
        for points_px, width_px, depth in strokes:
            fine, thickness = np.zeros((2 * SIDE_PX,) * 2, np.uint8), max(round(2 * width_px - 1), 1)
            cv2.polylines(fine, [np.int32(32 * points_px + 8)], False, 255, thickness, cv2.LINE_AA, 4)
            cover = cv2.resize(fine, SHAPE, interpolation=cv2.INTER_AREA)
            self.shadow += cv2.GaussianBlur(cover * np.float32(depth / 255), (3, 3), 0.5)
            self.labels[..., 1] = np.maximum(self.labels[..., 1], cv2.add(cover, cover))

    def tip(self) -> Floats:
        heat = np.zeros((2, SIDE_PX // 2, SIDE_PX // 2), np.float32)
        for column, row in self._tips_px:
            across, down = (np.exp(-0.5 * ((COLUMNS[0, ::2] + 0.5 - at) / TIP_SIGMA_PX) ** 2) for at in (column, row))
            heat[0] = np.maximum(heat[0], np.outer(down, across))
        heat[1] = self._tips_known or heat[0] > 0.01
        return heat


def _placing(rng: Generator, freely: bool = False) -> Floats:
    """(2, 3), from a layer's pixels to the example's. Trees stay upright, since their names depend on it."""
    zoom = np.exp(rng.normal(0.2 if freely else 0.02, 0.16)).clip(0.65, 1.6) * SIDE_PX / layers.SIDE_PX
    angle = rng.normal(0, 0.5 if freely else 0.17) if rng.random() < 0.95 else rng.uniform(-np.pi, np.pi)
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) + rng.normal(0, 0.045, (2, 2))
    linear *= zoom * np.array([rng.choice([-1, 1]) if freely or rng.random() < 0.04 else 1, 1])
    return np.c_[linear, rng.normal(SIDE_PX / 2, 16, 2) - linear @ np.full(2, layers.SIDE_PX / 2)]


def _placed(
    layer: Pixels, placing: Floats, interpolation: int = cv2.INTER_LINEAR, border: int = cv2.BORDER_CONSTANT
) -> Pixels:
    return cv2.warpAffine(layer, placing, SHAPE, flags=interpolation, borderMode=border)


def _filling(rng: Generator, along: Pixels) -> Floats:
    """How full each pixel's vessel is: wholly, not at all, as the contrast arrives, or as it leaves."""
    stage = rng.choice(["full", "empty", "arriving", "leaving"], p=[0.62, 0.18, 0.11, 0.09])
    passed = smoothstep((np.linspace(0, 1, 256) - rng.uniform(0.02, 0.6)) / rng.uniform(0.03, 0.3))
    table = {"full": 1 + 0 * passed, "empty": 0 * passed, "arriving": 1 - passed, "leaving": 0.8 * passed}[stage]
    return cv2.LUT(np.ascontiguousarray(along), table.astype(np.float32))


def _collimation(rng: Generator) -> Floats:
    """The share of the beam that reaches each pixel."""
    if rng.random() < 0.65:
        return np.ones(SHAPE, np.float32)
    left, right, top, bottom = (rng.uniform(0, 45, 4) * (rng.random(4) < 0.7) - 6).tolist()
    clearance = np.minimum(np.minimum(COLUMNS - left, SIDE_PX - right - COLUMNS), ROWS - top)
    clearance = np.minimum(clearance, SIDE_PX - bottom - ROWS)
    if rng.random() < 0.25:
        clearance = np.minimum(clearance, rng.uniform(120, 160) - np.hypot(COLUMNS - 128, ROWS - 128))
    return np.maximum(smoothstep(clearance / rng.uniform(0.5, 6)), float(rng.choice([0, 0.05, 0.2])))


def _exposed(rng: Generator, shadow: Floats, lit: Floats) -> Pixels:
    """Blur, quantum noise, the vendor's filters and grey curve, and burnt-in text."""

    def blurred(image: Floats, low: float, high: float) -> Floats:
        return cv2.GaussianBlur(image, (0, 0), rng.uniform(low, high))

    if rng.random() < 0.35:
        shadow = blurred(shadow, 0.3, 1.1)
    light = cv2.exp(-shadow) * lit
    if rng.random() < 0.7:
        noise = rng.standard_normal(SHAPE, np.float32) * float(np.exp(rng.uniform(np.log(0.004), np.log(0.05))))
        light += cv2.sqrt(light) * (1.6 * blurred(noise, 0.4, 0.9) if rng.random() < 0.5 else noise)
    if rng.random() < 0.15:
        light = cv2.medianBlur(light, 3) if rng.random() < 0.5 else cv2.bilateralFilter(light, 5, 0.06, 2)
    if rng.random() < 0.4:
        light += rng.uniform(0.2, 1.5) * (light - blurred(light, 0.8, 4))
    if rng.random() < 0.25:
        light -= rng.uniform(0.3, 0.9) * (cv2.blur(light, (int(rng.integers(15, 60)),) * 2) - 1) * lit
    grey = cv2.pow(np.maximum(light, 0), float(np.exp(rng.normal(0, 0.35)))) * rng.uniform(70, 165)
    grey += rng.uniform(0, 60) * (rng.random() < 0.3)
    picture = grey.clip(0, 255).astype(np.uint8)
    for _ in range(rng.integers(1, 5) * (rng.random() < 0.15)):
        text = "".join(map(chr, rng.integers(40, 91, rng.integers(2, 14))))
        at, ink = rng.integers(0, SIDE_PX, 2).tolist(), int(rng.choice([0, 255, 255]))
        cv2.putText(picture, text, at, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.2, 0.55), ink, 1, cv2.LINE_AA)
    return picture


def _folded(maps: list[Floats]) -> Floats:
    blocks = [plane[row::2, column::2] for plane in maps for row in range(2) for column in range(2)]
    return np.stack(blocks, dtype=np.float32)


def _points(
    rng: Generator, centre: Floats, smooth: Pixels, sharp: Pixels, placing: Floats, name_weight: float
) -> tuple[Ints, Floats]:
    found = np.flatnonzero(centre > 0.55)
    if not len(found):
        return np.zeros(POINTS, int), np.zeros((POINTS, 7), np.float32)
    rows, columns = np.divmod(rng.choice(found, POINTS), SIDE_PX)
    name, flow = sharp[rows, columns, 0], (sharp[rows, columns, 1:3] - 128.0) @ placing[:, :2].T
    size = np.linalg.norm(flow, axis=1)
    radius_px = smooth[rows, columns, 3] / RADIUS_LEVELS * np.sqrt(abs(np.linalg.det(placing[:, :2])))
    weights = np.c_[name_weight * (name != UNNAMED), size > 10, np.ones(POINTS)] * min(len(found) / POINTS, 1)
    points = np.c_[name * (name != UNNAMED), flow / (size[:, None] + 1e-9), np.log(radius_px.clip(0.3)), weights]
    return rows // 2 * (SIDE_PX // 2) + columns // 2, points.astype(np.float32)
