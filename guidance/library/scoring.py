"""How far overlays are from a user's own traces or masks."""

import json
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from skimage.morphology import skeletonize

from guidance.arrays import Floats, Mask
from guidance.errors import Refusal
from guidance.formats.reading import refusing
from guidance.geometry.curves import even_positions, lengths, sample
from guidance.library.arguments import dimensions, listed, naming, numbers, points
from guidance.library.registration import Registration

STEP_PX = 0.25
MOST_LABELS = 32
LEAST_BESIDE = 0.4  # a line that lies mostly past another's ends is not longer, but misplaced
NOT_DRAWN = (np.inf, np.nan, 0.0, np.nan)
COLUMNS = ("frame", "reliability", "error_mm", "covered", "recall", "precision")

Traces = list[tuple[str | None, Floats]]


def score(
    result: Any, reference: Mapping[int, Any], *, tolerance_mm: float = 1.0, view: int = 0, run: int = 0
) -> dict[str, Floats]:
    """Compare overlays with your own traces or masks, in the image plane, in millimetres at the isocentre.

    Parameters
    ----------
    result : Registration, records or path
        From `register`, from `track`, or the ``.jsonl`` that ``guidance track`` wrote.
    reference : dict
        For each frame number, one of:

        - a dict from branch names to (n, 2) traces in (column, row). Each is compared with that vessel alone,
          so a branch that lies on its neighbour is found out. Prefer this.
        - a list of such traces. Each point is compared with the nearest drawn line.
        - a mask of the frames' (rows, columns), nonzero in the vessels. Its skeleton is the reference. One of
          probabilities or of many greys, as from a JPEG, is cut at half its greatest value.
    tolerance_mm : float, optional
    view, run : int, optional

    Returns
    -------
    table : dict of (frames,) ndarray
        For ``pandas.DataFrame``. Beside ``frame`` and ``reliability``:

        ``error_mm``
            An RMS distance: from each named vessel to its trace, from unnamed traces to the overlay, or from the lines
            that contrast has shown to a mask's skeleton. What runs on past the other's ends is left out. It is
            infinite where nothing is drawn.
        ``covered``
            The share of those distances that are within ``error95_mm``.
        ``recall``
            The share of the reference's length that is within `tolerance_mm` of the overlay.
        ``precision``
            The share of the lines that contrast has shown that is within `tolerance_mm` of the reference.

    Examples
    --------
    >>> import guidance
    >>> run = guidance.simulate(seed=2, seconds=1.6, size_px=256, side="left")
    >>> result = guidance.register(run.frames, run.tree, run.geometry)
    >>> true_px = dict(zip((branch.name for branch in run.tree.branches), result.lines(run.points_px[23])))
    >>> table = guidance.score(result, {23: {"LAD": true_px["LAD"]}})
    >>> bool(table["error_mm"][0] < 1)
    True
    """
    if not isinstance(reference, Mapping) or not reference:
        raise Refusal("reference: it must be a dict from frame numbers to traces or masks")
    with naming("tolerance_mm"):
        tolerance_mm = float(points(tolerance_mm))
        if tolerance_mm <= 0:
            raise Refusal("it must be above 0")
    with naming("view"):
        view = int(numbers(view, kinds="iu"))
    shown, rows = _shown(result, run), []
    sizes = dict(enumerate(stack.shape[1:] for stack in result._frames)) if isinstance(result, Registration) else {}
    for frame, given in reference.items():
        with naming(f"reference[{frame!r}]"):
            if frame not in shown:
                raise Refusal(f"run {run} of the result has no such frame")
            overlay, branches = shown[frame]
            views = overlay["views"]
            if views and view not in range(len(views)):
                raise Refusal(f"the result has no view {view!r}")
            traced = _traces(given, sizes.get(view))
            figures = _compared(views[view] if views else None, branches, *traced, tolerance_mm)
        rows.append((frame, overlay["reliability"], *figures))
    return {name: np.array(column) for name, column in zip(COLUMNS, zip(*rows, strict=True), strict=True)}


def _shown(result: Any, run: int) -> dict[int, tuple[Any, list[Any]]]:
    """Each frame's overlay, with the branches of its anatomy."""
    if isinstance(result, Registration):
        result = [result.anatomy, *result.overlays]
    elif isinstance(result, str | PathLike):
        with refusing(Path(result), "records"), Path(result).open("rb") as lines:
            result = [json.loads(line) for line in lines if line.strip()]
    shown, branches = {}, []
    for record in result if isinstance(result, Iterable) else [None]:
        if not isinstance(record, Mapping) or "type" not in record:
            raise Refusal("result: it must be a Registration, the records of guidance.track, or a .jsonl of them")
        if record["type"] == "anatomy":
            branches = record["branches"]
        elif record["type"] == "overlay" and record["run"] == run:
            shown[record["frame"]] = record, branches
    return shown


