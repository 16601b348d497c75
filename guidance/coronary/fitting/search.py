"""Lock-on: finds a tree anywhere in one image, with a fixed amount of work and no earlier frame."""

from collections.abc import Iterable, Iterator

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.fitting.alignment import align
from guidance.coronary.fitting.filling import Filling
from guidance.coronary.fitting.fit import Fit, Prior, best_fit, fit_aligned
from guidance.coronary.fitting.shape import Shape
from guidance.coronary.sensing.observation import Observation, X, Y
from guidance.estimation.gaussian import cholesky

CELL_MM, REACH = 2.2, 20
PLACES, RIVAL, APART_MM = 3, 0.75, 9.0  # how many are fitted, of those that score this share of the best
# Of the prior's spread, by which each search after the first varies the shape; less where the ostium is pinned.
DRAWN_SHARE, PINNED_SHARE = 1.1, 0.7
START_RADIUS_MM = 15.0
TIP_GAIN, TIP_REACH_MM = 12.0, 6.0  # for an ostium at a catheter's tip


def search(
    view: Observation, prior: Prior, shapes: Iterable[Shape], ostium_mm: Floats | None, attempt: int
) -> Fit | None:
    """The best fit of any of these parts of the tree. `ostium_mm` is the operator's starting point."""
    if not len(view.centres):
        return None
    change = np.zeros(len(prior.usual.mean))
    if attempt:
        draw = np.random.default_rng(attempt).normal(size=len(change) - 2)
        share = DRAWN_SHARE if ostium_mm is None else PINNED_SHARE
        change[2:] = share * cholesky(prior.usual.covariance[2:, 2:]) @ draw
    places = [
        place for shape in shapes for place in _places(view, shape.moved_to(shape.coefficients + change), ostium_mm)
    ]
    places.sort(key=lambda place: -place[0])
    if not places:
        return None
    unknown = Filling.unknown(places[0][1].projection.model.vessels)
    fits = [
        fit_aligned(view, prior, shape, shifts_mm, unknown.presence(shape.part))
        for score, shape, shifts_mm in places[:PLACES]
        if score >= RIVAL * places[0][0]
    ]
    if ostium_mm is not None:  # a fit can slide a long way along a vessel
        fits = [fit for fit in fits if np.hypot(*(fit.shape.at_mm[0] - ostium_mm)) < START_RADIUS_MM]
    if not fits:
        return None
    shape = max(fits, key=lambda fit: fit.score).shape
    return best_fit(view, prior, shape, unknown.presence(shape.part))


def _places(view: Observation, shape: Shape, ostium_mm: Floats | None) -> Iterator[tuple[float, Shape, Floats]]:
    """The best few coarse placements whose ostia lie apart: score, shape, and the shifts that remain."""
    centres, count = view.centres, len(shape.at_mm)
    middle_mm = centres[:, [X, Y]].mean(axis=0) - shape.at_mm[shape.part.along_mm <= view.artery_mm / 2].mean(axis=0)
    shape = _shifted(shape, middle_mm)
    weight = np.clip(shape.radius_mm, 0.6, 1.3)
    alignment = align(centres, shape, np.arange(count), weight, np.zeros(count), CELL_MM, REACH)
    scores = alignment.scores[0].copy()
    ostia_mm = shape.at_mm[0] + CELL_MM * (np.indices(scores.shape)[::-1].transpose(1, 2, 0) - REACH - 1)
    for tip in view.features.tips:
        gaps_mm = np.linalg.norm(ostia_mm - tip[:2] * view.pixel_mm, axis=2)
        scores += TIP_GAIN * tip[2] / (1 + (gaps_mm / TIP_REACH_MM) ** 2)
    if ostium_mm is not None:
        scores[np.linalg.norm(ostia_mm - ostium_mm, axis=2) > START_RADIUS_MM] = -np.inf
    for _ in range(PLACES):
        cell = int(scores.argmax())
        if scores.flat[cell] <= 0:
            return
        shifts_mm = alignment.shifts_mm(cell)
        whole_mm = np.median(shifts_mm, axis=0)
        yield float(scores.flat[cell]), _shifted(shape, whole_mm), shifts_mm - whole_mm
        scores[np.linalg.norm(ostia_mm - ostia_mm.reshape(-1, 2)[cell], axis=2) < APART_MM] = -np.inf


def _shifted(shape: Shape, by_mm: Floats) -> Shape:
    return shape.moved_to(np.r_[shape.coefficients[:2] + by_mm, shape.coefficients[2:]])
