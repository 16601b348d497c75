"""How wrong a placed bone may be: the solver's covariance, and the signs of a wrong match."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

from guidance.arrays import Floats, Ints
from guidance.bone.outlines import Outlines, View, by_state
from guidance.bone.shape import Bone
from guidance.estimation.loss import BELIEVED, WITHDRAWN
from guidance.estimation.window import Window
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


def error_sd_mm(outlines: Outlines, state: Floats, covariance: Floats, vertices: Ints) -> Floats:
    """Of these vertices along their normals, from the covariance of [shared, state]."""
    bone, rotation = outlines.bone, outlines.pose(state)[:3, :3]
    normals, arms = bone.mesh.normals[vertices], (bone.mesh.vertices_mm[vertices] - bone.mesh.centre_mm) @ rotation.T
    by_shape = np.einsum("vi,vik->vk", normals.astype(np.float32), bone.modes[vertices])
    rows = np.concatenate([by_shape, by_state(arms, normals @ rotation.T, state)], axis=1, dtype=np.float32)
    unused = np.r_[bone.mode_count : len(covariance) - len(state), -6:0]
    kept = np.delete(np.delete(covariance.astype(np.float32), unused, axis=0), unused, axis=1)
    systematic_mm = EDGE_BIAS_MM * rows[:, -6:] @ outlines.state_by_edge_shift
    return np.sqrt(
        systematic_mm**2
        + np.einsum("vk,vk->v", rows @ kept, rows)
        + bone.residual_mm[vertices] ** 2
        + CALIBRATION_MM**2
    )


def _in_sight(bone: Bone, world_from_bone: Floats, views: Sequence[View]) -> Ints:
    """A sample of the vertices that lie within every view's field."""
    vertices = np.arange(0, len(bone.mesh.vertices_mm), len(bone.mesh.vertices_mm) // SAMPLES + 1)
    for view in views:
        column, row = np.rint(view.camera.project(transform(world_from_bone, bone.mesh.vertices_mm[vertices]))).T
        within = (column >= 0) & (row >= 0) & (column < view.camera.columns) & (row < view.camera.rows)
        vertices = vertices[within][view.edges.field[row[within].astype(int), column[within].astype(int)]]
    return vertices


def judge(
    outlines: Outlines,
    window: Window,
    covariance: Floats,
    views: Sequence[View],
    doubt: float = 0.0,
    proven: bool = False,
) -> Verdict:
    """Of the window's newest frame. A shape is `proven` once it has agreed with several frames."""
    shared, state = window.shared, window.newest
    sighted = _in_sight(outlines.bone, outlines.pose(state), views)
    name, support = outlines.bone.name, outlines.support
    if len(sighted) < SAMPLES / 10:
        return Verdict(reason=f"the {name} is outside view {support.argmin() + 1}")
    error_mm = np.sqrt(np.mean(error_sd_mm(outlines, state, covariance, sighted) ** 2))
    # A flexible model can be bent onto another bone's edges, but only with larger coefficients than a real bone needs.
    count = outlines.bone.mode_count
    measured = count - np.trace(covariance[:count, :count])  # how many of its freedoms the edges fix
    strain = max(shared[:count] @ shared[:count] - measured / 2, 0)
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