def _compared(view: Any, branches: Any, traces: Traces, is_mask: bool, tolerance_mm: float) -> tuple[float, ...]:
    names = [branch["name"] for branch in branches]
    if unknown := [name for name, _ in traces if name is not None and names and name not in names]:
        raise Refusal(f"the tree has no branch {unknown[0]!r}, only {', '.join(names)}")
    if not (view and view["branches"]):
        return NOT_DRAWN
    # Each row is a column, a row, error95_mm and seen.
    lines = {b["branch"]: np.column_stack([b["points_px"], b["error95_mm"], b["seen"]]) for b in view["branches"]}
    whole = [_dense(line) for line in lines.values()]
    seen, pixel_mm = np.vstack([line[line[:, 3] > 0.5] for line in whole]), view["pixel_mm"]
    seen_px = _gaps(seen, [trace for _, trace in traces])[0]
    traced_px, errors = [], []
    for name, trace in traces:
        own = whole if name is None else _path(names.index(name), lines, branches, trace)
        if not own:
            return NOT_DRAWN
        gaps_px, nearest, beside = _gaps(trace, own)
        traced_px.append(gaps_px)
        if name is not None:
            nearest, (gaps_px, _, beside) = own[0], _gaps(own[0], [trace])
        errors.append(np.c_[gaps_px, nearest[:, 2]][beside])
    errors_px, corridor_mm = (seen_px, seen[:, 2]) if is_mask else np.vstack(errors).T
    limits = ((errors_px, corridor_mm), (np.concatenate(traced_px), tolerance_mm), (seen_px, tolerance_mm))
    return pixel_mm * _mean(errors_px**2) ** 0.5, *(_mean(pixel_mm * gaps_px <= most_mm) for gaps_px, most_mm in limits)


def _gaps(points_px: Floats, lines: Sequence[Floats]) -> tuple[Floats, Floats, Mask]:
    """For each point: its distance to the lines, their nearest row, and whether it is beside them or past an end."""
    rows, ends = np.vstack(lines), np.cumsum([0, *map(len, lines)])
    gaps_px, nearest = KDTree(rows[:, :2]).query(points_px[:, :2])
    beside = ~np.isin(nearest, np.r_[ends[:-1], ends[1:] - 1])
    return gaps_px, rows[nearest], beside | (_mean(beside) < LEAST_BESIDE)


def _traces(given: Any, size: tuple[int, ...] | None) -> tuple[Traces, bool]:
    """Evenly spaced points with the name of their vessel, if known, and whether they are a mask's skeleton."""
    if dimensions(given) == 2 and np.shape(given[0]) not in ((2,), (3,)):
        mask = numbers(given, *(size or ("rows", "columns")), kinds="biuf").astype(float)
        is_labels = len(np.unique(mask)) <= MOST_LABELS and not (mask % 1).any()
        vessels = mask > (0 if is_labels else mask.max() / 2)
        if not 0 < vessels.mean() < 0.5:
            raise Refusal("the mask must be 0 outside the vessels" if vessels.any() else "the mask is empty")
        return [(None, np.argwhere(skeletonize(vessels))[:, ::-1])], True
    if isinstance(given, Mapping) and given:
        named = list(given.items())
    else:
        named = [(None, line) for line in listed([given] if dimensions(given) == 2 else given, "(n, 2) traces")]
    return [(name, _dense(points(line, "n", 2))) for name, line in named], False


def _path(index: int, lines: Mapping[int, Floats], branches: Sequence[Any], trace: Floats) -> list[Floats]:
    """A branch as drawn, with as much of the way from its ostium as the trace has: one line, or none if not drawn."""
    if index not in lines:
        return []
    own, upstream = lines[index], lines[index][:1]
    while (parent := branches[index].get("parent")) in lines:
        fork = lengths(np.subtract(branches[parent]["points_mm"], branches[index]["points_mm"][0])).argmin()
        upstream, index = np.r_[lines[parent][:fork], upstream], parent
    start = min((lengths(upstream[:, :2] - end) for end in trace[[0, -1]]), key=np.min).argmin()
    return [_dense(np.r_[upstream[start:-1], own])]


def _dense(line: Floats) -> Floats:
    return sample(line, even_positions(line[:, :2], STEP_PX)) if len(line) > 1 else line


def _mean(values: Floats) -> float:
    return float(values.mean()) if len(values) else np.nan
