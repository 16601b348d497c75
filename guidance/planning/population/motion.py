"""What a population says about a new heart's motion, in five degrees. Baka (2012), equations 4.4 and 7.4 to 7.9."""

from concurrent.futures import Executor
from functools import partial

import numpy as np

from guidance.arrays import Floats
from guidance.models.folds import held_out
from guidance.models.quality import compactness
from guidance.models.regression import Ridge, ShapeRegression
from guidance.models.subspace import decomposed, principal_scores

KINDS = ("static", "mean", "predicted", "statistical", "conditional")
NEED_SHAPE = ("predicted", "conditional")
KEPT_VARIANCE = 0.95
PLAUSIBLE_SD = 3.0
FOLDS = 10


def motion_model(kind: str, shapes: Floats, motions: Floats, shape: Floats) -> tuple[Floats, Floats]:
    """The mean and the modes of the motion of a heart of this shape, given other (hearts, ...) shapes and motions.

    Only the statistical and conditional kinds have modes. Each has a standard normal coefficient.
    """
    no_modes = np.empty((0, *motions.shape[1:]))
    if kind in ("static", "mean"):
        return motions.mean(axis=0, dtype=float) * (kind == "mean"), no_modes
    if kind == "predicted":
        return predicted_motion(shapes, motions, shape), no_modes
    usual, scores = motions.mean(axis=0, dtype=float), principal_scores(motions)
    if kind == "statistical":
        return usual, _expanded(_modes(scores), scores, motions)
    ridge = Ridge(folds=FOLDS)
    predicted, known = _predicted(ridge, shapes, scores, shape)
    # The thesis takes the training residuals, which vanish with a small ridge. Held-out ones are what a patient meets.
    missed = ridge.misses(known, scores, held_out(len(scores), most=20))
    expanded = _expanded(np.r_[predicted, _modes(missed)], scores, motions)
    return usual + expanded[0], expanded[1:]


def predicted_motion(
    shapes: Floats, motions: Floats, shape: Floats, regression: type[ShapeRegression] = Ridge
) -> Floats:
    scores = principal_scores(motions)
    predicted, _ = _predicted(regression(folds=FOLDS), shapes, scores, shape)
    return motions.mean(axis=0, dtype=float) + _expanded(predicted, scores, motions)[0]


def _predicted(regression: ShapeRegression, shapes: Floats, scores: Floats, shape: Floats) -> tuple[Floats, Floats]:
    """Fits the regression. Returns this shape's (1, components) motion, and the inputs that stood for `shapes`."""
    reduced = principal_scores(np.concatenate([shapes, [shape]]))
    predicted = regression.fit(reduced[:-1], scores).predict(reduced[-1:])
    # A shape unlike any in training would otherwise be given a motion unlike any.
    excess = (np.abs(predicted) / (PLAUSIBLE_SD * scores.std(axis=0, ddof=1) + 1e-12)).max()
    return predicted / max(excess, 1), reduced[:-1]


def _expanded(wanted: Floats, scores: Floats, motions: Floats) -> Floats:
    """(n, components) as offsets from the mean motion: each is a mix of the motions, which have these scores."""
    mixes = wanted / ((scores**2).sum(axis=0) + 1e-30) @ scores.T
    return np.tensordot(mixes - mixes.mean(axis=1, keepdims=True), motions, 1)


def best_fit_error(mean: Floats, modes: Floats, motion: Floats) -> float:
    """The norm of what is left of a known motion when a model's orthogonal modes are fitted to it."""
    missed, flat = (motion - mean).ravel(), modes.reshape(len(modes), mean.size)
    return float(np.linalg.norm(missed - (flat @ missed / (flat**2).sum(axis=1)) @ flat))


def leave_one_out(shapes_mm: Floats, motions_mm: Floats, executor: Executor | None = None) -> dict[str, Floats]:
    """For each kind, each heart's RMS point-to-point error over (hearts, phases, landmarks, 3) motions."""
    # With no motion at all as a sample and as the origin, the few scores give the same errors as the meshes.
    scores = principal_scores(np.concatenate([motions_mm, np.zeros_like(motions_mm[:1])]))
    work = partial(_errors_without, principal_scores(shapes_mm), scores[:-1] - scores[-1])
    errors = np.array(list((executor.map if executor else map)(work, range(len(shapes_mm)))))
    return dict(zip(KINDS, errors.T / np.sqrt(motions_mm[0].size / 3), strict=True))


def _errors_without(shapes: Floats, motions: Floats, heart: int) -> list[float]:
    others = np.delete(shapes, heart, axis=0), np.delete(motions, heart, axis=0)
    models = {kind: motion_model(kind, *others, shapes[heart]) for kind in KINDS if kind != "predicted"}
    models["predicted"] = models["conditional"][0], models["mean"][1]  # the same regression, without the modes
    return [best_fit_error(*models[kind], motions[heart]) for kind in KINDS]


def _modes(offsets: Floats) -> Floats:
    variances, modes = decomposed(offsets.T / np.sqrt(len(offsets) - 1))
    return modes.T[: np.searchsorted(compactness(variances), KEPT_VARIANCE) if variances.any() else 0]
