"""The prior on one patient's tree: how it differs from the CT, beats and breathes.

    displacement = mismatch + contraction * systole + harmonics(phase) + breath * breathing + rest

Each term is a smooth 3D field, held as coefficients of one basis. All but `rest` belong to the patient and form the
window's shared block; the weights that multiply them, and `rest`, belong to a frame. Sizes follow Baka (2012, chapter
7): about 4.4 mm of motion over the cycle, 2.5 mm of it particular to the patient and 1 mm that no model catches.
"""

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from guidance.arrays import Floats
from guidance.coronary.model.contraction import beat_weights, contraction_fields
from guidance.coronary.model.state import Beat
from guidance.coronary.model.vessels import Vessels
from guidance.estimation.gaussian import inverse
from guidance.estimation.window import Transition
from guidance.geometry.tree import TreeMotion

# The shared block, field by field, and how many of the smoothest basis functions each may use.
MISMATCH, SYSTOLE, BREATHING = 0, 1, 6  # the harmonics lie between
FIELD_MODES = (46, 24, 14, 14, 7, 7, 4)

# Gaussian kernels, as {length in mm: standard deviation in mm along each axis}.
KERNELS_MM = {
    "basis": {40: 2.0, 15: 1.3, 7: 0.7},
    "mismatch": {40: 1.2, 15: 0.5, 7: 0.18},
    "systole": {200: 4.5, 40: 2.3, 15: 0.6},
    "first harmonic": {200: 1.2, 40: 1.0, 15: 0.3},
    "second harmonic": {200: 0.6, 40: 0.5},
    "breathing": {200: 0.2, 40: 0.03},
    "surprise": {200: 1.2, 40: 2.5, 15: 1.0, 7: 0.2},
    "rest": {200: 0.3, 40: 0.35, 15: 0.15, 7: 0.08},
}
AMPLITUDES = (0.5, 0.9, 1.0)  # relative spread of shortening, narrowing and twist between patients
POSTURE_RAD = np.radians(6.0)
HELD_MM = 0.3
STRAIN, SYSTOLIC_STRAIN = 0.02, 0.03
BREATH_DIRECTION = np.array([0, -0.25, -1.0])  # 4.9 mm down and 1.3 mm forward (Shechter 2004, IEEE TMI 23:1046)
BREATH_TURN_RAD_MM = np.radians(1.5) / 4.9  # about each axis, from the same
# The contraction at which the shape was captured, as mean and standard deviation: CT aims for diastole.
CAPTURED_AT = {"ct": (0.2, 0.25), "angiogram": (0.4, 0.35)}


