from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, map_coordinates

from guidance.errors import Refusal
from guidance.geometry.carm import Geometry
from guidance.messages import Frame, NewRun, Signal
from simulators.coronary import KINDS, endless, scenario
from simulators.coronary.heart import Heart
from simulators.coronary.physiology import Physiology
from simulators.coronary.scoring import score_frame, summarise
from simulators.coronary.shadows import Ellipsoid, Tubes


def filmed(case):
    return [(message, truth) for message, truth in case.play() if truth]


def overlay_from(truth, case, shift_px=0.0, reliability=0.95):
    ends = np.cumsum([len(branch.points_mm) for branch in case.ct.branches])[:-1]
    views = [
        {
            "branches": [
                {"branch": index, "points_px": line + shift_px, "error95_mm": np.full(len(line), 0.5)}
                for index, line in enumerate(np.split(points_px, ends))
            ]
        }
        for points_px in truth.points_px
    ]
    return {"state": "tracking", "reliability": reliability, "hidden_reliability": None, "views": views}


@pytest.mark.parametrize("seed", range(8))
def test_trees_are_connected_and_lie_as_in_a_chest(seed):
    ct = scenario(seed, wide=True).ct
    named = {branch.name: branch.points_mm for branch in ct.branches}
    assert 450 < ct.length_mm < 1000
    assert [branch.name for branch in ct.branches if branch.parent < 0] == ["LM", "RCA"]
    for branch in ct.branches:
        if branch.parent >= 0:
            assert np.linalg.norm(ct.branches[branch.parent].points_mm - branch.points_mm[0], axis=1).min() < 1e-6
    left, back, up = named["LAD"][-1] - named["LM"][0]
    assert left > 0 and back < 0 and up < 0
    assert named["RCA"][:, 0].mean() < named["LAD"][:, 0].mean()
    assert named["LCX"][:, 1].mean() > named["LAD"][:, 1].mean()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_plays_the_same_twice(kind):
    first, second = (list(islice(scenario(3, kind, wide=True, size_px=96).frames(), 4)) for _ in range(2))
    for one, other in zip(first, second, strict=True):
        assert np.array_equal(one.pixels, other.pixels) and one.geometry == other.geometry
        assert one.pixels.std() > 0


def test_an_unknown_kind_is_refused():
    with pytest.raises(Refusal, match="choose from"):
        scenario(0, "plane")


def test_shadows_are_as_dark_as_the_path_through_them():
    geometry = Geometry(
        primary_deg=0, secondary_deg=0, source_detector_mm=1000, source_isocentre_mm=750, pixel_mm=(0.2, 0.2)
    )
    tube, ball = np.zeros((2, 129, 129), np.float32)
    Tubes.along(np.linspace([-9, 0, -7], [9, 0, 7], 30), 1.5, 0.1).cast(tube, geometry.camera(129, 129))
    Ellipsoid(np.zeros(3), np.diag([3.0, 5, 4]), 0.1).cast(ball, geometry.camera(129, 129))
    assert (tube[64, 64], ball[64, 64]) == pytest.approx((0.3, 1.0), rel=0.01)


@pytest.mark.parametrize(("kind", "size_px", "bits"), [("pan", 256, 8), ("turn", (240, 320), 12), ("biplane", 256, 16)])
def test_the_truth_lies_on_the_vessels_in_the_picture(kind, size_px, bits):
    frame, truth = filmed(scenario(1, kind, size_px=size_px, bits=bits, fps=3.75))[-1]
    assert frame.pixels.dtype == (np.uint8 if bits == 8 else np.uint16) and frame.pixels.max() < 2**bits
    image = gaussian_filter(np.log(frame.pixels + 1.0), 0.7)
    points_px = truth.points_px[-1, truth.in_view[-1] & (truth.contrast > 0.9)]
    shifts = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
    darkness = [map_coordinates(image, (points_px + shift).T[::-1], order=1).mean() for shift in shifts]
    assert np.argmin(darkness) == 0


def test_the_heart_moves_as_far_as_published():
    sizes_mm = []
    for seed in range(6):
        case = scenario(seed)
        start_s, end_s = case.physiology.r_times_s[10:12]
        still = replace(case.physiology, breath=0 * case.physiology.breath)
        times_s = np.linspace(start_s, end_s, 12, endpoint=False)
        beat_mm = np.array([case.patient.at(still, case.runs[0], time_s).arteries_mm for time_s in times_s])
        sizes_mm.append(np.linalg.norm(beat_mm - beat_mm[0], axis=2).mean())
    assert 3.0 < np.mean(sizes_mm) < 5.8


