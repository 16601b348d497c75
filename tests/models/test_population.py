from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from guidance import Refusal
from guidance.geometry.mesh import Mesh
from guidance.geometry.pose import best_fit, transform
from guidance.geometry.tree import Tree
from guidance.geometry.volume import Volume
from guidance.planning.population.cycle import PHASES, HeartCycle
from guidance.planning.population.landmarks import Atlas, find_landmarks, fuse
from guidance.planning.population.motion import KINDS, best_fit_error, leave_one_out, motion_model
from guidance.planning.population.priors import own_prior, population_prior, static_prior
from simulators.hearts import BeatingHeart
from tests.models.conftest import cycle_of

STANDARD = np.arange(PHASES) / PHASES


def rms(offsets):
    return np.sqrt((offsets**2).sum(axis=-1).mean())


def moved(tree, move):
    return Tree(tuple(replace(branch, points_mm=move(branch.points_mm)) for branch in tree.branches))


@pytest.mark.parametrize("seed", range(4))
def test_the_volume_curve_brings_hearts_of_any_rate_to_the_same_phases(seed):
    heart = BeatingHeart.random(seed)
    slow, fast = (HeartCycle("", *replace(heart, systole=share).meshes(20, 600)) for share in (0.28, 0.5))
    assert_allclose([slow.systole, fast.systole], [0.28, 0.5], atol=0.04)
    assert rms(slow.retimed().points_mm - fast.retimed().points_mm) < 0.15 * rms(slow.points_mm - fast.points_mm)
    assert fast.retimed().ventricle_ml().argmin() == 8


def test_a_beat_that_does_not_begin_at_the_r_wave_is_refused():
    cycle = cycle_of(0)
    with pytest.raises(Refusal, match=r"heart 0: .*R wave"):
        _ = replace(cycle, points_mm=np.roll(cycle.points_mm, 4, axis=0)).systole
    with pytest.raises(Refusal, match="heart 0: no chamber shrinks"):
        _ = replace(cycle, points_mm=cycle.points_mm[[0] * 10]).systole


def test_leaving_out_in_scores_equals_leaving_out_on_the_meshes(population):
    shapes = population.shapes_mm()[:9]
    motions = population.cycles_mm[:9] - shapes[:, None]
    with ThreadPoolExecutor(2) as pool:
        errors = leave_one_out(shapes, motions, pool)
    for kind in KINDS:
        error = best_fit_error(*motion_model(kind, shapes[1:], motions[1:], shapes[0]), motions[0])
        assert_allclose(errors[kind][0], error / np.sqrt(motions[0].size / 3), rtol=1e-4)


def test_shape_foretells_motion_better_than_the_mean_does(population):
    predicted, mean = [], []
    usual = (population.cycles_mm - population.cycles_mm[:, :1]).mean(axis=0)
    shapes = population.shapes_mm()
    some = (population.cycles_mm - shapes[:, None])[:, ::4, ::10]
    for seed in range(200, 225):
        cycle = cycle_of(seed).retimed().points_mm
        cycle = transform(best_fit(cycle[0], shapes.mean(axis=0)), cycle)
        truth = (cycle - cycle[0])[::4, ::10]
        predicted.append(rms(motion_model("predicted", shapes, some, cycle[0])[0] - truth))
        mean.append(rms(usual[::4, ::10] - truth))
    assert np.mean(predicted) < 0.98 * np.mean(mean)


def test_a_prediction_is_made_in_the_patients_frame_and_passes_through_the_given_phase(population):
    turn, errors = Rotation.from_rotvec([0.3, -0.5, 1]).as_matrix(), []
    for seed in range(300, 305):
        truth = cycle_of(seed, 20).points_mm @ turn + 200
        beat = population.predict(truth[15], ct_time=0.75)
        assert_allclose(beat[15], truth[15], atol=0.01)
        errors.append([rms(beat - truth), rms(truth[15] - truth)])
    predicted, still = np.mean(errors, axis=0)
    assert predicted < 0.75 * still


def test_an_outlandish_shape_gets_a_plausible_motion():
    shapes = np.random.default_rng(0).normal(size=(20, 1))
    predicted, _ = motion_model("predicted", shapes, 2 * shapes, np.array([50.0]))
    assert_allclose(predicted - 2 * shapes.mean(), 6 * shapes.std(ddof=1))


