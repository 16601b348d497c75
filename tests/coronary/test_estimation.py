"""The tracker's parts, each against a plainer way to the same answer."""

import itertools
from dataclasses import replace

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

from guidance.coronary.coasting.breathing import Breathing
from guidance.coronary.factors import VesselFactor
from guidance.coronary.fitting.association import associate
from guidance.coronary.fitting.candidates import covering
from guidance.coronary.fitting.filling import filled_chance
from guidance.coronary.fitting.fit import best_fit, differ, fit_near
from guidance.coronary.model import rhythm, state
from guidance.coronary.model.contraction import beat_weights
from guidance.coronary.model.first_beats import refiltered
from guidance.coronary.model.motion import SYSTOLE, MotionModel
from guidance.coronary.model.rhythm import Rhythm, in_hindsight
from guidance.coronary.model.vessels import Vessels
from guidance.coronary.sensing.observation import TANGENT_X, TANGENT_Y
from guidance.estimation.gaussian import Gaussian
from guidance.estimation.window import Normal
from guidance.geometry.tree import TreeMotion
from guidance.messages import Frame, LoadPatient
from guidance.pipeline.session import Session
from simulators.coronary import scenario
from simulators.coronary.scoring import score_frame


@pytest.fixture(scope="module")
def tracked():
    """A track, and its placement in a frame full of contrast."""
    made, session = scenario(1, side="left", size_px=256, seconds=2.2), Session()
    for message in (LoadPatient(made.ct), *made.frames()):
        session.handle(message)
    hypotheses = session._tracker.hypotheses
    return hypotheses.leader, hypotheses.reading.placements[0]


def test_the_projections_derivatives_are_those_of_its_prediction(tracked):
    track, placement = tracked
    shared, frame, lead, projection = (
        track.smoother.window.shared,
        placement.state,
        np.full(5, 0.1),
        placement.projection,
    )
    _, weights, by_frame = projection.predict(shared, frame, lead)
    assert_allclose(by_frame, approx_fprime(frame, lambda x: projection.predict(shared, x, lead)[0], 1e-6), atol=1e-4)
    by_shared = approx_fprime(shared, lambda x: projection.predict(x, frame, lead)[0], 1e-6)
    assert_allclose(projection.by_shared(weights), by_shared, atol=1e-4)


def test_a_vessel_factor_adds_the_normal_equations_of_its_cost(tracked):
    track, placement = tracked
    shared, frame, projection = track.smoother.window.shared, placement.state, placement.projection
    factor, n, m = (
        VesselFactor(placement.view, placement.fit, np.zeros(5), placement.rest_variance),
        len(shared),
        len(frame),
    )
    normal = Normal(np.zeros((n, n), order="F"), np.zeros((m, n)), np.zeros((m, m)), np.zeros(n), np.zeros(m))
    factor.linearise(shared, frame, normal)
    (information, potential, _), (mean, weights, by_frame) = (
        factor._without_rest,
        projection.predict(shared, frame, factor.lead),
    )
    jacobian = np.c_[projection.by_shared(weights), by_frame]
    added = np.block([[normal.shared, np.zeros((n, m))], [normal.cross, normal.frame]])
    assert_allclose(np.tril(added), np.tril(jacobian.T @ information @ jacobian), atol=1e-3, rtol=1e-4)
    gradient = jacobian.T @ (potential - information @ mean)
    assert_allclose(np.r_[normal.shared_gradient, normal.frame_gradient], gradient, atol=1e-3, rtol=1e-4)


def associated(view, shape, presence, by_mm=0.0):
    shape = shape.moved_to(shape.coefficients + by_mm * np.eye(len(shape.coefficients))[0])
    return associate(view, shape, shape.at_mm, 0.9, presence, covering(shape, shape.at_mm, presence))