class MotionModel:
    def __init__(self, vessels: Vessels, trained: TreeMotion | None = None, captured: Floats | None = None) -> None:
        """`captured` is the weight of each field in the shape that `vessels` has, if that is known."""
        self.vessels = vessels
        self._at = vessels.points_mm[vessels.nodes] - vessels.points_mm.mean(axis=0)
        squared_mm = cdist(self._at, self._at, "sqeuclidean")
        if vessels.source == "angiogram":
            # Vessels that cross in a picture lie apart in the chest, and the tree is all that tells of it.
            squared_mm += 0.1 * _squared_detour_mm(vessels, squared_mm)
        reaches = {reach for kernel in KERNELS_MM.values() for reach in kernel}
        grams = {reach: np.exp(np.maximum(squared_mm / (-2 * reach**2), -30), dtype=np.float32) for reach in reaches}
        self.node_basis = self._smoothest_functions(
            np.sum([size**2 * grams[reach] for reach, size in KERNELS_MM["basis"].items()], axis=0)
        )
        self._unit_kernels = {
            reach: _positive(self.coefficients(self.coefficients(gram).T)) for reach, gram in grams.items()
        }
        self.basis = np.column_stack([vessels.to_points(column) for column in self.node_basis.T])
        self.signature = self.coefficients(self._at**2).ravel()  # of the tree and of the basis
        self.modes = self.basis.shape[1]
        self.sizes = 3 * np.minimum(FIELD_MODES, self.modes)
        self.starts = np.r_[0, np.cumsum(self.sizes)]
        self._used = np.arange(3 * self.modes) < self.sizes[:, None]
        self.rest_variance = np.repeat(np.diag(self._kernel("rest")), 2) + 1e-5  # of the image coefficients
        self.surprise_variance = np.repeat(np.diag(self._kernel("surprise")), 2)
        self.mean, self.covariance = self._prior(vessels, trained, captured)
        self._field_variance = self.fields(np.diag(self.covariance)).mean(axis=2)
        self._mismatch_information = inverse(self.covariance[: self.sizes[MISMATCH], : self.sizes[MISMATCH]])

    def fields(self, shared: Floats) -> Floats:
        """The shared block as (fields, modes, 3), with zeros for the modes that a field does not use."""
        fields = np.zeros(self._used.shape)
        fields[self._used] = shared
        return fields.reshape(len(fields), -1, 3)

    def bent(self, shared: Floats) -> float:
        """The squared Mahalanobis distance of a patient's shape from the prior."""
        change = (shared - self.mean)[: self.sizes[MISMATCH]]
        return float(change @ self._mismatch_information @ change)

    def product_variance(self, beat: Beat) -> Floats:
        """Of the image coefficients: unknown weights times unknown fields, which a linearisation leaves out."""
        return np.repeat(beat.covariance.diagonal() @ self._field_variance[SYSTOLE:BREATHING], 2)

    def unlearning(self, held: Floats) -> Transition:
        """Draws the fields anew from the prior, given their values at the nodes as far as those are `held`, 0 to 1."""
        gram = np.kron((self.node_basis.T * held) @ self.node_basis, np.eye(3))
        spreads_mm = [HELD_MM] * BREATHING + [HELD_MM / 10]
        holding = block_diag(*(gram[:size, :size] / mm**2 for size, mm in zip(self.sizes, spreads_mm, strict=True)))
        freed = inverse(holding + inverse(self.covariance))
        kept = freed @ holding
        return Transition(kept, self.mean - kept @ self.mean, freed)

    def coefficients(self, at_nodes: Floats) -> Floats:
        """Least-squares coefficients, (..., modes, d), of fields given as (..., nodes, d)."""
        return self.node_basis.T @ at_nodes / len(self.node_basis)

    def _pack(self, fields: Floats) -> Floats:
        return fields.reshape(*fields.shape[:-2], 3 * self.modes)[..., self._used]

    def _kernel(self, name: str) -> Floats:
        """The covariance of one axis's coefficients."""
        return np.sum([size**2 * self._unit_kernels[reach] for reach, size in KERNELS_MM[name].items()], axis=0)

    def _smoothest_functions(self, gram: Floats) -> Floats:
        """The constant, the linear functions, then the kernel's eigenfunctions; each has unit RMS over the nodes."""
        count = len(self._at)
        directions, spread, _ = np.linalg.svd(self._at - self._at.mean(axis=0), full_matrices=False)
        affine = np.c_[np.full(count, count**-0.5), directions[:, spread > 1e-3 * spread[0]]]
        others = max(min(FIELD_MODES[MISMATCH], count // 2) - affine.shape[1], 0)
        # Subspace iteration, since a roadmap builds this between two frames.
        span = np.random.default_rng(0).normal(size=(count, min(others + 12, count - affine.shape[1])))
        for _ in range(2):
            span = np.linalg.qr(np.c_[affine, gram @ span])[0][:, affine.shape[1] :]
        smooth = span @ np.linalg.eigh(span.T @ gram @ span)[1][:, ::-1]
        return np.c_[affine, smooth[:, :others]] * np.sqrt(count)

    def _prior(self, vessels: Vessels, trained: TreeMotion | None, captured: Floats | None) -> tuple[Floats, Floats]:
        count = len(self.sizes)
        mean = np.zeros((count, self.modes, 3))
        mean[BREATHING, 0] = BREATH_DIRECTION
        shapes = self.coefficients(contraction_fields(self._at))
        mean[SYSTOLE] = shapes.sum(axis=0)

        def only(field: int, coefficients: Floats) -> Floats:
            """Directions of variation, as rows of the shared block, in one field alone."""
            rows = np.zeros((len(coefficients), *mean.shape))
            rows[:, field] = coefficients
            return self._pack(rows)

        turns = np.cross(np.eye(3)[:, None], self._at)
        strains = STRAIN * np.einsum("pi,jk->ijpk", self._at, np.eye(3)).reshape(9, -1, 3)
        directions = [only(MISMATCH, self.coefficients(np.r_[POSTURE_RAD * turns, strains]))]
        directions.append(only(BREATHING, self.coefficients(BREATH_TURN_RAD_MM * turns)))
        directions.append(only(SYSTOLE, self.coefficients(strains * SYSTOLIC_STRAIN / STRAIN)))
        share = np.ones(count)
        if trained is None:
            directions.append(only(SYSTOLE, np.array(AMPLITUDES)[:, None, None] * shapes))
        else:
            learnt = self._from_trained(vessels, trained)
            mean[:BREATHING] = learnt[0, :BREATHING]
            directions.append(self._pack(learnt[1:]))
            share[SYSTOLE:BREATHING] = 0.6 if len(learnt) > 1 else 1.0  # trained modes explain the remainder
        stacked = np.vstack(directions)
        covariance = stacked.T @ stacked
        names = ("mismatch", "systole", *["first harmonic"] * 2, *["second harmonic"] * 2, "breathing")
        kernels = {name: np.kron(self._kernel(name), np.eye(3)) for name in set(names)}
        for name, start, size, scale in zip(names, self.starts, self.sizes, share, strict=False):
            own = slice(start, start + size)
            covariance[own, own] += scale**2 * kernels[name][:size, :size] + 1e-6 * np.eye(size)
        # Only the product of breath and field is seen, so the field's descent is held at one.
        descent = self.starts[BREATHING] + 2
        covariance[descent] *= 0.1
        covariance[:, descent] *= 0.1

        # The captured shape already holds some of the motion, which the mismatch has to undo.
        contraction, spread = CAPTURED_AT[vessels.source]
        if trained:  # its displacements are from the CT, at whatever phase that was taken
            contraction, spread = 0.0, spread / 2
        if captured is None:
            captured = contraction * np.eye(count)[SYSTOLE]
        packed, unsure = self._pack(mean), spread * only(MISMATCH, mean[None, SYSTOLE])
        for rows in (packed, covariance, covariance.T):
            for field in range(SYSTOLE, count):
                rows[: self.sizes[field]] -= captured[field] * rows[self.starts[field] : self.starts[field + 1]]
        return packed, covariance + unsure.T * unsure

    def _from_trained(self, vessels: Vessels, trained: TreeMotion) -> Floats:
        """A population's mean and modes as (1 + modes, fields, basis modes, 3)."""
        distance, nearest = KDTree(trained.points_mm).query(vessels.points_mm[vessels.nodes], k=[1, 2, 3])
        weights = 1 / (distance + 0.5) ** 2
        borrow = np.zeros((len(self._at), len(trained.points_mm) + 1))
        np.put_along_axis(borrow, nearest, weights / weights.sum(axis=1, keepdims=True), axis=1)
        spatial = self.coefficients(borrow[:, :-1]) @ np.r_[trained.mean_mm[None], trained.modes_mm]
        phases = np.arange(spatial.shape[1]) / spatial.shape[1]
        design = np.column_stack([np.ones(len(phases)), beat_weights(phases)])
        # The harmonics overlap the waveform; a penalty leaves them only what it cannot express.
        penalty = 0.1 * len(phases) * np.diag([0, 1e-6, 1, 1, 1, 1])
        fields = np.einsum("ft,stkc->sfkc", np.linalg.solve(design.T @ design + penalty, design.T), spatial)
        return np.concatenate([fields, np.zeros_like(fields[:, :1])], axis=1)


def _positive(covariance: Floats) -> Floats:
    """A kernel of distances through a tree can have small negative eigenvalues."""
    values, vectors = np.linalg.eigh(covariance)
    return (vectors * np.maximum(values, 0)) @ vectors.T


def _squared_detour_mm(vessels: Vessels, squared_mm: Floats) -> Floats:
    """How much longer the way through the tree is than the straight line, for each pair of nodes."""
    count = len(vessels.parent)
    upstream = np.eye(count)
    for node, parent in enumerate(vessels.parent):
        if parent >= 0:
            upstream[node] += upstream[parent]
    steps_mm = vessels.along_mm - vessels.along_mm[vessels.parent] * (vessels.parent >= 0)
    through = vessels.along_mm[:, None] + vessels.along_mm - 2 * (upstream * steps_mm) @ upstream.T
    return np.maximum(through**2 - squared_mm, 0)