def test_each_prior_is_as_good_as_what_it_knows(population):
    heart, cycle = BeatingHeart.random(301), cycle_of(301)
    tree = heart.coronaries()
    priors = {kind: population_prior(kind, tree, population, cycle.points_mm[0]) for kind in KINDS[1:]}
    priors |= {"static": static_prior(tree), "own": own_prior(tree, cycle)}
    priors["alone"] = population_prior("statistical", tree, population)
    truth = heart.beat_mm(priors["own"].points_mm, STANDARD)
    error = {k: best_fit_error(p.mean_mm, p.modes_mm, truth) / np.sqrt(truth.size / 3) for k, p in priors.items()}
    assert error["own"] < 0.8
    assert max(error["statistical"], error["conditional"], error["alone"]) < 1.3
    assert error["statistical"] < min(error["mean"], error["predicted"])
    assert max(error["mean"], error["predicted"]) < 0.7 * error["static"]


@pytest.mark.parametrize("kind", ["statistical", "conditional"])
def test_a_priors_modes_are_as_wide_as_new_patients_differ(population, kind):
    stated, met = [], []
    for seed in range(310, 318):
        heart = BeatingHeart.random(seed)
        prior = population_prior(kind, heart.coronaries().resampled(8), population, cycle_of(seed).points_mm[0])
        stated.append((prior.modes_mm**2).sum())
        met.append(((heart.beat_mm(prior.points_mm, STANDARD) - prior.mean_mm) ** 2).sum())
    assert 0.75 < np.sqrt(np.sum(stated) / np.sum(met)) < 1.33


def test_a_prior_turns_and_moves_with_the_patient(population):
    tree, heart_mm = BeatingHeart.random(302).coronaries(), cycle_of(302).points_mm[0]
    turn = Rotation.from_rotvec([0.2, 0.4, -0.3])
    here = population_prior("predicted", tree, population, heart_mm)
    there = population_prior(
        "predicted", moved(tree, lambda p: turn.apply(p) - 300), population, turn.apply(heart_mm) - 300
    )
    assert_allclose(there.mean_mm, here.mean_mm @ turn.as_matrix().T, atol=1e-3)
    alone = [population_prior("mean", moved(tree, lambda p, by=by: p + by), population) for by in (0, 500)]
    assert_allclose(alone[0].mean_mm, alone[1].mean_mm, atol=1e-3)


def test_motion_is_measured_from_the_phase_of_the_ct(population):
    prior = population_prior("mean", BeatingHeart.random(303).coronaries(), population, ct_time=population.systole)
    assert rms(prior.mean_mm[8]) < 1e-3 < 5 < rms(prior.mean_mm[0])


def test_fusion_ignores_an_atlas_that_failed_and_reports_the_scatter():
    votes = np.random.default_rng(0).normal(size=(8, 50, 3))
    votes[0, :25, 0] += 30
    fused, covariances = fuse(votes)
    assert rms(fused) < 0.8
    assert covariances[:25, 0, 0].min() > 50 > 5 > covariances[25:].max()


@pytest.mark.parametrize(
    ("shifts_mm", "matches", "cause"),
    [
        ([0, 1, 2, 0], [0.2, 0.3, 0.9, 0.9], "no heart"),
        ([-15, 0, 15, 0], [0.9] * 4, "no heart"),
        ([50, 50, 51, 0], [0.9] * 4, "off the edge"),
        ([0, 1, 30, 0], [0.9, 0.9, 0.1, 0.3], "phase number 2"),  # one failed atlas is outvoted
    ],
)
def test_registrations_that_went_wrong_give_no_landmarks(monkeypatch, shifts_mm, matches, cause):
    outcomes = zip(shifts_mm, matches, strict=True)

    def carry(points_mm, *volumes, same_scan):
        shift_mm, match = next(outcomes)
        return points_mm + shift_mm, match

    monkeypatch.setattr("guidance.planning.population.landmarks.carry", carry)
    cycle, volume = cycle_of(0), Volume(np.zeros((40, 40, 40)), np.diag([5.0, 5, 5, 1]))
    atlas = Atlas("atlas", volume, Mesh(cycle.points_mm[0] + 100, cycle.faces))
    with pytest.raises(Refusal, match=cause):
        find_landmarks([volume] * 2, [atlas] * 3)
