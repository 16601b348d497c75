"""Without contrast: the overlay goes on, says how sure it is, and is withdrawn when nothing supports it."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.scoring import scored
from guidance.messages import LoadPatient
from guidance.pipeline.session import Session
from simulators.coronary import Pan, scenario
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


def test_a_pan_without_contrast_is_followed():
    made = scenario(2, "fade")
    made = replace(made, runs=(replace(made.runs[0], pans=(Pan(6.5, 1.0, (12, 0, -10)),)),))
    assert np.mean([score.centreline_mm for _, _, score in scored(made)][-15:]) < 2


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
    assert (overlays[-1]["state"], overlays[-1]["views"], overlays[-1]["reliability"]) == ("lost", [], 0)


def test_a_run_without_contrast_regains_the_overlay_at_a_known_angle_only():
    made = scenario(2, "fade", seconds=6)
    cine = made.runs[0]
    fluoroscopy = replace(cine, injections=(), fluoroscopy_from_s=0, seconds=3)
    elsewhere = cine.views[0].model_copy(update={"primary_deg": cine.views[0].primary_deg + 40})
    runs = (cine, replace(fluoroscopy, start_s=20, seconds=1, views=(elsewhere,)), replace(fluoroscopy, start_s=33))
    scores = [score for _, _, score in scored(replace(made, runs=runs))]
    assert {score.state for score in scores if 20 <= score.time_s < 30} == {"searching"}
    back = [score for score in scores if score.time_s > 35]
    assert {score.state for score in back} == {"coasting"}
    assert np.mean([score.centreline_mm for score in back]) < 2
