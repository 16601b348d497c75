"""The vessel tree from one angiogram: precision and recall beside Frangi's filter, and the time of each slice."""

import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from skimage.filters import frangi
from skimage.io import imread
from skimage.morphology import remove_small_objects, skeletonize

from benchmarks.common import main, median_ms, table
from guidance.arrays import Floats, Mask, Pixels
from guidance.coronary.roadmap.extraction import Vessel, extract_vessels
from guidance.geometry.curves import even_positions, sample
from guidance.pipeline.threads import one_thread
from guidance.work import finish
from simulators.coronary import scenario

ASSUMED_PIXEL_MM = 0.25  # the labelled frames have no geometry
TOLERANCE_PX = 4.0  # 1 mm
FRANGI_SIGMAS_PX = (2, 4, 8)
FRANGI_KEPT_SHARES = (0.02, 0.03, 0.045, 0.06, 0.08, 0.11)
SMALLEST_PIECE_PX = 400


def run(shared: Path | None) -> None:
    with one_thread():
        if shared:
            _accuracy(shared / "data/coronary/labelled")
        _speed()


def dense_px(vessels: list[Vessel]) -> Floats:
    lines = (sample(vessel.points_px, even_positions(vessel.points_px, 1.0)) for vessel in vessels)
    return np.vstack([np.empty((0, 2)), *lines])


def centreline_px(mask: Mask) -> Floats:
    return np.argwhere(skeletonize(mask))[:, ::-1].astype(float)


def precision_and_recall(found_px: Floats, true_px: Floats) -> tuple[float, float]:
    if not len(found_px):
        return 0.0, 0.0
    precision = (KDTree(true_px).query(found_px)[0] <= TOLERANCE_PX).mean()
    return float(precision), float((KDTree(found_px).query(true_px)[0] <= TOLERANCE_PX).mean())


def grey(path: Path) -> Pixels:
    pixels = np.atleast_3d(imread(path))[..., 0]
    return np.ascontiguousarray(pixels * 255 if pixels.dtype == bool else pixels, np.uint8)


def _accuracy(folder: Path) -> None:
    ours, plain, cleaned = [], [], []
    for path in sorted((folder / "images").iterdir()):
        pixels, true_px = grey(path), centreline_px(grey(folder / "labels" / path.name) >= 128)
        ours.append(precision_and_recall(dense_px(finish(extract_vessels(pixels, ASSUMED_PIXEL_MM))), true_px))
        response = frangi(pixels, sigmas=FRANGI_SIGMAS_PX)
        masks = [response > level for level in np.quantile(response, 1 - np.array(FRANGI_KEPT_SHARES))]
        plain.append([precision_and_recall(centreline_px(mask), true_px) for mask in masks])
        pieces = (remove_small_objects(mask, max_size=SMALLEST_PIECE_PX) for mask in masks)
        cleaned.append([precision_and_recall(centreline_px(mask), true_px) for mask in pieces])
    rows = [
        ("guidance, one frame alone", *_figures(ours)),
        ("frangi at its best threshold, thinned", *_best(plain)),
        ("the same, small pieces removed", *_best(cleaned)),
    ]
    table(f"Centrelines within 1 mm, mean over {len(ours)} real frames", ["method", "precision", "recall", "F1"], rows)


def _figures(pairs: Iterable[tuple[float, float]]) -> tuple[float, float, float]:
    precision, recall = np.array(pairs).T
    return precision.mean(), recall.mean(), (2 * precision * recall / (precision + recall + 1e-9)).mean()


def _best(by_frame: list[list[tuple[float, float]]]) -> tuple[float, float, float]:
    return max((_figures(pairs) for pairs in zip(*by_frame, strict=True)), key=lambda figures: figures[2])


def _speed() -> None:
    rows = []
    for size_px, bits in ((256, 8), (512, 8), (1024, 16), (2048, 16)):
        before, *_, filled = scenario(5, size_px=size_px, bits=bits, fps=1, side="left").frames()
        slices_ms = np.median([_slices_ms(filled.pixels, 120 / size_px, before.pixels) for _ in range(7)], axis=0)
        peer_ms = median_ms(lambda pixels=filled.pixels: frangi(pixels, sigmas=FRANGI_SIGMAS_PX), 1)
        rows.append((f"{size_px}², {bits} bits", len(slices_ms), slices_ms.max(), slices_ms.sum(), peer_ms))
    table("Extraction, with an earlier frame", ["frame", "slices", "longest ms", "total ms", "frangi alone ms"], rows)


def _slices_ms(pixels: Pixels, pixel_mm: float, before: Pixels) -> Floats:
    clock_s = [time.perf_counter(), *(time.perf_counter() for _ in extract_vessels(pixels, pixel_mm, before))]
    return 1000 * np.diff([*clock_s, time.perf_counter()])


if __name__ == "__main__":
    main(run)
