"""Which frames of a run to build from: those at end-diastole, when the heart is largest, in the best filled beats."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

from guidance.arrays import Floats, Ints, Pixels
from guidance.coronary.sensing.backdrop import Backdrop, Contrast
from guidance.vessels.features import Features
from guidance.vessels.tracing import Vessel, trace_vessels

FLOW_SIDE_PX = 128
BEAT_S = 0.4, 1.5
DRIFT_S, SYSTOLE_S = 0.5, 0.25
FILLED, FULL = 0.6, 0.95  # of the most contrast in a run: for a beat to be worth trying, and to be as good as any
MOST_BEATS = 3
NEIGHBOUR_S = 0.067  # how far from end-diastole, either way, a better match is looked for


class Cine:
    """How full the arteries are in each frame of a run, and how large a picture they make."""

    def __init__(self) -> None:
        self.filling: list[float] = []
        self._growth: list[float] = []
        self._before: Pixels | None = None
        self._backdrop: Backdrop | None = None
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._flow.setFinestScale(1)

    def add(self, features: Features) -> None:
        # By area, so that the wide vessels near the ostium outweigh the twigs and veins of the wash-out.
        self.filling.append(float(np.square(features.maps.lumen).mean()))
        lumen = cv2.resize(features.maps.lumen, (FLOW_SIDE_PX,) * 2, interpolation=cv2.INTER_AREA)
        now = (255 * cv2.GaussianBlur(lumen, (0, 0), 1.0)).astype(np.uint8)
        self._growth.append(0.0 if self._before is None else self._expansion(self._before, now))
        self._before, self._backdrop = now, Backdrop.after(self._backdrop, features)

    def traced(self, features: Features) -> list[Vessel]:
        """The arteries in one of its frames, without the bones that every frame shows."""
        return trace_vessels(replace(features, centres=Contrast(features, self._backdrop).centres))

    def _expansion(self, before: Pixels, now: Pixels) -> float:
        """The relative change in the tree's spread about its own middle, which no shift of the table alters."""
        rows, columns = np.nonzero(before > 60)
        if len(rows) < FLOW_SIDE_PX:
            return 0.0
        moved = self._flow.calc(before, now, None)[rows, columns]  # type: ignore[call-overload]
        outward = np.c_[columns - columns.mean(), rows - rows.mean()]
        return float((moved * outward).sum() / np.square(outward).sum())

    def size(self, fps: float) -> Floats:
        """The logarithm of the tree's size in each frame, without the drift that filling adds."""
        # Weighted by the filling, since the growth of an empty tree is noise.
        size = np.cumsum(np.multiply(self._growth, self.filling)) / (max(self.filling) + 1e-9)
        return size - gaussian_filter1d(size, DRIFT_S * fps, mode="nearest")


def frames_to_offer(planes: Sequence[Cine], times_s: Sequence[float] | Floats, r_waves: Iterable[int]) -> list[int]:
    """The likeliest first. The planes of a biplane run offer the same frames."""
    count = min(len(cine.filling) for cine in planes)
    fps = 1 / float(np.median(np.diff(times_s))) if count > 1 else 1.0
    marked = np.array(sorted({index for index in r_waves if index < count}), int)
    beats = marked if len(marked) else end_diastoles(np.mean([cine.size(fps)[:count] for cine in planes], axis=0), fps)
    best = best_filled(beats, np.mean([cine.filling[:count] for cine in planes], axis=0))
    step = round(NEIGHBOUR_S * fps)
    return list(dict.fromkeys(index + by for by in (0, -step, step) for index in best if 0 <= index + by < count))


def end_diastoles(size: Floats, fps: float) -> Ints:
    """The frames where the tree is large and about to shrink."""
    later = size[np.minimum(np.arange(len(size)) + max(round(SYSTOLE_S * fps), 1), len(size) - 1)]
    poised = 2 * size - later
    lags = np.arange(max(round(BEAT_S[0] * fps), 1), round(BEAT_S[1] * fps) + 1)
    beat = lags[np.argmax([size[lag:] @ size[:-lag] for lag in lags])]
    return np.flatnonzero((poised == maximum_filter1d(poised, 2 * int(0.6 * beat) + 1)) & (poised > 0))


def best_filled(frames: Ints, filling: Floats) -> list[int]:
    """Those of `frames` that are worth trying, the best first; if the injection missed them all, its fullest.

    Of beats that are about as full the earliest is best, before the ostium clears and the veins fill.
    """
    worthy = frames[filling[frames] >= FILLED * filling.max()]
    if not len(worthy):
        return [int(filling.argmax())]
    fullness = np.minimum(filling[worthy], FULL * filling[worthy].max())
    return worthy[np.argsort(-fullness, kind="stable")[:MOST_BEATS]].tolist()
