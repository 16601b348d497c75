import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from guidance.models.folds import LeavingOut, held_out
from guidance.models.regression import Ridge

FOLDS = held_out(14, np.arange(14) ** 2 % 5)  # of unequal sizes


@pytest.mark.parametrize("values", [4, 40])
def test_a_ridges_misses_are_those_of_fitting_again_without_each_fold(values):
    random = np.random.default_rng(0)
    inputs, outputs = random.normal(5, 2, (14, values)), random.normal(3, 1, (14, 6))
    missed = Ridge(0.7).fit(inputs, outputs).misses(inputs, outputs, FOLDS)
    for out in FOLDS:
        assert_allclose(missed[out], outputs[out] - Ridge(0.7).fit(inputs[~out], outputs[~out]).predict(inputs[out]))


@pytest.mark.parametrize("values", [4, 40])
def test_the_surprise_is_that_of_the_gaussian_that_the_other_samples_make(values):
    samples = np.random.default_rng(1).normal(5, 2, (14, values))
    for out in FOLDS:
        mean = samples[~out].mean(axis=0)
        covariance = np.eye(values) + 0.3 * (samples[~out] - mean).T @ (samples[~out] - mean)
        expected = -2 * multivariate_normal(mean, covariance).logpdf(samples[out]) - values * np.log(2 * np.pi)
        assert LeavingOut(samples).surprise(out, 0.3) == pytest.approx(expected.sum())
