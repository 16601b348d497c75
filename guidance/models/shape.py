"""A Gaussian over shapes whose posterior is a model of the same kind. Baka (2012), chapter 5."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from scipy.special import chdtri

from guidance.arrays import Floats, Ints, Mask
from guidance.errors import Refusal
from guidance.geometry.pose import best_fit, transform
from guidance.models.alignment import aligned
from guidance.models.smooth import smooth_basis

# A measurement said to be exact is taken to be this good, so that it can be whitened like any other.
EXACT_MM2 = 1e-12
IMPLAUSIBLE_SD = 7.0


@dataclass(frozen=True, eq=False)
class ShapeModel:
    """shape = mean + sum(coefficient * mode) + residual, with standard normal coefficients, in millimetres.

    The residual is independent from point to point. Nothing here forms a points-by-points matrix.

    Attributes
    ----------
    mean : (points, 3) ndarray
    modes : (modes, points, 3) ndarray
    residual_mm2 : (points, 3, 3) ndarray or None

    Examples
    --------
    >>> import guidance, numpy as np
    >>> shapes = np.random.default_rng(0).normal(size=(20, 500, 3))
    >>> posterior = guidance.ShapeModel.fit(shapes).condition([4, 90], shapes[0, [4, 90]], 0.25 * np.eye(3))
    >>> posterior.mean.shape, posterior.point_covariances().shape
    ((500, 3), (500, 3, 3))
    """

    mean: Floats
    modes: Floats
    residual_mm2: Floats | None = None

    @classmethod
    def fit(
        cls, shapes: ArrayLike, align: bool = False, *, scale: bool = False, align_on: ArrayLike | None = None
    ) -> "ShapeModel":
        """From (shapes, points, 3) in correspondence. The covariance is exactly the N-1 sample covariance.

        `align` first removes pose, and `scale` size too. `align_on` aligns on those points alone, which widens the
        model to cover the error of a pose that will be taken from them.
        """
        shapes = _finite(shapes, "shapes")
        if shapes.ndim != 3 or shapes.shape[2] != 3 or not shapes.shape[1]:
            raise Refusal(f"shapes must be an array of (shapes, points, 3), not {shapes.shape}")
        if len(shapes) < 2:
            raise Refusal(f"a model needs at least 2 shapes, not {len(shapes)}")
        if align or scale or align_on is not None:
            shapes = aligned(shapes, scale, None if align_on is None else _indices(align_on, shapes.shape[1]))
        mean = shapes.mean(axis=0)
        return cls(mean, (shapes - mean) / np.sqrt(len(shapes) - 1)).principal()

    def condition(self, indices: ArrayLike, points: ArrayLike, covariances: ArrayLike) -> "ShapeModel":
        """The model given that points (k,) were measured at (k, 3), with noise (k, 3, 3) in mm².

        One (3, 3) covariance or one variance stands for all. Give a direction that was not measured a huge variance.
        """
        indices, points, noise = self._observations(indices, points, covariances)
        if self.residual_mm2 is not None:
            first = np.zeros(len(indices), bool)
            first[np.unique(indices, return_index=True)[1]] = True
            if not first.all():  # measurements of one point share its residual, so they are taken in turn
                once = self.condition(indices[first], points[first], noise[first])
                return once.condition(indices[~first], points[~first], noise[~first])

        whiten, root, coefficients, _ = self._solve(indices, points, noise)
        mean = self.instance(coefficients)
        modes = np.tensordot(solve_triangular(root, np.eye(len(root))).T, self.modes, 1)
        if self.residual_mm2 is None:
            return ShapeModel(mean, modes)
        # A measured point's own residual takes up its share of what the modes leave.
        residual = self.residual_mm2.copy()
        gain = residual[indices] @ whiten.mT @ whiten
        mean[indices] += np.einsum("kij,kj->ki", gain, points - mean[indices])
        modes[:, indices] -= np.einsum("kij,mkj->mki", gain, modes[:, indices])
        residual[indices] -= gain @ residual[indices]
        return ShapeModel(mean, modes, residual)

    def coefficients(self, indices: ArrayLike, points: ArrayLike, covariances: ArrayLike) -> Floats:
        """The most probable (modes,) coefficients, for measurements of distinct points as in `condition`."""
        return self._solve(*self._observations(indices, points, covariances))[2]

    def misfit(self, indices: ArrayLike, points: ArrayLike, covariances: ArrayLike) -> float:
        """The squared Mahalanobis distance of measurements of distinct points from what the model expects."""
        return self._solve(*self._observations(indices, points, covariances))[3]

    def placed_on(
        self, indices: ArrayLike, points: ArrayLike, covariances: ArrayLike, *, check: bool = False
    ) -> "ShapeModel":
        """Like `condition`, for points measured in another frame. The result is in that frame.

        The pose is estimated with the shape, so its error is part of the regions. `check` refuses points that no
        likely shape would give: misnumbered ones, say, which would give a shape that only looks certain.
        """
        indices, points, noise = self._observations(indices, points, covariances)
        if len(indices) < 3 or np.linalg.matrix_rank(points - points.mean(axis=0), tol=1e-3) < 2:
            raise Refusal("a pose needs at least 3 measured points that are not on one line")
        observed = self.at(indices)
        weights = 1 / np.maximum(np.trace(noise + observed.point_covariances(), axis1=1, axis2=2), EXACT_MM2)
        move = best_fit(observed.mean, points, weights)
        for _ in range(3):  # the turn is linearised, so refine it until what is left of it is small
            free = observed.moved(move).with_free_pose()
            found = free.coefficients(np.arange(len(indices)), points, noise)
            move = best_fit(observed.instance(found[:-6]), free.instance(found))
        prior = self.moved(move).with_free_pose()
        if check:
            *_, coefficients, misfit = prior._solve(indices, points, noise)
            # Twice what a Gaussian allows once in 10,000 times, since real people have heavier tails.
            if misfit > 2 * chdtri(3 * len(indices) - 6, 1e-4) or abs(coefficients).max() > IMPLAUSIBLE_SD:
                raise Refusal("the points fit no shape of this model; check their numbers, units, noise and side")
        return prior.condition(indices, points, noise)

    def instance(self, coefficients: Floats) -> Floats:
        """(..., modes) coefficients, in standard deviations, to (..., points, 3) shapes."""
        return self.mean + np.tensordot(coefficients, self.modes, 1)

    def sample(self, count: int, random: np.random.Generator) -> Floats:
        """(count, points, 3) random shapes."""
        shapes = self.instance(random.standard_normal((count, len(self.modes))))
        if self.residual_mm2 is None:
            return shapes
        variances, axes = np.linalg.eigh(self.residual_mm2)
        return shapes + np.einsum("pij,spj->spi", axes, random.normal(size=shapes.shape) * np.sqrt(variances.clip(0)))

    def point_covariances(self) -> Floats:
        """(points, 3, 3), in mm²."""
        by_point = self.modes.transpose(1, 0, 2)
        return by_point.mT @ by_point + (0 if self.residual_mm2 is None else self.residual_mm2)

    def ellipsoids(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """Each point's confidence region: half-axes (points, 3) in mm, and their directions as columns."""
        variances, axes = np.linalg.eigh(self.point_covariances())
        return np.sqrt(chdtri(3, 1 - level) * variances.clip(0)), axes

    def contains(self, shape: Floats, level: float = 0.95) -> Mask:
        """For each point of a shape, whether it lies in its confidence region."""
        half_axes, axes = self.ellipsoids(level)
        offsets = np.einsum("pij,pi->pj", axes, shape - self.mean)
        return (offsets**2 / np.maximum(half_axes**2, EXACT_MM2)).sum(axis=1) <= 1

    def most_informative(self, noise_mm2: float, candidates: ArrayLike | None = None) -> int:
        """The point whose measurement, with this variance, would take most off the shape's total variance."""
        indices = np.arange(len(self.mean)) if candidates is None else _indices(candidates, len(self.mean))
        among = self.at(indices)
        by_point, flat = among.modes.transpose(1, 0, 2), self._flat_modes
        # Each candidate's covariance with the whole shape, times its own transpose.
        reach = np.tensordot(flat @ flat.T, among.modes, 1).transpose(1, 2, 0) @ by_point
        if among.residual_mm2 is not None:
            own, shared = among.residual_mm2, by_point.mT @ by_point
            reach += own @ shared + shared @ own + own @ own
        measured = among.point_covariances() + max(noise_mm2, EXACT_MM2) * np.eye(3)
        return int(indices[np.trace(np.linalg.solve(measured, reach), axis1=1, axis2=2).argmax()])

    @property
    def variances_mm2(self) -> Floats:
        """What each mode adds to the variance, summed over the points."""
        return np.einsum("mpi,mpi->m", self.modes, self.modes)

    def principal(self, count: int | None = None) -> "ShapeModel":
        """The same Gaussian with orthogonal modes, largest first; with `count`, only that many of them."""
        flat = self._flat_modes
        variances, directions = np.linalg.eigh(flat @ flat.T)
        kept = directions[:, variances > 1e-14 * variances.max(initial=0)][:, ::-1][:, :count]
        return replace(self, modes=np.tensordot(kept.T, self.modes, 1))

    def at(self, indices: Ints) -> "ShapeModel":
        """The model of these points alone, with the same coefficients."""
        residual = None if self.residual_mm2 is None else self.residual_mm2[indices]
        return ShapeModel(self.mean[indices], self.modes[:, indices], residual)

    def moved(self, a_from_b: Floats) -> "ShapeModel":
        linear = a_from_b[:3, :3]
        residual = None if self.residual_mm2 is None else linear @ self.residual_mm2 @ linear.T
        return ShapeModel(transform(a_from_b, self.mean), self.modes @ linear.T, residual)

    def with_residual(self, variance_mm2: Floats | float) -> "ShapeModel":
        """Adds variance, for all points or for each, that is alike in every direction and shared by no two points."""
        added = np.broadcast_to(variance_mm2, len(self.mean))[:, None, None] * np.eye(3)
        return replace(self, residual_mm2=added if self.residual_mm2 is None else self.residual_mm2 + added)

    def with_smooth_term(self, sd_mm: float, length_mm: float, functions: int = 30) -> "ShapeModel":
        """Adds a Gaussian process for what few training shapes miss: `sd_mm` on each axis, alike over `length_mm`.

        It appends 3 modes for each basis function. What those cannot express goes to the residual.
        """
        basis = smooth_basis(self.mean, length_mm, functions)
        modes = np.einsum("fp,ai->fapi", sd_mm * basis, np.eye(3)).reshape(-1, *self.mean.shape)
        widened = replace(self, modes=np.concatenate([self.modes, modes]))
        return widened.with_residual(sd_mm**2 * (1 - (basis**2).sum(axis=0)).clip(0))

    def with_free_pose(self, shift_sd_mm: float = 100.0, turn_sd_rad: float = 0.5) -> "ShapeModel":
        """Appends 6 modes: shifts along the axes, then small turns about them."""
        shifts = np.broadcast_to(np.eye(3)[:, None], (3, *self.mean.shape))
        turns = np.cross(shifts, self.mean - self.mean.mean(axis=0))
        return replace(self, modes=np.concatenate([self.modes, shift_sd_mm * shifts, turn_sd_rad * turns]))

    @property
    def _flat_modes(self) -> Floats:
        return self.modes.reshape(len(self.modes), self.mean.size)

    def _observations(
        self, indices: ArrayLike, points: ArrayLike, covariances: ArrayLike
    ) -> tuple[Ints, Floats, Floats]:
        indices = _indices(indices, len(self.mean))
        count = len(indices)
        points, noise = _finite(points, "points"), _finite(covariances, "covariances")
        if not count and not points.size:
            return indices, np.empty((0, 3)), np.empty((0, 3, 3))
        if points.shape != (count, 3) or noise.shape not in ((), (3, 3), (count, 3, 3)):
            raise Refusal(
                f"{count} indices need points ({count}, 3) and covariances ({count}, 3, 3), "
                f"not {points.shape} and {noise.shape}"
            )
        noise = np.broadcast_to(noise if noise.ndim else noise * np.eye(3), (count, 3, 3))
        rounding = 1e-6 * np.abs(noise).max(axis=(1, 2))
        wrong = (np.abs(noise - noise.mT).max(axis=(1, 2)) > rounding) | (np.linalg.eigvalsh(noise)[:, 0] < -rounding)
        if wrong.any():
            raise Refusal(f"the covariance of point {indices[wrong][0]} is not symmetric positive semi-definite")
        return indices, points, noise

    def _solve(self, indices: Ints, points: Floats, noise: Floats) -> tuple[Floats, Floats, Floats, float]:
        """Each measurement's whitening, a triangular root of the coefficients' precision, their mean, the misfit."""
        variances, axes = np.linalg.eigh(noise if self.residual_mm2 is None else noise + self.residual_mm2[indices])
        whiten = axes.mT / np.sqrt(np.maximum(variances, EXACT_MM2))[:, :, None]
        count = len(self.modes)
        system = whiten @ np.dstack([self.modes[:, indices].transpose(1, 2, 0), points - self.mean[indices]])
        # QR, because the normal equations would square the huge weights of nearly exact measurements.
        stacked = np.vstack([system.reshape(-1, count + 1), np.eye(count, count + 1)])
        factor = np.asarray(np.linalg.qr(stacked, mode="r"))
        root = factor[:count, :count]
        return whiten, root, solve_triangular(root, factor[:count, count]), float((factor[count:, count] ** 2).sum())


def _finite(values: ArrayLike, name: str) -> Floats:
    try:
        array = np.asarray(values, dtype=float)
    except ValueError:
        raise Refusal(f"{name} must be numbers, with the same count of points in each") from None
    if not np.isfinite(array).all():
        raise Refusal(f"{name} hold a value that is not finite")
    return array


def _indices(values: ArrayLike, points: int) -> Ints:
    indices = np.asarray(values)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise Refusal("indices must be a list of whole numbers")
    outside = indices[(indices < 0) | (indices >= points)]
    if len(outside):
        raise Refusal(f"there is no point {outside[0]}: the model's points are 0 to {points - 1}")
    return indices.astype(int)
