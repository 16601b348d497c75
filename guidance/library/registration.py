"""The tracker's records as arrays for the caller's own points."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from guidance.arrays import Floats, Mask, Pixels
from guidance.display.drawing import fuse
from guidance.errors import Refusal
from guidance.formats.output import png
from guidance.geometry.camera import Camera
from guidance.geometry.pose import best_fit
from guidance.library.arguments import grey_levels
from guidance.library.tree import Ties, Tree
from guidance.records import Anatomy, Overlay, Record


@dataclass(frozen=True, eq=False, repr=False)
class Registration:
    """What `register` found in T frames, for the N points of the tree's ``lines_mm`` in order.

    A point is NaN where its tree was not found, as the right tree is when the left is injected. The attributes marked
    * have a first axis of views when ``geometry`` was a list. In a notebook, the result shows its best frame.

    Attributes
    ----------
    points_px : (T, N, 2) ndarray *
        Column and row. (0, 0) is the centre of the first pixel.
    points_mm : (T, N, 3) ndarray
        LPS about the isocentre, or in the world of the first 3x4 matrix. They project onto the first view's pixels.
    isocentre_from_ct : (T, 4, 4) ndarray
        The rigid motion that best takes the tree as given to ``points_mm``.
    reliability : (T,) ndarray
        The probability that the vessels that contrast can reach are within 2 mm RMS in the image; 0 if none is drawn.
    error95_mm : (T, N) ndarray *
        Half the width of a corridor in the image that holds the real centreline 95 times in 100.
    depth95_mm : (T, N) ndarray
        The same along the first view's beam. With one view it is centimetres, and the pose's depth is no better.
    seen : (T, N) ndarray of bool
        Whether contrast has shown the point by then.
    cardiac_phase : (T,) ndarray
        From 0 at the R wave up to 1; NaN while unknown.
    tree : Tree
    anatomy, overlays : dict, list of dict
        The records of ``guidance track --moving-tree``. Each overlay has a ``state``, and a ``reason`` for any doubt.
    """

    points_px: Floats
    points_mm: Floats
    isocentre_from_ct: Floats
    reliability: Floats
    error95_mm: Floats
    depth95_mm: Floats
    seen: Mask
    cardiac_phase: Floats
    tree: Tree
    anatomy: Anatomy
    overlays: list[Overlay]
    _frames: Sequence[Pixels]  # the caller's own, by view

    def lines(self, values: Floats) -> list[Floats]:
        """Split one frame's (N, ...) values, such as ``points_px[t]``, into the tree's lines."""
        ends = np.cumsum([len(line) for line in self.tree.lines_mm])
        if np.shape(values)[:1] != (ends[-1],):
            raise Refusal(f"values: it must be of one frame and one view, ({ends[-1]}, ...), not {np.shape(values)}")
        return np.split(values, ends[:-1])

    def picture(self, frame: int | None = None) -> Pixels:
        """Draw the overlay on a frame, by default the best, as (rows, columns, 3) uint8 RGB. Views lie side by side."""
        if frame is None:
            tracking = np.array([overlay["state"] == "tracking" for overlay in self.overlays])
            frame = int(np.argmax(self.reliability * (1 + tracking * self.seen.sum(axis=1))))
        if not (isinstance(frame, int | np.integer) and -len(self.overlays) <= frame < len(self.overlays)):
            raise Refusal(f"frame: it must be from 0 to {len(self.overlays) - 1}, not {frame!r}")
        rows, pictures = max(512, *(stack.shape[1] for stack in self._frames)), []
        for view, stack in enumerate(self._frames):
            pixels = grey_levels(stack[frame][None])(stack[frame])
            pictures.append(fuse(pixels, self.overlays[frame], self.anatomy, view, scale=rows / len(pixels)))
        return np.hstack(pictures)

    def _repr_png_(self) -> bytes:
        return png(self.picture()[..., ::-1])

    def __repr__(self) -> str:
        frames, count, _ = self.points_mm.shape
        found, reliable = np.count_nonzero(self.reliability), np.count_nonzero(self.reliability >= 0.9)
        why = "" if found else f" ({self.overlays[-1].get('reason')})"
        return f"<Registration of {count} points: found in {found} of {frames} frames{why}, reliable in {reliable}>"


def gathered(
    records: Iterable[Record],
    tree: Tree,
    frames: Sequence[Pixels],
    cameras: Sequence[Camera],
    tracked: Camera,
    views: bool,
) -> Registration:
    """`tracked` is the first view's camera as the tracker had it, and `views` is whether to keep an axis for them."""
    anatomy, *rest = records
    assert anatomy["type"] == "anatomy"
    overlays = [overlay for overlay in rest if overlay["type"] == "overlay"]
    lines_mm = [branch["points_mm"] for branch in anatomy["branches"]]
    ct_mm, starts = np.vstack(lines_mm), np.cumsum([0, *map(len, lines_mm)])
    ties = Ties(np.vstack(tree.lines_mm), lines_mm)

    def table(branches: Sequence[Any], *keys: str) -> Floats:
        """A row for each of the anatomy's points."""
        parts = [np.column_stack([branch[key] for key in keys]) for branch in branches]
        rows = np.full((len(ct_mm), parts[0].shape[1]), np.nan)
        for branch, part in zip(branches, parts, strict=True):
            rows[starts[branch["branch"]] :][: len(part)] = part
        return rows

    shape = len(overlays), len(ties.offset_mm)
    points_px, error95_mm = np.full((len(cameras), *shape, 2), np.nan), np.full((len(cameras), *shape), np.nan)
    points_mm, depth95_mm, seen = np.full((*shape, 3), np.nan), np.full(shape, np.nan), np.zeros(shape, bool)
    poses = np.full((shape[0], 4, 4), np.nan)
    for at, overlay in enumerate(overlays):
        if not overlay["views"]:
            continue
        drawn = [table(view["branches"], "points_px", "error95_mm", "seen") for view in overlay["views"]]
        in_space = table(overlay["tree"], "points_mm", "depth95_mm")
        moved_mm = cameras[0].unproject(drawn[0][:, :2], tracked.depth_mm(in_space[:, :3]))
        found = np.isfinite(moved_mm[:, 0])
        poses[at] = best_fit(ct_mm[found], moved_mm[found])
        tied_mm = ties.carry(moved_mm)
        points_mm[at], depth95_mm[at] = tied_mm + ties.offset_mm @ poses[at, :3, :3].T, ties.carry(in_space)[:, 3]
        for view, (camera, own) in enumerate(zip(cameras, map(ties.carry, drawn), strict=True)):
            points_px[view, at] = own[:, :2] + camera.project(points_mm[at]) - camera.project(tied_mm)
            error95_mm[view, at], seen[at] = own[:, 2], seen[at] | (own[:, 3] > 0.5)
    return Registration(
        points_px=points_px if views else points_px[0],
        points_mm=points_mm,
        isocentre_from_ct=poses,
        reliability=np.array([overlay["reliability"] for overlay in overlays]),
        error95_mm=error95_mm if views else error95_mm[0],
        depth95_mm=depth95_mm,
        seen=seen,
        cardiac_phase=np.array([overlay["cardiac_phase"] for overlay in overlays], float),
        tree=tree,
        anatomy=anatomy,
        overlays=overlays,
        _frames=frames,
    )
