"""A picture by which to check a prepared tree against what it was made from."""

import cv2
import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.geometry.tree import Tree
from guidance.geometry.volume import Volume
from guidance.planning.grafts import targets
from guidance.planning.naming import sides

PANEL_PX = 640
VIEWS = {  # the directions across and down each panel, and the letters at its left, right, top and bottom
    "from the front": ([[1, 0, 0], [0, 0, -1]], "RLHF"),
    "from the left": ([[0, 1, 0], [0, 0, -1]], "APHF"),
    "from the feet": ([[1, 0, 0], [0, 1, 0]], "RLAP"),
}
COLOURS = {  # blue, green, red
    "left": (233, 180, 86),
    "right": (115, 198, 0),
    "graft": (80, 220, 240),
    "inferred": (0, 130, 255),
    "calcium": (200, 120, 255),
}
WHITE = (255, 255, 255)


def preview(tree: Tree, source: Volume | None = None) -> Pixels:
    """Three views, as (rows, columns, BGR), over a mask's shadow or the brightest of the CT near the tree."""
    cloud, brightness = (np.empty((0, 3)), np.empty(0)) if source is None else _backdrop(tree, source)
    everything = np.r_[tree.points_mm, cloud]
    middle = (everything.min(axis=0) + everything.max(axis=0)) / 2
    scale = 0.82 * PANEL_PX / max(np.ptp(everything, axis=0).max(), 20)
    panels = []
    for title, (axes, letters) in VIEWS.items():
        px_from_mm = scale * np.array(axes).T
        at = np.rint((cloud - middle) @ px_from_mm + PANEL_PX / 2).astype(int)
        shade = np.zeros((PANEL_PX, PANEL_PX), np.uint8)
        np.maximum.at(shade, (at[:, 1], at[:, 0]), brightness.astype(np.uint8))
        dot = int(scale * (0.5 if source is None else max(source.spacing_mm.max(), 0.5))) + 1
        panel = cv2.cvtColor(cv2.dilate(shade, np.ones((dot | 1, dot | 1), np.uint8)), cv2.COLOR_GRAY2BGR)
        _draw(panel, tree, [(branch.points_mm - middle) @ px_from_mm + PANEL_PX / 2 for branch in tree.branches])
        half, far = PANEL_PX // 2, PANEL_PX - 20
        for text, place in zip(
            (title, *letters), [(10, 20), (10, half), (far, half), (half, 20), (half, far + 10)], strict=True
        ):
            write(panel, text, place, (170, 170, 170))
        panels.append(panel)
    for row, (text, colour) in enumerate([*COLOURS.items(), ("o ostium", WHITE)][::-1]):
        write(panels[0], text, (10, PANEL_PX - 10 - 18 * row), colour)
    return np.hstack(panels)


def _backdrop(tree: Tree, source: Volume) -> tuple[Floats, Floats]:
    if source.values.dtype == bool:
        cloud = source.points_mm(source.filled())
        return cloud, np.full(len(cloud), 80)
    cube = np.argwhere(np.ones((21, 21, 21))) / 2 - 5
    cloud = (tree.resampled(2.0).points_mm[:, None] + cube[np.linalg.norm(cube, axis=1) <= 5]).reshape(-1, 3)
    values = source.sample(cloud)
    return cloud, np.interp(values, [np.median(values), 1.6 * np.median(source.sample(tree.points_mm))], [20, 200])


def _draw(panel: Pixels, tree: Tree, lines_px: list[Floats]) -> None:
    grafts = targets(tree)
    for index, (branch, side, line) in enumerate(zip(tree.branches, sides(tree), lines_px, strict=True)):
        kinds = np.full(len(line), "graft" if index in grafts else side or "left", object)
        kinds[np.zeros(len(line), bool) if branch.calcium is None else branch.calcium > 0.1] = "calcium"
        kinds[np.zeros(len(line), bool) if branch.inferred is None else branch.inferred] = "inferred"
        fine = np.rint(line * 16).astype(int).tolist()
        for start, end, kind in zip(fine, fine[1:], kinds, strict=False):
            cv2.line(panel, start, end, COLOURS[kind], 1 if kind in ("left", "right") else 2, cv2.LINE_AA, shift=4)
        if branch.parent < 0:
            cv2.circle(panel, fine[0], 7 * 16, WHITE, 1, cv2.LINE_AA, shift=4)
        if "." not in branch.name:
            x, y = line[len(line) // 2 if index in grafts or branch.name in ("LM", "RCA") else -1]
            write(panel, branch.name[:20], (int(x) + 5, int(y) + 5), WHITE)


def write(panel: Pixels, text: str, place: tuple[int, int], colour: tuple[int, int, int]) -> None:
    cv2.putText(panel, text, place, cv2.FONT_HERSHEY_SIMPLEX, 0.45, colour, 1, cv2.LINE_AA)
