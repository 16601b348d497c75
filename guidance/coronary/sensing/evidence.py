"""One image's lines, weighed against the lines that were there before any contrast.

Catheters, wires, leads and ribs are told from vessels by having been there all along, whatever they look like.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from guidance.arrays import Floats, Ints, Mask
from guidance.compiled import kernel
from guidance.imaging.attenuation import Attenuation
from guidance.imaging.ridges import Level, Ridges, find_ridges

DIRECTIONS = 8
CLEAR_SALIENCE = 7.0  # noise rarely reaches this
TOOL_SALIENCE = 11.0
HOLD, NEAR = 0.55, 0.25  # of a tool's height: where it has been, and a cell further
CLUTTER_WORTH = 0.25  # not nothing: a run may begin with the vessels already filled
CLUTTER_MEMORY_S = 3.0


class Clutter:
    """The mean height of lines by direction and place, over frames without contrast."""

    def __init__(self, image: Attenuation) -> None:
        self.cell_mm = 4 * image.pixel_mm
        columns, rows = (image.size_mm / self.cell_mm).astype(int) + 1
        self.heights = np.zeros((2 * DIRECTIONS, rows, columns), np.float32)  # thin lines, then wide ones
        self.shift_mm = np.zeros(2)  # how far the table has carried it since
        self.frames = 0

    def learn(self, evidence: "Evidence", step_s: float) -> None:
        cells = (self.shift_mm / self.cell_mm).round()
        if cells.any():
            move = np.c_[np.eye(2), cells]
            self.heights = np.array([cv2.warpAffine(plane, move, plane.shape[::-1]) for plane in self.heights])
            self.shift_mm = self.shift_mm - cells * self.cell_mm
        self.frames += 1
        share = max(1 / self.frames, step_s / CLUTTER_MEMORY_S)
        self.heights += np.float32(share) * (self._drawn(evidence, 0.8 * CLEAR_SALIENCE) - self.heights)
        # A tool swings with the heart and drifts with the breath, so it is remembered wherever it has been, and near.
        tools = self._drawn(evidence, TOOL_SALIENCE)
        swept = cv2.dilate(tools.reshape(-1, tools.shape[2]), np.ones((3, 3), np.uint8)).reshape(tools.shape)
        np.maximum(self.heights, np.maximum(np.float32(HOLD) * tools, np.float32(NEAR) * swept), out=self.heights)

    def _drawn(self, evidence: "Evidence", least_salience: float) -> Floats:
        ridges, drawn = evidence.ridges, np.zeros_like(self.heights)
        cells, heights = (
            (ridges.position_mm - self.shift_mm) / self.cell_mm,
            ridges.height * (ridges.salience > least_salience),
        )
        _stamp(drawn[:DIRECTIONS], cells, evidence.direction, heights * ~evidence.wide, 0.0, 1.0)
        _stamp(drawn[DIRECTIONS:], cells, evidence.direction, heights * evidence.wide, 0.0, 1.0)
        return drawn

    def forget(self) -> None:
        self.heights[:], self.frames = 0, 0

    def novelty(self, position_mm: Floats, direction: Ints, wide: Mask, height: Floats) -> Floats:
        """From 0, for a line no darker than what was there before, to 1. A wire does not hide the vessel around it."""
        if not self.frames:
            return np.ones(len(height))
        return _novelty(
            self.heights, (position_mm - self.shift_mm) / self.cell_mm, direction + DIRECTIONS * wide, height
        )


@dataclass(eq=False)
class Evidence:
    image: Attenuation
    clutter: Clutter
    levels: tuple[Level, ...]

    @property
    def cell_mm(self) -> float:
        return 2 * self.image.pixel_mm

    def naive(self) -> "Evidence":
        """As if nothing were known of the clutter."""
        return Evidence(self.image, Clutter(self.image), self.levels)

    @cached_property
    def ridges(self) -> Ridges:
        return find_ridges(self.levels)

    @cached_property
    def direction(self) -> Ints:
        return direction_of(self.ridges.normal)

    @cached_property
    def wide(self) -> Mask:
        return self.ridges.scale_mm > 1.5 * self.levels[0].sigma_px * self.levels[0].pixel_mm

    @cached_property
    def novelty(self) -> Floats:
        return self.clutter.novelty(self.ridges.position_mm, self.direction, self.wide, self.ridges.height)

    @cached_property
    def fresh_mm(self) -> Floats:
        """For each ridge centre, the length of clear, new line that it stands for; a vessel shows at two scales."""
        clear = np.clip((self.ridges.salience - CLEAR_SALIENCE) / 2, 0, 1)
        return self.ridges.spacing_mm * clear * (self.novelty > 0.8) / 2

    @cached_property
    def _worth(self) -> Floats:
        excess = np.square(self.ridges.salience - 3)
        return excess / (excess + 12) * (CLUTTER_WORTH + (1 - CLUTTER_WORTH) * self.novelty)

    @cached_property
    def lines(self) -> Floats:
        """(directions, rows, columns) in cells of `cell_mm`: from 0 to 1, how much like a vessel each place looks."""
        return self.line_map(self.cell_mm, 0.45)

    def line_map(self, cell_mm: float, falloff: float) -> Floats:
        columns, rows = (self.image.size_mm / cell_mm).astype(int) + 1
        lines = np.zeros((DIRECTIONS, rows, columns), np.float32)
        _stamp(lines, self.ridges.position_mm / cell_mm, self.direction, self._worth, falloff, 0.7)
        return lines


@kernel
def direction_of(normal: Floats) -> Ints:
    """The nearest of DIRECTIONS, for normals of either sign."""
    directions = np.empty(len(normal), np.int64)
    for i in range(len(normal)):
        x, y = normal[i, 0], abs(normal[i, 1])
        x = x if normal[i, 1] >= 0 else -x
        # The cosines of the borders between eight directions.
        eighth = (x < 0.981) + (x < 0.831) + (x < 0.556) + (x < 0.195)
        eighth += (x < -0.195) + (x < -0.556) + (x < -0.831) + (x < -0.981)
        directions[i] = eighth % DIRECTIONS if y <= 1.001 else 0
    return directions


@kernel
def _stamp(maps: Floats, cells: Floats, direction: Ints, value: Floats, falloff: float, beside: float) -> None:
    """Raise the nine cells around each point, in its direction and (scaled by `beside`) the two next to it."""
    _, rows, columns = maps.shape
    for i in range(len(value)):
        column, row = int(cells[i, 0] + 0.5), int(cells[i, 1] + 0.5)
        if value[i] < 0.04 * falloff + 1e-9 or not (1 <= column < columns - 1 and 1 <= row < rows - 1):
            continue
        own, lower, upper = maps[direction[i]], maps[direction[i] - 1], maps[(direction[i] + 1) % DIRECTIONS]
        for y in range(row - 1, row + 2):
            for x in range(column - 1, column + 2):
                level = value[i] * (1 - falloff * ((x - cells[i, 0]) ** 2 + (y - cells[i, 1]) ** 2))
                own[y, x] = max(own[y, x], np.float32(level))
                lower[y, x] = max(lower[y, x], np.float32(level * beside))
                upper[y, x] = max(upper[y, x], np.float32(level * beside))


@kernel
def _novelty(heights: Floats, cells: Floats, direction: Ints, height: Floats) -> Floats:
    novelty = np.empty(len(height))
    for i in range(len(height)):
        column = min(max(int(cells[i, 0] + 0.5), 0), heights.shape[2] - 1)
        row = min(max(int(cells[i, 1] + 0.5), 0), heights.shape[1] - 1)
        # A catheter swings with the heart, so its mean at any one place is a fraction of its height.
        novelty[i] = min(max(1.25 - 2.5 * heights[direction[i], row, column] / max(height[i], 1e-6), 0.0), 1.0)
    return novelty
