"""Without contrast: the overlay goes on, says how sure it is, and is withdrawn when nothing supports it."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from benchmarks.scoring import scored
from guidance.messages import Frame, LoadPatient
from guidance.pipeline.session import Session
from simulators.coronary import Pan, Turn, scenario
from simulators.coronary.scoring import score_frame, summarise


@pytest.mark.parametrize("seed", [1, 2])
def test_the_overlay_follows_the_heart_after_the_contrast_has_gone(seed):
    made = scenario(seed, "fade")
    overlays, truths, scores = zip(*scored(made), strict=True)
    dry = [index for index, score in enumerate(scores) if score.state == "coasting"]
    frozen_mm = np.mean([score_frame(overlays[dry[0]], truths[index], made).centreline_mm for index in dry])
    figures = summarise(scores)
    assert scores[-1].state == "coasting"
    assert figures["dry"] < min(1.5, 0.5 * frozen_mm) and figures["misleading"] == 0
    assert scores[-1].corridor_mm > 1.5 * min(score.corridor_mm for score in scores if score.state == "tracking")


@pytest.mark.parametrize(("seconds", "reported"), [(1.0, False), (1.0, True), (3.5, False)])
def test_a_pan_without_contrast_is_followed_behind_deep_shutters(seconds, reported):
    made = scenario(2, "fade", size_px=256, seconds=10.5)
    run, pan = made.runs[0], Pan(5.5, seconds, (9, 0, -8))
    run = replace(run, pans=(pan,), reports_table=reported, look=replace(run.look, shutters=(0.14, 0.02, 0.16, 0.12)))
    assert np.mean([score.centreline_mm for _, _, score in scored(replace(made, runs=(run,)))][-15:]) < 1.5


@pytest.mark.parametrize("seed", [13, 15])
def test_a_lower_dose_is_not_taken_for_contrast(seed):
    made = scenario(seed, "fade", wide=True, size_px=512, fps=15)
    scores = [score for _, _, score in scored(made)]
    assert "tracking" in [score.state for score in scores if score.filled > 0.6]
    assert "tracking" not in [score.state for score in scores if score.time_s > made.runs[0].fluoroscopy_from_s + 1]


def test_a_brief_injection_is_trusted_less_than_a_long_one():
    def reliability(seconds):
        made = scenario(1, "fade", size_px=256, seconds=seconds + 4)
        run = replace(made.runs[0], injections=(replace(made.runs[0].injections[0], seconds=seconds),))
        return np.mean([overlay["reliability"] for overlay, _, _ in scored(replace(made, runs=(run,)))][-20:])

    assert reliability(0.6) < reliability(3.0) - 0.05


def test_a_puff_corrects_the_overlay_at_once():
    scores = [score for _, _, score in scored(scenario(2, "puffs", seconds=10))]
    puff = [score for score in scores if score.time_s > 8 and score.filled > 0.5]
    assert puff[0].state == "tracking" and puff[0].centreline_mm < 1


def test_with_nothing_in_view_the_overlay_is_lost():
    made, session, rng = scenario(2), Session(), np.random.default_rng(0)
    session.handle(LoadPatient(made.ct))
    for frame in made.frames():
        overlay = session.handle(frame)[-1]
    assert overlay["state"] == "tracking"
    overlays = []
    for later in range(1, 50):
        noise = rng.normal(120, 8, frame.pixels.shape).astype(np.uint8)
        overlays += session.handle(
            replace(frame, index=frame.index + later, time_s=frame.time_s + later / 15, pixels=noise, r_wave=False)
        )
    assert all(overlay["reliability"] < 0.9 for overlay in overlays[8:])
    assert all((each["state"], each["views"], each["reliability"]) == ("lost", [], 0) for each in overlays[10:])


def test_a_run_without_contrast_regains_the_overlay_at_a_known_angle():
    made = scenario(2, "fade", seconds=6)
    cine = made.runs[0]
    fluoroscopy = replace(cine, injections=(), fluoroscopy_from_s=0, seconds=3)
    elsewhere = cine.views[0].model_copy(update={"primary_deg": cine.views[0].primary_deg + 40})
    runs = (cine, replace(fluoroscopy, start_s=20, seconds=1, views=(elsewhere,)), replace(fluoroscopy, start_s=33))
    scores = [score for _, _, score in scored(replace(made, runs=runs))]
    assert max(score.reliability for score in scores if 20 <= score.time_s < 30) < 0.7
    back = [score for score in scores if score.time_s > 35]
    assert {score.state for score in back} == {"coasting"}
    assert np.mean([score.centreline_mm for score in back]) < 2


@pytest.mark.parametrize(("seed", "by_mm", "reported"), [(3, (10, 0, 55), False), (3, (21, 0, 21), True)])
def test_a_long_pan_without_contrast_is_followed_or_lowers_the_reliability(seed, by_mm, reported):
    made = scenario(seed, "fade", size_px=256, seconds=7.5, side="right")
    run = replace(made.runs[0], pans=(Pan(4.8, 1.8, by_mm),), reports_table=reported)
    late = [score for _, _, score in scored(replace(made, runs=(run,)))][-10:]
    assert all(score.reliability < 0.7 or score.centreline_mm < 2 for score in late)
    assert not reported or {score.state for score in late} == {"coasting"}


@pytest.mark.parametrize("reported", [False, True])
def test_after_the_table_has_moved_between_runs_the_overlay_comes_back_in_the_right_place(reported):
    made = scenario(5, "fade", size_px=256, seconds=5, side="left")
    cine = replace(made.runs[0], reports_table=reported)
    moved = np.add(cine.off_centre_mm, (0, 0, 35))
    dry = replace(cine, start_s=8, seconds=2, injections=(), fluoroscopy_from_s=0, off_centre_mm=tuple(moved))
    scores = [score for _, truth, score in scored(replace(made, runs=(cine, dry))) if truth.run]
    assert all(not score.reliability or score.centreline_mm < 4 for score in scores) and scores[-1].state == "coasting"


@pytest.mark.parametrize(("index", "grey"), [(0, 0), (25, 0), (25, 255)])
def test_a_blank_frame_gets_no_overlay_and_does_no_harm(index, grey):
    made, session = scenario(2, "fade", size_px=256, seconds=6), Session()
    session.handle(LoadPatient(made.ct))
    frames = list(made.frames())
    frames[index] = replace(frames[index], pixels=np.full_like(frames[index].pixels, grey))
    overlays = [session.handle(frame)[-1] for frame in frames]
    assert not overlays[index]["views"]
    assert (overlays[30]["state"], overlays[-1]["state"]) == ("tracking", "coasting")
    assert overlays[-1]["reliability"] > 0.7


def test_raising_the_detector_does_not_spoil_coasting():
    made = scenario(2, "fade", size_px=256, seconds=8)
    raised = made.runs[0].views[0].model_copy(update={"source_detector_mm": 1110})
    run = replace(made.runs[0], turns=(Turn(5.0, 1.0, (raised,)),))
    assert np.mean([score.centreline_mm for _, _, score in scored(replace(made, runs=(run,)))][-15:]) < 1.5


@pytest.mark.parametrize(("seed", "side"), [(2, "left"), (3, "right")])
def test_an_artefact_that_passes_for_an_artery_does_not_end_a_run_without_contrast(seed, side):
    made, session = scenario(seed, "fade", size_px=256, seconds=3.5, side=side), Session()
    dry = replace(made.runs[0], start_s=10, seconds=2, injections=(), fluoroscopy_from_s=0)
    line = cv2.polylines(np.zeros((256, 256)), [np.int32([[60, 60], [90, 100], [100, 150], [130, 180]])], False, 1, 5)
    session.handle(LoadPatient(made.ct))
    for frame, truth in replace(made, runs=(made.runs[0], dry)).play():
        if isinstance(frame, Frame) and truth.run and frame.index in (16, 17):
            frame = replace(frame, vessel_probability=line, pixels=np.uint8(frame.pixels * (1 - line / 3)))
        records = session.handle(frame)
    score = score_frame(records[-1], truth, made)
    assert score.state == "coasting" and score.centreline_mm < 2
