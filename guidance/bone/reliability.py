"""How wrong a placed bone may be: the solver's covariance, and the signs of a wrong match."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

from guidance.arrays import Floats, Ints
from guidance.bone.fitting import Fit
from guidance.bone.state import by_state
from guidance.estimation.loss import BELIEVED, WITHDRAWN
from guidance.geometry.pose import transform

TOLERANCE_MM = 2.0
CALIBRATION_MM = 0.2  # what the cameras' own error adds to every point
EDGE_BIAS_MM = 0.15  # an error common to all edges, which no number of them averages away
SAMPLES = 150
SCATTER = 0.36  # the standard deviation of the logarithm of the real RMS error over the predicted one
# Right fits have 0.75 to 1 of their outline on edges. The best wrong ones reach 0.85, but under strain.
AGREEMENT_IF_FLEXIBLE, AGREEMENT_IF_RIGID = 0.73, 0.69  # at which right and wrong are equally likely
AGREEMENT_WIDTH, STRAIN_COST = 0.022, 0.002
LOST_BELOW = 0.55
RIVAL_SCORE = 3.5  # a fit that scores this much less is e times less likely


@dataclass(frozen=True)
class Verdict:
    """By default, of a bone that is not placed."""

    reliability: float = 0.0  # the probability that the surface is within TOLERANCE_MM RMS of the real one
    on_edges: float = 0.0  # the probability that its outlines are the bone's, whatever its depth
    lost: bool = True  # beyond following, so that it has to be searched for
    reason: str | None = None

    @property
    def agreeing(self) -> bool:
        return self.on_edges > 0.5

    @property
    def drawn(self) -> bool:
        """Reliability does not decide, since in one view it is low even when the outline is right."""
        return self.on_edges >= WITHDRAWN


def error_sd_mm(fit: Fit, vertices: Ints) -> Floats:
    """Of these vertices, along their normals."""
    bone, state, covariance, rotation = fit.bone, fit.slot.state, fit.covariance, fit.world_from_bone[:3, :3]
    normals, arms = bone.mesh.normals[vertices], (bone.mesh.vertices_mm[vertices] - bone.mesh.centre_mm) @ rotation.T
    by_shape = np.einsum("vi,vik->vk", normals.astype(np.float32), bone.modes[vertices])
    rows = np.concatenate([by_shape, by_state(arms, normals @ rotation.T, state)], axis=1, dtype=np.float32)
    unused = np.r_[bone.mode_count : len(covariance) - len(state), -6:0]
    kept = np.delete(np.delete(covariance.astype(np.float32), unused, axis=0), unused, axis=1)
    systematic_mm = EDGE_BIAS_MM * rows[:, -6:] @ fit.outlines.state_by_edge_shift
    random_mm2 = np.einsum("vk,vk->v", rows @ kept, rows)
    return np.sqrt(systematic_mm**2 + random_mm2 + bone.residual_mm[vertices] ** 2 + CALIBRATION_MM**2)


def doubt(fits: Sequence[Fit]) -> float:
    """The probability that a quite different fit, and not the first, is the right one."""
    rivals = [found.score for found in fits[1:] if found.gap_mm(fits[0]) > TOLERANCE_MM]
    return float(expit((max(rivals, default=-np.inf) - fits[0].score) / RIVAL_SCORE))


def _in_sight(fit: Fit) -> Ints:
    """A sample of the vertices that lie within every view's field."""
    points_mm, pose = fit.bone.mesh.vertices_mm, fit.world_from_bone
    vertices = np.arange(0, len(points_mm), len(points_mm) // SAMPLES + 1)
    for view in fit.views:
        column, row = np.rint(view.camera.project(transform(pose, points_mm[vertices]))).T
        within = (column >= 0) & (row >= 0) & (column < view.camera.columns) & (row < view.camera.rows)
        vertices = vertices[within][view.edges.field[row[within].astype(int), column[within].astype(int)]]
    return vertices


def judge(fit: Fit, doubt: float = 0.0, proven: bool = False) -> Verdict:
    """A shape is `proven` once it has agreed with several frames."""
    name, count, support, sighted = fit.bone.name, fit.bone.mode_count, fit.outlines.support, _in_sight(fit)
    if len(sighted) < SAMPLES / 10:
        return Verdict(reason=f"the {name} is outside view {support.argmin() + 1}")
    error_mm = np.sqrt(np.mean(error_sd_mm(fit, sighted) ** 2))
    # A flexible model can be bent onto another bone's edges, but only with larger coefficients than a real bone needs.
    measured = count - np.trace(fit.covariance[:count, :count])  # how many of its freedoms the edges fix
    strain = max(fit.coefficients @ fit.coefficients - measured / 2, 0)
    agreement = 0.7 * support.mean() + 0.3 * support.min() - STRAIN_COST * strain
    needed = AGREEMENT_IF_RIGID if proven or not count else AGREEMENT_IF_FLEXIBLE
    on_edges = float(expit((agreement - needed) / AGREEMENT_WIDTH))
    chances = {
        f"the {name}'s outline is off the edges in view {support.argmin() + 1}": on_edges,
        f"these views do not fix the {name}'s place": ndtr(np.log(TOLERANCE_MM / error_mm) / SCATTER),
        f"the {name} fits another way nearly as well": 1 - doubt,
    }
    reliability = float(np.prod(list(chances.values())))
    worst = min(chances, key=chances.__getitem__)
    return Verdict(reliability, on_edges, bool(agreement < LOST_BELOW), worst if reliability < BELIEVED else None)
