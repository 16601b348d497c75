"""Diameter curves as a picture: a panel for each vessel, on one scale."""

from collections.abc import Sequence

import cv2
import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.planning.measuring import CALCIFIED, Curve, Finding
from guidance.planning.preparation.preview import COLOURS, WHITE, write

WIDTH_PX, PANEL_PX, MARGIN_PX = 1200, 190, 40
MOST_PANELS = 40
GREY, GRID, LESION = (170, 170, 170), (50, 50, 50), (0, 45, 90)
LINES = {"diameter": COLOURS["left"], "reference": GREY, "calcium": COLOURS["calcium"], "lesion": COLOURS["inferred"]}


def plot(curves: Sequence[Curve], findings: Sequence[Finding], caption: str) -> Pixels:
    """(rows, columns, BGR)."""
    curves = curves[:MOST_PANELS]
    most_mm = np.array([max(c.along_mm[-1] for c in curves), np.ceil(max(c.diameter_mm.max() for c in curves))]) + 0.1
    heading = np.zeros((56, WIDTH_PX, 3), np.uint8)
    write(heading, f"Diameter against distance from the ostium, both in mm. {caption}", (MARGIN_PX, 22), WHITE)
    for place, (text, colour) in enumerate(LINES.items()):
        write(heading, text, (MARGIN_PX + 100 * place, 44), colour)
    return np.vstack([heading, *(_panel(c, [f for f in findings if f.branch == c.name], most_mm) for c in curves)])


def _panel(curve: Curve, findings: list[Finding], most_mm: Floats) -> Pixels:
    panel = np.zeros((PANEL_PX, WIDTH_PX, 3), np.uint8)
    px_per_mm = np.array([WIDTH_PX - 2 * MARGIN_PX, 55 - PANEL_PX]) / most_mm

    def px(along_mm: float, diameter_mm: float, right: int = 0, down: int = 0) -> tuple[int, int]:
        x, y = px_per_mm * [along_mm, diameter_mm]
        return round(x + MARGIN_PX + right), round(y + PANEL_PX - 26 + down)

    def line(along_mm: Floats, values_mm: Floats, colour: tuple[int, int, int], width: int) -> None:
        points = np.c_[along_mm, values_mm][np.isfinite(values_mm)] * px_per_mm + px(0, 0)
        cv2.polylines(panel, [np.rint(16 * points).astype(np.int32)], False, colour, width, cv2.LINE_AA, shift=4)

    for found in findings:
        cv2.rectangle(panel, px(found.from_mm, 0), px(found.to_mm, most_mm[1]), LESION, -1)
    for tick in range(0, int(most_mm[0]) + 1, 10 * int(most_mm[0] // 300 + 1)):
        cv2.line(panel, px(tick, 0), px(tick, most_mm[1]), GRID)
        write(panel, str(tick), px(tick, 0, -8, 17), GREY)
    for tick in range(0, int(most_mm[1]) + 1, int(most_mm[1] // 8 + 1)):
        cv2.line(panel, px(0, tick), px(most_mm[0], tick), GRID)
        write(panel, str(tick), px(0, tick, -22, 5), GREY)
    line(curve.along_mm, curve.reference_mm, LINES["reference"], 1)
    line(curve.along_mm, curve.diameter_mm, LINES["diameter"], 2)
    for along_mm in () if curve.calcium is None else curve.along_mm[curve.calcium > CALCIFIED]:
        cv2.circle(panel, px(along_mm, 0), 3, LINES["calcium"], -1)
    write(panel, curve.name, (MARGIN_PX, 20), WHITE)
    for found in findings:
        text = f"{found.stenosis_percent:.0f}%, {found.length_mm:.0f} mm"
        write(panel, text, px(found.from_mm, most_mm[1], 2, 16), LINES["lesion"])
    return panel