def test_association_measures_a_shift_and_scores_it_lower(tracked):
    _, placement = tracked
    shape, presence = placement.fit.shape, placement.filling.presence(placement.fit.shape.part)
    on, off = (associated(placement.view, shape, presence, by_mm) for by_mm in (0.0, 0.8))
    across = shape.normal[:, 0]
    assert off.precision * across @ off.offset_mm / (off.precision @ across**2) == pytest.approx(-0.8, abs=0.2)
    assert on.evidence > off.evidence > 3 * associated(placement.view, shape, presence, 12.0).evidence


def test_a_vessel_that_flows_the_other_way_is_not_taken(tracked):
    _, placement = tracked
    shape, presence = placement.fit.shape, placement.filling.presence(placement.fit.shape.part)
    backwards = replace(placement.view)
    backwards.centres[:, [TANGENT_X, TANGENT_Y]] *= -1
    assert associated(backwards, shape, presence).evidence < 0.5 * associated(placement.view, shape, presence).evidence


def test_a_tree_that_is_too_far_off_for_a_near_fit_is_brought_back(tracked):
    track, placement = tracked
    fit, prior = placement.fit, track.prior(placement.expected)
    presence, start = placement.filling.presence(fit.shape.part), fit.shape.coefficients.copy()
    start[:2] += 4
    prior = replace(prior, usual=Gaussian(start, prior.usual.covariance + np.diag(9.0 * (np.arange(len(start)) < 2))))
    assert differ(fit_near(placement.view, prior, fit.shape.moved_to(start), presence), fit)
    assert not differ(best_fit(placement.view, prior, fit.shape.moved_to(start), presence), fit)


@pytest.mark.parametrize("seed", range(3))
def test_the_chance_of_contrast_is_the_sum_over_all_fillings(seed):
    rng, parent = np.random.default_rng(seed), np.array([-1, 0, 1, 1, 3, 2, 5])
    odds, may_start = rng.normal(0, 2, 7), rng.uniform(0.01, 0.8, 7)
    fillings = np.array(list(itertools.product([0, 1], repeat=7)))
    on = np.where(fillings[:, parent] * (parent >= 0), 0.98, may_start)
    weights = np.where(fillings, on, 1 - on).prod(axis=1) * np.exp(fillings @ odds)
    chance, evidence = filled_chance(odds, parent, may_start)
    assert_allclose(chance, weights @ fillings / weights.sum())
    assert evidence == pytest.approx(np.log(weights.sum()))


@pytest.mark.parametrize(("step_s", "may_begin"), [(0.02, 1.0), (0.067, 0.35), (0.27, 1.0)])
def test_the_rhythms_backward_pass_is_the_transpose_of_its_forward_pass(step_s, may_begin):
    early, late = np.random.default_rng(0).random((2, *Rhythm().before.shape))
    carried = [rhythm._carried(x, step_s, may_begin, x is late) for x in (early, late)]
    assert np.vdot(carried[0], late) == pytest.approx(np.vdot(early, carried[1]), rel=1e-5)


def test_r_waves_give_the_rate_and_hindsight_gives_the_phase_before_the_first():
    chain = [Rhythm()]
    for frame in range(1, 50):
        chain.append(chain[-1].advanced(1 / 15, (0.0, 0.02) if frame % 12 == 6 else None))
    assert chain[-1].rate_bpm == pytest.approx(75, rel=0.06) and chain[5].phase is None
    assert in_hindsight(chain)[5].mean[1] > 0.7  # the cosine of a phase just short of 1


@pytest.mark.parametrize("rate_bpm", [48, 70, 95, 125])
def test_the_first_beats_give_the_true_rate_and_phase_through_a_breath(rate_bpm):
    times_s, rng = np.arange(32) / 15, np.random.default_rng(rate_bpm)
    phases, systole = (0.3 + times_s * rate_bpm / 60) % 1, np.array([3, 2, -2, 0, 0, -2.0])
    path = np.outer(beat_weights(phases)[:, 0], 1.4 * systole + rng.normal(0, 1, 6)) + rng.normal(0, 0.1, (32, 6))
    path[:, 1] += 3 * np.sin(1.5 * times_s)
    chain = [replace(Rhythm().advanced(1 / 15), motion=step) for step in np.diff(path, axis=0, prepend=path[:1])]
    last = refiltered(chain, systole)[-1]
    assert last.rate_bpm == pytest.approx(rate_bpm, rel=0.15) and abs((last.phase - phases[-1] + 0.5) % 1 - 0.5) < 0.15


