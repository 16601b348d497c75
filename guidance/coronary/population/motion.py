"""What a population says about a new heart's motion, in five degrees. Baka (2012), equations 4.4 and 7.4 to 7.9."""

from concurrent.futures import Executor
from functools import partial

import numpy as np

from guidance.arrays import Floats
from guidance.models.folds import held_out
from guidance.models.quality import compactness
from guidance.models.regression import Ridge, ShapeRegression
from guidance.models.subspace import principal_scores, span

KINDS = ("static", "mean", "predicted", "statistical", "conditional")
NEED_SHAPE = ("predicted", "conditional")
KEPT_VARIANCE = 0.95
PLAUSIBLE_SD = 3.0


def motion_model(
    kind: str, shapes: Floats, motions: Floats, shape: Floats, regression: type[ShapeRegression] = Ridge
) -> tuple[Floats, Floats]:
    """The mean and the modes of the motion of a heart of this shape, given other (hearts, ...) shapes and motions.

    Only the statistical and conditional kinds have modes. Each has a standard normal coefficient.
    """
    usual = motions.mean(axis=0, dtype=float)
    no_modes = np.empty((0, *usual.shape))
    if kind in ("static", "mean"):
        return (usual if kind == "mean" else np.zeros_like(usual)), no_modes

    offsets = (motions - usual).reshape(len(motions), -1)
    axes = span(offsets)
    scores = offsets @ axes.T
    if kind == "statistical":
        return usual, (_modes(scores) @ axes).reshape(-1, *usual.shape)

    reduced = principal_scores(np.concatenate([shapes, [shape]]))
    known, new = reduced[:-1], reduced[-1:]
    fitted = regression(folds=10).fit(known, scores)
    predicted = fitted.predict(new)[0]
    # A shape unlike any in training would otherwise be given a motion unlike any.
    predicted /= max(1, (np.abs(predicted) / (PLAUSIBLE_SD * scores.std(axis=0, ddof=1) + 1e-12)).max())
    mean = usual + (predicted @ axes).reshape(usual.shape)
    if kind == "predicted":
        return mean, no_modes

    # The thesis takes the training residuals, which vanish with a small ridge. Held-out ones are what a patient meets.
    missed = scores.copy()
    for out in held_out(len(scores), most=20):
        missed[out] -= regression(fitted.setting_).fit(known[~out], scores[~out]).predict(known[out])
    return mean, (_modes(missed) @ axes).reshape(-1, *usual.shape)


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
    _, sizes, axes = np.linalg.svd(offsets / np.sqrt(len(offsets) - 1), full_matrices=False)
    count = np.searchsorted(compactness(sizes**2), KEPT_VARIANCE) if sizes.any() else 0
    return sizes[:count, None] * axes[:count]
