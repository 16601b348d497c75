import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from sklearn import linear_model
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline

from guidance import Refusal
from guidance.models.regression import MLPCR, PCR, PLS, REGRESSIONS, MAPRidge, Ridge


def pairs(seed=0, samples=40, noise=0.1):
    random = np.random.default_rng(seed)
    hidden = random.normal(size=(samples, 3)) * [3, 2, 1]
    x, y = (hidden @ random.normal(size=(3, size)) + 5 for size in (60, 45))
    return x + noise * random.normal(size=x.shape), y + noise * random.normal(size=y.shape)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Ridge(0.7), linear_model.Ridge(0.7 * 29)),
        (MAPRidge(0.7), linear_model.Ridge(0.7 * 29)),
        (PCR(4), make_pipeline(PCA(4), linear_model.LinearRegression())),
        (MLPCR(4), make_pipeline(PCA(4), linear_model.LinearRegression())),
        (PLS(3), PLSRegression(3, scale=False)),
    ],
)
def test_without_noise_each_equals_scikit_learn_on_the_full_data(ours, theirs):
    x, y = pairs()
    assert_allclose(ours.fit(x[:30], y[:30]).predict(x[30:]), theirs.fit(x[:30], y[:30]).predict(x[30:]), atol=1e-3)


def test_map_ridge_equals_its_formula():
    x, y = pairs()
    roots = np.random.default_rng(1).normal(size=(1, 20, 3, 3))
    noise = roots @ roots.mT
    joint = np.cov(np.c_[x[1:], y[1:]].T)
    gain = joint[60:, :60] @ np.linalg.inv(joint[:60, :60] + block_diag(*noise[0]) + 0.2 * np.eye(60))
    expected = y[1:].mean(axis=0) + gain @ (x[0] - x[1:].mean(axis=0))
    assert_allclose(MAPRidge(0.2).fit(x[1:], y[1:]).predict(x[:1], noise)[0], expected, atol=1e-8)


@pytest.mark.parametrize("method", [PCR, PLS])
def test_cross_validation_chooses_as_a_grid_search_does(method):
    x, y = pairs(noise=1.5)
    split = PredefinedSplit(np.arange(40) % 5)
    search = GridSearchCV(method(), {"setting": range(1, 9)}, cv=split, scoring="neg_mean_squared_error")
    assert method().fit(x, y).setting_ == search.fit(x, y).best_params_["setting"]


@pytest.mark.parametrize("method", REGRESSIONS.values())
def test_each_tunes_itself_on_shapes_even_when_they_have_no_noise(method):
    x, y = (values.reshape(40, -1, 3) for values in pairs(noise=0))
    predicted = clone(method()).fit(x[:30], y[:30], groups=np.arange(30) // 2).predict(x[30:])
    assert_allclose(predicted, y[30:], atol=0.01)


@pytest.mark.parametrize("method", [MLPCR, MAPRidge])
def test_an_input_known_to_be_bad_is_ignored(method):
    x, y = pairs()
    variances = np.full((40, 60, 1, 1), 0.01)
    x[30:, :20] += 30
    variances[30:, :20] = 1e5
    errors = [
        np.std(fit(x[:30], y[:30], variances[:30]).predict(x[30:], variances[30:]) - y[30:])
        for fit in (method().fit, Ridge().fit)
    ]
    assert errors[0] < 0.2 < 2 < errors[1]


def test_mlpcr_learns_past_training_values_known_to_be_bad():
    x, y = pairs()
    bad = np.random.default_rng(2).random(x.shape) < 0.1
    bad[30:] = False
    x, variances = x + 20 * bad, np.where(bad, 400, 0.01)[:, :, None, None]
    ours = MLPCR(4).fit(x[:30], y[:30], variances[:30]).predict(x[30:], variances[30:])
    plain = PCR(4).fit(x[:30], y[:30]).predict(x[30:])
    assert np.std(ours - y[30:]) < 0.3 * np.std(plain - y[30:])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x, y: Ridge().fit(x, y[1:]), "40 inputs and 39 outputs"),
        (lambda x, y: Ridge().fit(x[:2], y[:2]), "at least 3 people"),
        (lambda x, y: Ridge().fit(0 * x, y), "all the same"),
        (lambda x, y: Ridge().fit(x * np.nan, y), "finite"),
        (lambda x, y: Ridge().fit(x, y).predict(y), "45 values"),
        (lambda x, y: MLPCR().fit(x, y, np.ones((40, 60))), "noise must be"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(Refusal, match=cause):
        call(*pairs())
