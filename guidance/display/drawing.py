"""An overlay drawn into its frame, in the colours of the live page, for viewers that show only pictures."""

import cv2
import numpy as np

from guidance.arrays import Floats, Mask, Pixels
from guidance.display.greys import greys
from guidance.geometry.curves import stretches
from guidance.records import Anatomy, DrawnView, Overlay

Colour = tuple[int, int, int]

SEEN: Colour = (26, 255, 213)
UNSEEN: Colour = (255, 140, 255)
DOUBTFUL: Colour = (255, 180, 40)
MARKED: Colour = (255, 242, 60)
STATE_COLOURS: dict[str, Colour] = {
    "searching": (200, 208, 218),
    "tracking": SEEN,
    "coasting": (120, 185, 255),
    "lost": (255, 105, 100),
}
RELIABLE = 0.9
DOUBTFUL_MM = 1.5  # a stretch with a wider corridor may be on the wrong vessel
OPACITY = 0.6  # a wire under a line keeps 40% of its contrast
SUBPIXEL_BITS = 4


def fuse(
    pixels: Pixels, overlay: Overlay, anatomy: Anatomy | None, view: int = 0, *, caption: bool = True, scale: float = 1
) -> Pixels:
    """The frame with one view of its overlay on it: (rows, columns, 3) uint8 RGB, `scale` times as large each way."""
    picture = greys(pixels)
    if scale != 1:
        method = cv2.INTER_LINEAR if scale > 1 else cv2.INTER_AREA
        picture = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=method)
    picture = cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB)
    if view < len(overlay["views"]):
        lines = picture.copy()
        _draw(lines, overlay, overlay["views"][view], scale, bool(anatomy and anatomy.get("solid")))
        _mark(lines, overlay, view, scale)
        cv2.addWeighted(lines, OPACITY, picture, 1 - OPACITY, 0, dst=picture)
    if caption:
        _caption(picture, overlay)
    return picture


def _draw(picture: Pixels, overlay: Overlay, view: DrawnView, scale: float, is_solid: bool) -> None:
    solid: list[Pixels] = []
    doubtful: list[Pixels] = []
    dashed: list[Pixels] = []
    for branch in view["branches"]:
        points_px, seen = (branch["points_px"] + 0.5) * scale - 0.5, branch["seen"]
        both_ends_seen = seen[:-1] & seen[1:]
        doubted = (branch["error95_mm"][:-1] > DOUBTFUL_MM) & (overlay["state"] == "tracking" and not is_solid)
        solid += _stretches(points_px, both_ends_seen & ~doubted)
        doubtful += _stretches(points_px, both_ends_seen & doubted)
        dashed += _stretches(points_px, ~both_ends_seen & (np.arange(len(both_ends_seen)) % 4 < 2))
    colour = _colour(overlay)
    thickness = 1 if max(picture.shape[:2]) < 700 else 2
    cv2.polylines(picture, dashed, False, colour if is_solid else UNSEEN, thickness, cv2.LINE_AA, SUBPIXEL_BITS)
    cv2.polylines(picture, doubtful, False, DOUBTFUL, thickness, cv2.LINE_AA, SUBPIXEL_BITS)
    cv2.polylines(picture, solid, False, colour, thickness, cv2.LINE_AA, SUBPIXEL_BITS)


def _mark(picture: Pixels, overlay: Overlay, view: int, scale: float) -> None:
    """Open rings: round the target, the stent's landing marks, and each wire's tip."""
    drawn = overlay["views"][view]
    lines_px = {branch["branch"]: branch["points_px"] for branch in drawn["branches"]}
    spots = [(overlay["target"], 3.0)] if "target" in overlay else []
    spots += [(mark, 2.0) for mark in overlay["stent"]["marks"]] if "stent" in overlay else []
    rings = [
        (lines_px[spot["branch"]][round(spot["point"])], radius_mm, MARKED)
        for spot, radius_mm in spots
        if spot["branch"] in lines_px
    ] + [
        (np.array(each["tip_px"]), 2.0, STATE_COLOURS["lost"] if each["outside"] else (255, 255, 255))
        for each in overlay.get("devices", [])
        if (each["kind"], each["view"]) == ("wire", view)
    ]
    for centre_px, radius_mm, colour in rings:
        centre = np.rint((centre_px + 0.5) * scale - 0.5).astype(int).tolist()
        cv2.circle(picture, centre, round(scale * radius_mm / drawn["pixel_mm"]), colour, 2, cv2.LINE_AA)


def _colour(overlay: Overlay) -> Colour:
    return DOUBTFUL if overlay["views"] and overlay["reliability"] < RELIABLE else STATE_COLOURS[overlay["state"]]


def _stretches(points_px: Floats, wanted: Mask) -> list[Pixels]:
    """The runs of wanted segments, in OpenCV's fixed point."""
    fixed = np.rint(points_px.clip(-1e6, 1e6) * 2**SUBPIXEL_BITS).astype(np.int32)
    return [fixed[first : last + 1] for first, last in stretches(wanted)]


def percent(probability: float) -> str:
    """Rounded down, and never a certainty."""
    return f"{min(int(probability * 100 + 1e-6), 99)}%"


def _caption(picture: Pixels, overlay: Overlay) -> None:
    headline = overlay["state"].upper()
    if overlay["views"]:
        headline += f"  {percent(overlay['reliability'])}"
        if overlay["hidden_reliability"] is not None:
            headline += f"  hidden stretch {percent(overlay['hidden_reliability'])}"
    if not overlay["live"]:
        headline += "  NOT LIVE"
    rows, columns = picture.shape[:2]
    unit = min(rows, columns) / 512
    _write(picture, headline, 24 * unit, 0.55 * unit, _colour(overlay))
    if reason := overlay.get("reason"):
        _write(picture, reason.replace("°", " deg"), 44 * unit, 0.42 * unit, STATE_COLOURS["searching"])
    footer = f"run {overlay['run']}  frame {overlay['frame']}   Research use only"
    _write(picture, footer, rows - 10 * unit, 0.4 * unit, STATE_COLOURS["searching"])


def _write(picture: Pixels, text: str, baseline_px: float, scale: float, colour: Colour) -> None:
    """One line at the left edge, on a dimmed strip, made smaller if it would not fit."""
    font, margin = cv2.FONT_HERSHEY_SIMPLEX, max(2, min(picture.shape[:2]) // 100)
    (width, _), _ = cv2.getTextSize(text, font, scale, 1)
    scale *= min(1.0, (picture.shape[1] - 4 * margin) / width)
    thickness, row = max(1, round(1.8 * scale)), round(baseline_px)
    (width, height), _ = cv2.getTextSize(text, font, scale, thickness)
    picture[max(row - height - margin, 0) : row + margin, margin : width + 3 * margin] //= 3
    cv2.putText(picture, text, (2 * margin, row), font, scale, colour, thickness, cv2.LINE_AA)