@pytest.mark.parametrize(("gain", "offset"), [(1.0, 0.0), (-300.0, 1e6)])
def test_a_respiration_signal_is_learnt_in_any_unit_even_if_it_starts_flat(gain, offset):
    breathing = Breathing()
    for breath_mm in np.r_[np.zeros(30), 3 * np.sin(np.arange(120) / 10)]:
        breathing = breathing.taught(offset + gain * breath_mm, breath_mm, 1 / 15)
    (heard,) = breathing.measurements(offset + gain * 2, state.size(1))
    assert heard.observed[0] == pytest.approx(2, abs=0.01)


def test_a_ct_taken_in_systole_is_where_its_trained_prior_says():
    tree = scenario(1).ct
    points_mm, contraction = tree.points_mm[::3], beat_weights(np.arange(20) / 20)[:, 0]
    moves_mm = np.broadcast_to((contraction[:, None, None] - 1) * [0, 0, 8], (20, *points_mm.shape))
    model = MotionModel(Vessels(tree, "ct"), TreeMotion(points_mm, moves_mm, np.empty((0, *moves_mm.shape))))
    fields = model.fields(model.mean)[:, 0, 2]
    assert fields[SYSTOLE] == pytest.approx(8, abs=0.2) and fields[0] + fields[SYSTOLE] == pytest.approx(0, abs=0.2)


def test_a_singular_matrix_is_an_error_and_not_a_result():
    with pytest.raises(np.linalg.LinAlgError):
        Gaussian(np.zeros(2), np.ones((2, 2)) - np.eye(2)).squared_distance(np.ones(2))


def test_a_branch_that_was_learnt_on_another_vessel_is_taken_off_it():
    """At first, only a vessel that the CT lacks is filled beside it."""
    made, session = scenario(1, side="left", size_px=256, seconds=3.6), Session()
    played = [(frame, truth) for frame, truth in made.play() if isinstance(frame, Frame)]
    starts = np.cumsum([0] + [len(branch.points_mm) for branch in made.ct.branches])
    swung = max(
        (k for k, branch in enumerate(made.ct.branches) if branch.name.startswith("OM")),
        key=lambda k: starts[k + 1] - starts[k],
    )
    session.handle(LoadPatient(made.ct))
    errors_mm, rng = [], np.random.default_rng(0)
    for frame, truth in played:
        lines = np.split(truth.points_px[0], starts[1:-1])
        own, (dx, dy) = lines[swung], (lines[swung][-1] - lines[swung][0]) * 0.17
        decoy = own + np.linspace(0, 1, len(own))[:, None] ** 1.5 * [-dy, dx]
        lines[swung] = decoy
        shown = np.zeros(frame.pixels.shape, np.uint8)
        for line, branch in zip([*lines, own], [*made.ct.branches, made.ct.branches[swung]], strict=True):
            if branch.name not in ("RCA", "PDA") and (line is not own or truth.time_s > 1.6):
                cv2.polylines(shown, [np.int32(16 * line)], False, 255, round(3.5 * branch.radius_mm.mean()), 16, 4)
        pixels = rng.normal(150 - 0.15 * cv2.GaussianBlur(shown, (0, 0), 1), 3).astype(np.uint8)
        overlay = session.handle(replace(frame, pixels=pixels, vessel_probability=shown / 255))[-1]
        score = score_frame(overlay, truth, made)
        errors_mm.append(score.across_mm[0, starts[swung] : starts[swung + 1]].max())
    assert min(errors_mm[16:24]) > 2 and max(errors_mm[-10:]) < 1
