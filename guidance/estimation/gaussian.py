"""Small dense Gaussians, on LAPACK without the checks that take longer than the sums."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from guidance.arrays import Floats


@dataclass(frozen=True, eq=False)
class Gaussian:
    mean: Floats
    covariance: Floats

    @cached_property
    def information(self) -> Floats:
        return inverse(self.covariance)

    @cached_property
    def potential(self) -> Floats:
        return self.information @ self.mean

    def squared_distance(self, value: Floats) -> float:
        """Mahalanobis."""
        departure = value - self.mean
        return float(departure @ self.information @ departure)

    def marginal(self, part: slice) -> "Gaussian":
        return Gaussian(self.mean[part], self.covariance[part, part])

    def given(self, rows: Floats, observed: Floats, noise: Floats) -> "Gaussian":
        """After measuring `rows @ x` with this noise covariance: a Kalman step."""
        spread = rows @ self.covariance
        gain = np.linalg.solve(spread @ rows.T + noise, spread).T
        return Gaussian(self.mean + gain @ (observed - rows @ self.mean), self.covariance - gain @ spread)

    def with_marginal(self, rows: Floats, known: "Gaussian", noise_variance: Floats | float = 0.0) -> "Gaussian":
        """With `rows @ x`, plus independent noise, distributed as `known`, and all else as before, given that."""
        spread = rows @ self.covariance
        foreseen = spread @ rows.T + noise_variance * np.eye(len(rows))
        gain = solve(foreseen, spread).T
        return Gaussian(
            self.mean + gain @ (known.mean - rows @ self.mean),
            self.covariance + gain @ (known.covariance @ gain.T - spread),
        )


def cholesky(positive_definite: Floats, overwrite: bool = False) -> Floats:
    """The lower factor, of which only the lower triangle is to be read if `overwrite` is set."""
    factor, failure = lapack.dpotrf(positive_definite, lower=1, overwrite_a=overwrite, clean=not overwrite)
    if failure:
        raise np.linalg.LinAlgError("a covariance or information matrix is not positive definite")
    return factor


def inverse(positive_definite: Floats) -> Floats:
    root = lapack.dtrtri(cholesky(positive_definite), lower=1, overwrite_c=1)[0]
    return root.T @ root


def solve(positive_definite: Floats, right: Floats) -> Floats:
    return lapack.dpotrs(cholesky(positive_definite.T), right, lower=1)[0]
