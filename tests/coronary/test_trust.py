"""The tail and the calibration on the phantom, and the faults that once gave a confident wrong overlay."""

import itertools
from dataclasses import replace

import cv2
import numpy as np
import pytest

from benchmarks.calibration import as_scanned
from benchmarks.scoring import scored
from guidance.coronary.trust.identity import _bends
from guidance.estimation.window import Window
from guidance.messages import Frame, LoadPatient
from guidance.pipeline.session import Session
from simulators.coronary import scenario
from simulators.coronary.scoring import score_frame

KINDS = ("plain", "occlusion", "fade", "irregular", "pan", "rough")


def astray(score):
    """A centimetre of vessel over 3 mm off, and far outside its corridor."""
    return np.sum((score.across_mm > 3) & (score.across_mm > 2 * score.error95_mm)) >= 10


def edited(made, edit):
    """`edit` takes the frames with their truths, and gives those to play."""
    session = Session()
    session.handle(LoadPatient(made.ct))
    played = edit([(frame, truth) for frame, truth in made.play() if isinstance(frame, Frame)])
    return [score_frame(session.handle(frame)[-1], truth, made) for frame, truth in played]


def assert_never_misleads(scores):
    assert not [score.time_s for score in scores if score.reliability >= 0.9 and score.centreline_mm > 3]


def test_over_many_patients_the_tail_is_short_and_reliability_means_what_it_says():
    made = (scenario(3000 + k, kind, wide=True, size_px=320, fps=7.5) for k, kind in enumerate(2 * KINDS))
    scores = [score for each in made for _, _, score in scored(each) if score.reliability]
    promised, within = np.array([(score.reliability, score.centreline_mm < 2) for score in scores]).T
    confident = [score for score in scores if score.reliability >= 0.9]
    assert len(confident) > 150 and np.mean(within[promised >= 0.9]) > 0.97
    assert promised.min() >= 0.15 and np.mean(promised[promised < 0.9]) < np.mean(within[promised < 0.9]) + 0.1
    assert np.mean([astray(score) for score in confident]) < 0.07
    assert np.nanmean([score.covered for score in scores]) > 0.92


@pytest.mark.parametrize(("seed", "side"), [(1, "left"), (2, "right"), (5, "left")])
def test_one_filled_frame_is_enough(seed, side):
    (score,) = edited(scenario(seed, side=side, fps=1), lambda played: played[-1:])
    assert score.state == "tracking" and score.centreline_mm < 1


def test_a_jump_of_the_table_and_a_gap_in_the_stream_do_not_mislead():
    def jumping(played):
        moved = [
            (
                replace(frame, pixels=np.roll(frame.pixels, 30, 1)),
                replace(truth, points_px=np.add(truth.points_px, [30, 0])),
            )
            for frame, truth in played[30:]
        ]
        return played[:30] + moved[:10] + moved[20:]

    scores = edited(scenario(2, size_px=256, seconds=4), jumping)
    assert_never_misleads(scores)
    assert scores[34].centreline_mm < 1 and scores[-1].centreline_mm < 1 and scores[-1].reliability > 0.9


@pytest.mark.parametrize("contrast", [0.2, 0.45])
def test_a_device_that_leaves_the_vessel_neither_pulls_the_tree_nor_counts_as_contrast(contrast):
    made = scenario(2, "fade", size_px=256, side="left", seconds=7)
    path = made.patient.arteries.main_path("left")[:70]

    def with_device(played):
        for frame, truth in played:
            if truth.time_s > 4.8:
                line_px = truth.points_px[0, path] + np.clip(np.arange(70) / 15 - 1, 0, 1)[:, None] * [9, -7]
                shadow = cv2.polylines(
                    np.zeros((256, 256), np.uint8), [np.int32(16 * line_px)], False, 255, 1, cv2.LINE_AA, 4
                )
                frame = replace(frame, pixels=(frame.pixels * (1 - contrast / 255 * shadow)).astype(np.uint8))
            yield frame, truth

    late = [score for score in edited(made, with_device) if score.time_s > 5]
    assert {score.state for score in late} == {"coasting"} and np.mean([score.centreline_mm for score in late]) < 1.5


@pytest.mark.parametrize("fps", [3.75, 60])
def test_no_frame_rate_misleads(fps):
    scores = [score for _, _, score in scored(scenario(6, size_px=256, fps=fps, seconds=2.7))]
    assert_never_misleads(scores)
    assert scores[-1].centreline_mm < 0.7 and scores[-1].reliability > 0.9


def test_a_new_angle_needs_no_injection():
    made = scenario(2, "fade", size_px=256, seconds=4.2, side="left")
    cine = made.runs[0]

    def turned(run, start_s, by_deg):
        return replace(
            run,
            start_s=start_s,
            views=(cine.views[0].model_copy(update={"primary_deg": cine.views[0].primary_deg + by_deg}),),
        )

    fluoroscopy = replace(cine, injections=(), fluoroscopy_from_s=0, seconds=4)
    runs = cine, turned(cine, 10, 60), turned(fluoroscopy, 20, 30)
    late = [score for _, _, score in scored(replace(made, runs=runs)) if score.time_s > 22]
    assert {score.state for score in late} == {"coasting"} and max(score.reliability for score in late) < 0.9
    assert np.mean([score.centreline_mm for score in late]) < 2.5 and np.mean([score.covered for score in late]) > 0.9


@pytest.mark.parametrize("failing_call", [3, 25])
def test_a_singular_window_costs_a_search_and_not_the_run(monkeypatch, caplog, failing_call):
    calls, solve = itertools.count(), Window.solve

    def sometimes_singular(window):
        if next(calls) == failing_call:
            raise np.linalg.LinAlgError
        solve(window)

    monkeypatch.setattr(Window, "solve", sometimes_singular)
    *_, (_, _, last) = scored(scenario(2, size_px=256))
    assert "diverged" in caplog.text and last.state == "tracking" and last.centreline_mm < 1


@pytest.mark.parametrize("side", ["left", "right"])
def test_another_persons_tree_is_never_believed(side):
    made, highest = scenario(3100, side=side, wide=True, size_px=320, fps=7.5, seconds=3), []
    frames = list(made.frames())
    for other in range(3101, 3104):
        session = Session()
        session.handle(LoadPatient(as_scanned(scenario(other, wide=True).ct, np.random.default_rng(other), 5)[0]))
        highest.append(max(session.handle(frame)[-1]["reliability"] for frame in frames))
    assert max(highest) < 0.7


def test_only_bends_that_the_tree_had_before_the_fit_speak_for_it():
    along_mm = np.arange(0.0, 100, 2)
    straight, winding, otherwise = (np.c_[along_mm, 2 * np.sin(along_mm * rate)] for rate in (0, 0.2, 0.3))

    def sign(rest_mm, fitted_mm, matched=1.0):
        return _bends(rest_mm, fitted_mm, np.tile([0.0, 1.0], (50, 1)), np.full(50, matched), np.arange(50) - 1, 4)

    assert sign(winding, winding + np.array([5, -3])) > 4
    proving_nothing = sign(straight, straight), sign(straight, winding), sign(winding, otherwise)
    assert np.abs([*proving_nothing, sign(winding, winding, matched=0.0)]).max() < 0.2


def test_a_dual_injection_draws_a_tree_that_shows_only_its_stump():
    *_, (overlay, _, score) = scored(made := scenario(2000, "dual", wide=True, size_px=512, fps=7.5))
    assert len(overlay["views"][0]["branches"]) == len(made.ct.branches) and score.centreline_mm < 1