def test_collaterals_fill_the_far_vessel_late_and_faintly_but_never_the_occlusion():
    case = scenario(2, "dual", size_px=64, fps=7.5)
    contrast = np.array([truth.contrast for _, truth in filmed(case)])
    past_mm = case.past_occlusion_mm
    assert contrast[:, (past_mm >= 0) & (past_mm < 30)].max() == 0
    assert 0.2 < contrast[:, past_mm > 30].max() < 0.5
    assert (contrast[:, past_mm > 30].max(1) > 0.1).argmax() > (contrast[:, past_mm < 0].mean(1) > 0.5).argmax()


def test_r_waves_are_marked_and_traces_run_up_to_each_frame():
    case = replace(scenario(0, size_px=64), ecg=True, respiration=True, r_wave=True)
    messages = list(case.messages())
    assert isinstance(messages[0], NewRun)
    times_s = np.concatenate([m.times_s for m in messages if isinstance(m, Signal) and m.kind == "ecg"])
    assert np.allclose(np.diff(times_s), 0.002) and times_s[-1] == pytest.approx(messages[-1].time_s, abs=0.002)
    marked_s = np.array([m.time_s for m in messages if isinstance(m, Frame) and m.r_wave])
    assert len(marked_s) >= 3
    assert np.abs(marked_s[:, None] - case.physiology.r_times_s).min(1).max() <= 0.5 / 15


def test_recorded_traces_drive_the_rhythm():
    source, times_s = scenario(4, "irregular").physiology, np.arange(0, 8, 0.002)
    ecg = np.concatenate([source.ecg(np.random.default_rng(0), part) for part in np.split(times_s, 8)])
    driven = Physiology.from_traces(times_s, ecg, source.breath_at(times_s))
    inside = source.r_times_s[(source.r_times_s > 0.2) & (source.r_times_s < 7.8)]
    assert np.abs(inside[:, None] - driven.r_times_s).min(1).max() < 0.01


def test_a_given_heartbeat_takes_the_place_of_the_phantoms():
    def heartbeat(points_mm):
        return np.sin(np.pi * np.arange(10) / 10)[:, None, None] ** 2 * np.full_like(points_mm, 20)

    case = scenario(0, heart=Heart.random(np.random.default_rng(0)), heartbeat=heartbeat, size_px=64, seconds=1.2)
    centres_mm = np.array([truth.points_mm.mean(0) for _, truth in filmed(case)])
    assert np.ptp(centres_mm, axis=0).min() > 14


def test_a_procedure_has_five_minutes_without_contrast_and_runs_that_never_overlap():
    for case in (scenario(0, "procedure"), endless(hours=0.1)):
        assert all(b.start_s - a.start_s - a.seconds > 1 for a, b in zip(case.runs, case.runs[1:], strict=False))
    runs = scenario(0, "procedure").runs
    assert len(runs) == 30 and np.diff([run.start_s for run in runs if run.injections]).max() >= 300


def test_scores_are_zero_for_the_truth_and_grow_with_the_error():
    case = scenario(0, "occlusion", size_px=64, fps=7.5)
    truths = [truth for _, truth in filmed(case)]
    exact = summarise([score_frame(overlay_from(truth, case), truth, case) for truth in truths])
    assert (exact["centreline"], exact["hidden"], exact["lock_s"]) == pytest.approx((0, 0, 0), abs=1e-6)
    assert (exact["covered"], exact["kept"], exact["misleading"]) == (1, 1, 0)
    shift_px = np.array([8 / truths[0].pixel_mm.mean(), 0])
    off = summarise([score_frame(overlay_from(truth, case, shift_px), truth, case) for truth in truths])
    assert off["target"] == pytest.approx(8, rel=0.05) and 3 < off["centreline"] < 8 and off["misleading"] == 1


def test_any_confident_overlay_of_a_stranger_misleads():
    case = scenario(0, "stranger", size_px=64, fps=3.75)
    scores = [score_frame(overlay_from(truth, case), truth, case) for _, truth in filmed(case)]
    assert summarise(scores)["misleading"] == 1
