import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from guidance import Refusal, ShapeModel


def population(random, shapes=12, points=30):
    return 30 * random.normal(size=(points, 3)) + 2 * random.normal(size=(shapes, points, 3))


def random_noise(random, count):
    roots = random.normal(size=(count, 3, 3))
    return roots @ roots.mT + 0.01 * np.eye(3)


def dense(model):
    flat = model.modes.reshape(len(model.modes), -1)
    return flat.T @ flat + (0 if model.residual_mm2 is None else block_diag(*model.residual_mm2))


def dense_posterior(mean, covariance, indices, points, noise):
    rows = (3 * np.asarray(indices)[:, None] + np.arange(3)).ravel()
    gain = covariance[:, rows] @ np.linalg.inv(covariance[np.ix_(rows, rows)] + block_diag(*noise))
    return mean + (gain @ (points - mean[indices]).ravel()).reshape(-1, 3), covariance - gain @ covariance[rows]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("smooth", [False, True])
def test_conditioning_equals_the_dense_formula(seed, smooth):
    random = np.random.default_rng(seed)
    shapes = population(random, shapes=random.integers(2, 40))
    model, covariance = ShapeModel.fit(shapes, align=False), np.cov(shapes.reshape(len(shapes), -1).T)
    if smooth:
        model = model.with_smooth_term(1.5, 25.0, functions=6)
        covariance = dense(model)
    indices = random.integers(30, size=random.integers(1, 40))  # with repeats
    points, noise = shapes[0, indices] + random.normal(size=(len(indices), 3)), random_noise(random, len(indices))

    posterior = model.condition(indices, points, noise)

    mean, covariance = dense_posterior(shapes.mean(axis=0), covariance, indices, points, noise)
    assert_allclose(posterior.mean, mean, atol=1e-6, rtol=0)
    assert_allclose(dense(posterior), covariance, atol=1e-6, rtol=0)
    blocks = covariance.reshape(30, 3, 30, 3)[np.arange(30), :, np.arange(30)]
    assert_allclose(posterior.point_covariances(), blocks, atol=1e-6, rtol=0)


def test_exact_and_one_dimensional_measurements_equal_the_dense_formula():
    shapes = population(np.random.default_rng(0), shapes=20)
    indices, noise = [3, 7, 9], np.array([np.zeros((3, 3)), np.diag([0, 1e8, 1e8]), np.eye(3)])
    posterior = ShapeModel.fit(shapes).condition(indices, shapes[0, indices] + 1, noise)
    prior = shapes.mean(axis=0), np.cov(shapes.reshape(20, -1).T)
    mean, covariance = dense_posterior(*prior, indices, shapes[0, indices] + 1, noise)
    assert_allclose(posterior.mean, mean, atol=1e-6, rtol=0)
    assert_allclose(dense(posterior), covariance, atol=1e-6, rtol=0)


def test_conditioning_twice_equals_conditioning_once_and_on_nothing_changes_nothing():
    random = np.random.default_rng(1)
    model = ShapeModel.fit(population(random)).with_residual(0.3)
    indices, points, noise = np.arange(10), model.sample(1, random)[0, :10], random_noise(random, 10)
    once = model.condition(indices, points, noise)
    twice = model.condition(indices[:4], points[:4], noise[:4]).condition(indices[4:], points[4:], noise[4:])
    for other in (twice, once.condition([], [], [])):
        assert_allclose(other.mean, once.mean, atol=1e-9)
        assert_allclose(dense(other), dense(once), atol=1e-9)


def test_misfit_is_the_mahalanobis_distance():
    random = np.random.default_rng(8)
    model = ShapeModel.fit(population(random)).with_residual(0.3)
    offsets, noise = random.normal(size=(5, 3)), random_noise(random, 5)
    expected = offsets.ravel() @ np.linalg.solve(dense(model)[:15, :15] + block_diag(*noise), offsets.ravel())
    assert_allclose(model.misfit(np.arange(5), model.mean[:5] + offsets, noise), expected)


def test_identical_shapes_give_a_model_with_no_modes_that_still_conditions():
    model = ShapeModel.fit(np.ones((3, 5, 3)))
    assert len(model.modes) == 0
    assert_allclose(model.condition([0], [[2, 2, 2]], 1.0).mean, 1)


