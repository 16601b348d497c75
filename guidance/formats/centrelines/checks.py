"""What goes wrong with centrelines on their way here: units, axes, and jumps that are not vessel."""

import unicodedata
from dataclasses import replace

import numpy as np

from guidance.errors import Refusal, check_limit
from guidance.formats.centrelines.lines import MAX_POINTS, Lines
from guidance.formats.reading import NOT_UTF8, Report
from guidance.formats.space import AXES, MM_IN, lps_signs
from guidance.geometry.curves import arc_length
from guidance.geometry.nodes import line_part
from guidance.geometry.tree import Branch

SMALL_MM, LARGE_MM = 30.0, 500.0
RADII_MM = (0.1, 25.0)  # the usual radius of a tree: finer than any scan shows, and wider than an aorta
MAX_SPAN_MM, MAX_LENGTH_MM = 2000.0, 200_000.0
OSTIA_MM = 50.0  # the most that the left and right ostia are apart
JUMP_MM, JUMP_STEPS = 5.0, 6.0  # a jump is longer than this, and than this many usual steps


def in_lps_mm(found: Lines, units: str | None, axes: str | None, report: Report) -> list[Branch]:
    """`units` and `axes` are the user's, and outrank the file's."""
    units, axes = units and units.lower(), axes and axes.lower()
    if units not in (None, *MM_IN) or axes not in (None, *AXES):
        raise Refusal(f"--units is one of {', '.join(MM_IN)}, and --axes is lps or ras")
    lines = [line for line in found.lines if len(line.points_mm)]
    if not lines:
        raise Refusal("it holds no points")
    points = np.vstack([line.points_mm for line in lines])
    check_limit(len(points), MAX_POINTS, "points")
    if not np.isfinite(points).all():
        raise Refusal("some of its coordinates are not finite numbers")
    if not found.is_tree and any("\N{REPLACEMENT CHARACTER}" in line.name for line in lines):
        raise Refusal(f"a branch's name: {NOT_UTF8}")
    span = float(np.ptp(points, axis=0).max())
    if not (units or found.units) and 0 < span < 2 * SMALL_MM:
        _question_units(lines, span, report)
    scale = MM_IN[units or found.units or "mm"]
    if span * scale > MAX_SPAN_MM:
        raise Refusal(f"it spans {span * scale:.0f} mm, more than a patient; say what it is in with --units")
    if sum(arc_length(line.points_mm)[-1] for line in lines) * scale > MAX_LENGTH_MM:
        raise Refusal(f"its lines are longer than the limit of {MAX_LENGTH_MM / 1000:.0f} m; are its points in order?")
    if not (units or found.is_tree):
        _question_size(lines, span, found.units or "mm")
    to_lps_mm = scale * lps_signs(axes or found.axes)
    return [
        replace(line, name=_printable(line.name), points_mm=line.points_mm * to_lps_mm, radius_mm=_radius(line, scale))
        for line in lines
    ]


def _printable(name: str) -> str:
    return "".join(filter(str.isprintable, unicodedata.normalize("NFC", " ".join(name.split()))))[:64]


def _question_units(lines: list[Branch], span: float, report: Report) -> None:
    """A short stretch in millimetres and a tree in centimetres differ in how finely they are sampled."""
    thin = 0 < _usual_radius(lines) < 0.35
    if span < SMALL_MM / 2 or thin or _usual_step(lines) < (0.2 if span < SMALL_MM else 0.08):
        name, unit = ("metres", "m") if span < 1 else ("centimetres", "cm")
        raise Refusal(
            f"it spans only {span:.3g}, so looks like {name}; give --units {unit}, or --units mm if it is not"
        )
    if span < SMALL_MM:
        report(f"it spans only {span:.0f} mm; if it is in centimetres, give --units cm")


def _question_size(lines: list[Branch], span: float, units: str) -> None:
    """A file may state the wrong unit, or give its radii in another."""
    span_mm, radius_mm = span * MM_IN[units], _usual_radius(lines) * MM_IN[units]
    if span and not SMALL_MM / 2 <= span_mm <= LARGE_MM:
        raise Refusal(f"taken in {units}, it spans {span_mm:.4g} mm, as no heart does; say what it is in with --units")
    if radius_mm and not RADII_MM[0] <= radius_mm <= RADII_MM[1]:
        raise Refusal(f"its usual radius is {radius_mm:.3g} mm, as no artery's is; give radii in the points' own unit")


def _usual_radius(lines: list[Branch]) -> float:
    radii = np.concatenate([[], *(line.radius_mm for line in lines if line.radius_mm is not None)])
    return float(np.median(radii[radii > 0])) if (radii > 0).any() else 0.0


def _radius(line: Branch, scale: float) -> np.ndarray | None:
    """Tools write zero, a negative number or nothing where they could not measure."""
    if line.radius_mm is None or not (known := np.isfinite(line.radius_mm) & (line.radius_mm > 0)).any():
        return None
    return scale * np.interp(np.arange(len(known)), np.flatnonzero(known), line.radius_mm[known])


def _usual_step(lines: list[Branch]) -> float:
    steps = np.concatenate([np.diff(arc_length(line.points_mm)) for line in lines])
    return float(np.median(steps[steps > 0])) if steps.any() else 0.0


def without_jumps(lines: list[Branch], report: Report) -> list[Branch]:
    """A jump back upstream starts a new line, as in a table with no branch column. Any other is marked inferred."""
    usual_mm = _usual_step(lines)
    kept: list[Branch] = []
    for number, line in enumerate(lines, 1):
        steps = np.diff(arc_length(line.points_mm))
        own_mm = float(np.median(steps)) if len(steps) > 4 else usual_mm
        jumps = np.flatnonzero(steps > max(JUMP_MM, JUMP_STEPS * own_mm)).tolist()
        if len(jumps) > 100:
            raise Refusal(f"line {line.name or number} jumps {len(jumps)} times; are its points in order?")
        start = 0
        for end in [*(jump + 1 for jump in jumps if _starts_anew(line, jump)), len(line.points_mm)]:
            piece = line_part(line, slice(start, end))
            for jump in reversed([jump for jump in jumps if start <= jump < end - 1]):
                report(
                    f"branch {line.name or number} has a straight jump of {steps[jump]:.0f} mm after its point "
                    f"{jump + 1}; that stretch is marked as inferred, and is not registered as vessel"
                )
                piece = _bridged(piece, jump - start)
            kept.append(piece if start == 0 else replace(piece, name=""))
            start = end
    return kept


def _starts_anew(line: Branch, jump: int) -> bool:
    """Whether it lands on the line so far, as a side branch would, or goes back up to the other tree's ostium."""
    before, landing = line.points_mm[: jump + 1], line.points_mm[jump + 1]
    gaps_mm = np.linalg.norm(before - landing, axis=1)
    return bool(gaps_mm.min() < 1.5 or gaps_mm[0] < min(0.8 * gaps_mm[-1], OSTIA_MM))


def _bridged(line: Branch, jump: int) -> Branch:
    count = len(line.points_mm)
    added = int(np.linalg.norm(line.points_mm[jump + 1] - line.points_mm[jump]) / 0.5)
    at = np.r_[np.arange(jump), np.linspace(jump, jump + 1, added + 2), np.arange(jump + 2, count)]
    line = line.interpolated(at)
    return replace(line, inferred=(at % 1 > 0) | (False if line.inferred is None else line.inferred))
