"""A picture by which to check a reconstructed tree against the frames that it was made from."""

from collections.abc import Mapping

import cv2
import numpy as np

from guidance.arrays import Pixels
from guidance.coronary.reconstruction.solving import Agreement, Reconstruction
from guidance.geometry.tree import Tree
from guidance.planning.naming import sides
from guidance.planning.preparation import preview as prepared
from guidance.planning.preparation.preview import COLOURS, PANEL_PX, WHITE

ONE_VIEW = (0, 215, 255)  # blue, green, red
COLUMNS = len(prepared.VIEWS)


def preview(found: Reconstruction, frames: Mapping[str, Pixels]) -> Pixels:
    """The tree on each run's chosen frame, and below them from three sides, as (rows, columns, BGR)."""
    panels = [_panel(found.tree, agreement, frames[name], name) for name, agreement in found.agreements.items()]
    panels += [np.zeros_like(panels[0])] * (-len(panels) % COLUMNS)
    rows = [np.hstack(panels[first : first + COLUMNS]) for first in range(0, len(panels), COLUMNS)]
    return np.vstack([*rows, prepared.preview(found.tree)])


def _panel(tree: Tree, agreement: Agreement, pixels: Pixels, name: str) -> Pixels:
    rows, columns = (max(side * PANEL_PX // max(pixels.shape), 1) for side in pixels.shape)
    small = cv2.resize(pixels.astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA)
    panel = np.zeros((PANEL_PX, PANEL_PX, 3), np.uint8)
    panel[:rows, :columns] = np.interp(small, np.percentile(small, [1, 99]), [0, 220])[..., None]
    camera = agreement.camera.resized(rows, columns)
    for branch, side in zip(tree.branches, sides(tree), strict=True):
        if side == agreement.side and branch.views is not None:
            line = camera.project(branch.points_mm)
            fine = np.rint(16 * line).astype(int).tolist()
            for start, end, views in zip(fine, fine[1:], branch.views[1:], strict=False):
                cv2.line(panel, start, end, COLOURS[side] if views > 1 else ONE_VIEW, 2, cv2.LINE_AA, shift=4)
            if "." not in branch.name:
                prepared.write(panel, branch.name, (int(line[-1, 0]) + 5, int(line[-1, 1]) + 5), WHITE)
    panel[-46:] //= 3
    caption = f"{name[-40:]}, frame {agreement.view.frame}: {agreement.explained:.0%} explained"
    prepared.write(panel, caption, (10, PANEL_PX - 28), WHITE)
    prepared.write(panel, "not confirmed by a second view", (10, PANEL_PX - 10), ONE_VIEW)
    return panel