def test_no_points_by_points_matrix_is_formed():
    random = np.random.default_rng(2)
    shapes = population(random, shapes=5, points=8000)
    tracemalloc.start()
    model = ShapeModel.fit(shapes, align=True).with_smooth_term(1.0, 40.0, functions=4)
    posterior = model.condition(np.arange(8000), shapes[0], 1.0)
    posterior.most_informative(1.0), posterior.ellipsoids()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000**2  # not even one of bytes


def test_alignment_removes_pose_and_optionally_size_but_never_mirrors():
    random = np.random.default_rng(3)
    shape = population(random)[0]
    posed = np.array([turn.apply(shape) + random.normal(size=3) * 50 for turn in Rotation.random(6, random)])
    assert ShapeModel.fit(posed, align=True).variances_mm2.sum() < 1e-9
    resized = posed * random.uniform(0.8, 1.2, (6, 1, 1))
    assert ShapeModel.fit(resized, align=True).variances_mm2.sum() > 10
    assert ShapeModel.fit(resized, scale=True).variances_mm2.sum() < 1e-9
    assert ShapeModel.fit([shape, shape * [-1, 1, 1]], align=True).variances_mm2.sum() > 10


def test_aligning_on_observed_points_narrows_them_and_widens_the_rest():
    shapes = population(np.random.default_rng(4))
    whole, local = ShapeModel.fit(shapes, align=True), ShapeModel.fit(shapes, align_on=np.arange(4))
    assert local.at(np.arange(4)).variances_mm2.sum() < whole.at(np.arange(4)).variances_mm2.sum()
    assert local.variances_mm2.sum() > whole.variances_mm2.sum()


def test_regions_hold_their_share_of_samples_when_the_pose_is_unknown():
    random = np.random.default_rng(5)
    model = ShapeModel.fit(population(random), align=True).with_residual(0.2)
    inside = []
    for shape, turn in zip(model.sample(150, random), Rotation.random(150, random), strict=True):
        truth = turn.apply(shape) + 400
        posterior = model.placed_on(np.arange(6), truth[:6] + random.normal(size=(6, 3)), 1.0)
        inside.append(posterior.contains(truth))
    assert 0.92 < np.mean(inside) < 0.975


def test_the_smooth_term_approaches_its_kernel_and_keeps_its_variance():
    points = population(np.random.default_rng(6), points=200)[0]
    model = ShapeModel(points, np.empty((0, 200, 3))).with_smooth_term(2.0, 60.0, functions=40)
    assert_allclose(dense(model), np.kron(4 * np.exp(-(cdist(points, points) ** 2) / 7200), np.eye(3)), atol=0.05)
    assert_allclose(model.point_covariances(), np.broadcast_to(4 * np.eye(3), (200, 3, 3)), atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_the_most_informative_point_is_the_one_that_trying_all_finds(seed):
    random = np.random.default_rng(seed)
    model = ShapeModel.fit(population(random)).with_residual(random.uniform(0, 30, 30))
    left = [np.trace(dense(model.condition([index], model.mean[[index]], 0.5))) for index in range(30)]
    assert model.most_informative(0.5) == np.argmin(left)
    assert model.most_informative(0.5, candidates=np.arange(10, 20)) == 10 + np.argmin(left[10:20])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: ShapeModel.fit(np.zeros((1, 4, 3))), "at least 2 shapes"),
        (lambda m: ShapeModel.fit([np.zeros((4, 3)), np.zeros((5, 3))]), "same count"),
        (lambda m: ShapeModel.fit(np.full((3, 4, 3), np.nan)), "not finite"),
        (lambda m: m.condition([30], [[0, 0, 0]], 1.0), "no point 30"),
        (lambda m: m.condition([0.5], [[0, 0, 0]], 1.0), "whole numbers"),
        (lambda m: m.condition([0, 1], [[0, 0, 0]], 1.0), r"points \(2, 3\)"),
        (lambda m: m.condition([4], [[0, 0, 0]], -np.eye(3)), "point 4 is not symmetric positive"),
        (lambda m: m.placed_on([0, 1, 2], np.outer([1, 2, 3], [1, 1, 1]), 1.0), "not on one line"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(Refusal, match=cause):
        call(ShapeModel.fit(population(np.random.default_rng(7))))
