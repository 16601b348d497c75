"""The tracker against the phantom, through a session, as a C-arm would drive it."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.scoring import overgrown, scored
from guidance.coronary.model.motion import FIELD_MODES
from guidance.errors import Refusal
from guidance.geometry.carm import Geometry
from guidance.geometry.tree import Tree
from guidance.messages import ChooseTree, Frame, LoadPatient, Reset, Restore, StartAt
from guidance.pipeline.session import Session
from guidance.pipeline.settings import Settings
from guidance.wire.records import to_json
from simulators.coronary import Injection, scenario
from simulators.coronary.scoring import score_frame, summarise


def session_for(ct, *commands, **settings):
    session = Session(Settings(**settings))
    for message in (LoadPatient(ct), *commands):
        session.handle(message)
    return session


def play(made, session=None):
    overlays, truths, scores = zip(*scored(made, session), strict=True)
    return overlays, truths, summarise(scores)


def sides_drawn(made, overlay):
    names = {made.ct.branches[made.ct.roots[branch["branch"]]].name for branch in overlay["views"][0]["branches"]}
    return {"right" if name == "RCA" else "left" for name in names}


@pytest.mark.parametrize(("seed", "side"), [(1, "left"), (2, "right")])
def test_the_injected_tree_is_found_unaided_and_followed(seed, side):
    made = scenario(seed, side=side)
    overlays, truths, figures = play(made)
    assert (overlays[0]["state"], overlays[0]["views"], overlays[0]["reliability"]) == ("searching", [], 0)
    assert sides_drawn(made, overlays[-1]) == {side}
    assert figures["centreline"] < 0.35 and figures["target"] < 0.8 and figures["lock_s"] <= 0.2
    assert figures["confident"] > 0.9 and figures["misleading"] == 0 and figures["covered"] > 0.88
    # Seed 1 has no ECG, so its phase comes from the images alone.
    late = list(zip(overlays, truths, strict=True))[-12:]
    assert abs(np.mean([np.exp(2j * np.pi * (o["cardiac_phase"] - t.cardiac_phase)) for o, t in late]) - 1) < 0.6
    assert 50 < overlays[-1]["heart_rate_bpm"] < 95


@pytest.mark.parametrize("kind", ["pan", "irregular", "biplane", "rough", "turn"])
def test_hard_runs_are_followed_and_never_mislead(kind):
    figures = play(scenario(3, kind))[2]
    assert figures["centreline"] < 0.6 and figures["misleading"] == 0


@pytest.mark.parametrize(("size_px", "bits", "fps"), [(256, 8, 3.75), ((600, 800), 12, 30)])
def test_other_sizes_depths_and_rates(size_px, bits, fps):
    figures = play(scenario(4, size_px=size_px, bits=bits, fps=fps, seconds=3))[2]
    assert figures["centreline"] < 0.7 and figures["misleading"] == 0


def test_past_an_occlusion_the_vessel_is_drawn_unseen_with_its_own_reliability():
    made = scenario(5, "occlusion")
    overlays, _, figures = play(made)
    assert figures["hidden"] < 1.5 and figures["centreline"] < 0.4
    assert 0 < overlays[-1]["hidden_reliability"] <= 1
    branches = overlays[-1]["views"][0]["branches"]
    seen, corridor_mm = (np.concatenate([branch[key] for branch in branches]) for key in ("seen", "error95_mm"))
    assert (~seen).sum() > 25 and np.median(corridor_mm[~seen]) > 1.5 * np.median(corridor_mm[seen])


def test_a_dual_injection_draws_both_trees():
    made = scenario(6, "dual")
    overlays, _, figures = play(made, session_for(made.ct, moving_tree=True))
    assert sides_drawn(made, overlays[-1]) == {"left", "right"}
    assert len(overlays[-1]["tree"]) == len(made.ct.branches)
    assert figures["centreline"] < 0.5 and figures["hidden"] < 1.5


def test_a_run_that_begins_with_the_vessels_filled_is_found():
    made = scenario(2)
    made = replace(
        made, runs=(replace(made.runs[0], injections=(Injection(-2.0, 8.0, made.runs[0].injections[0].side),)),)
    )
    figures = play(made)[2]
    assert figures["centreline"] < 0.5 and figures["confident"] > 0.7


def test_with_no_injection_a_catheter_and_wires_are_never_taken_for_the_tree():
    made = scenario(7, "rough")
    overlays = play(replace(made, runs=(replace(made.runs[0], injections=(), guide_wire=True),)))[0]
    assert {overlay["state"] for overlay in overlays} == {"searching"}


@pytest.mark.parametrize("seed", range(3))
def test_another_persons_tree_is_never_believed(seed):
    overlays = play(scenario(seed, "stranger"))[0]
    assert max(overlay["reliability"] for overlay in overlays) < 0.9
    assert "patient" in overlays[-1]["reason"] or "another person" in overlays[-1]["reason"]


def misdescribed(made, change):
    session = session_for(made.ct)
    return [
        record for frame in made.frames() for record in session.handle(change(frame)) if record["type"] == "overlay"
    ]


def test_ras_taken_for_lps_is_named():
    made = scenario(1, side="left", seconds=4.5)
    turned = Tree(tuple(replace(branch, points_mm=branch.points_mm * [-1, -1, 1]) for branch in made.ct.branches))
    overlays = misdescribed(replace(made, ct=turned), lambda frame: frame)
    assert max(overlay["reliability"] for overlay in overlays) < 0.9
    assert "RAS" in overlays[-1]["reason"]


def test_a_mirrored_picture_is_named():
    overlays = misdescribed(
        scenario(1, side="left", seconds=4.5), lambda frame: replace(frame, pixels=frame.pixels[:, ::-1].copy())
    )
    assert max(overlay["reliability"] for overlay in overlays) < 0.9
    assert "flipped" in overlays[-1]["reason"]


def test_angles_that_are_far_off_are_named():
    def skewed(frame):
        return replace(
            frame, geometry=frame.geometry.model_copy(update={"primary_deg": frame.geometry.primary_deg + 30})
        )

    assert "angles" in misdescribed(scenario(1, side="left", seconds=4.5), skewed)[-1]["reason"]


def test_the_same_frames_give_the_same_records():
    made = scenario(2, seconds=2)
    assert len({to_json(play(made)[0]) for _ in range(2)}) == 1


def test_the_operator_can_choose_the_tree_give_a_start_and_reset():
    made = scenario(1, side="left", seconds=2.2)
    assert max(o["reliability"] for o in play(made, session_for(made.ct, ChooseTree("right")))[0]) < 0.9
    overlays, truths, _ = play(made, session := session_for(made.ct, ChooseTree("both")))
    assert sides_drawn(made, overlays[-1]) == {"left", "right"}

    ostium_px = truths[15].points_px[0, np.argmax(truths[15].reachable)]
    near, far = (play(made, session_for(made.ct, StartAt(tuple(ostium_px + away))))[2]["lock_s"] for away in (0, 200))
    assert near <= 0.2 and far > near

    learnt = session.learnt()["information"].trace()
    session.handle(Reset())
    assert session.learnt()["information"].trace() < learnt


def test_what_is_learnt_carries_to_the_next_run_and_to_a_new_session():
    def corridor_at_lock_mm(session):
        return next(
            score.corridor_mm
            for _, _, score in scored(made, session)
            if score.state == "tracking" and score.filled > 0.2
        )

    made = scenario(2)
    first = corridor_at_lock_mm(session_for(made.ct))
    play(made, session := session_for(made.ct))
    assert corridor_at_lock_mm(session_for(made.ct, Restore(session.learnt()))) < 0.85 * first
    assert corridor_at_lock_mm(session) < 0.85 * first
    with pytest.raises(Refusal, match="another patient"):
        session_for(scenario(3).ct, Restore(session.learnt()))


def test_what_release_0_2_learnt_is_restored_in_the_modes_that_it_had():
    made = scenario(2, size_px=256, seconds=2.5)
    play(made, session := session_for(made.ct))
    learnt = session.learnt()
    starts = np.cumsum([0, *(3 * modes for modes in FIELD_MODES)])
    old = np.concatenate(
        [start + np.arange(3 * modes) for start, modes in zip(starts, (46, 22, 7, 7, 4, 4, 4), strict=False)]
    )
    covariance = np.linalg.inv(learnt["information"])[np.ix_(old, old)]
    stored = learnt | {"format": np.ones(1), "mean": learnt["mean"][old], "information": np.linalg.inv(covariance)}
    restored = session_for(made.ct, Restore(stored)).learnt()
    np.testing.assert_allclose(restored["mean"][old], stored["mean"], atol=1e-5)
    np.testing.assert_allclose(np.linalg.inv(restored["information"])[np.ix_(old, old)], covariance, atol=1e-4)


def test_predicting_ahead_beats_showing_the_last_overlay_late():
    made, errors_mm = scenario(2, seconds=4.5), []
    for ahead_ms in (0, 2000 / 15):
        overlays, truths, _ = play(made, session_for(made.ct, ahead_ms=ahead_ms))
        errors_mm.append(
            np.mean([score_frame(o, t, made).centreline_mm for o, t in zip(overlays[-26:], truths[-24:], strict=False)])
        )
    assert errors_mm[1] < 0.7 * errors_mm[0]


def test_the_moving_tree_is_honest_about_depth_and_a_second_view_shrinks_it():
    widths_mm = []
    for kind in ("plain", "biplane"):
        made = scenario(2, kind, side="left", seconds=2.5)
        overlays, truths, _ = play(made, session_for(made.ct, moving_tree=True))
        root, true_mm = overlays[-1]["tree"][0], truths[-1].points_mm[truths[-1].reachable][0]
        assert np.linalg.norm(root["points_mm"][0] - true_mm) < root["depth95_mm"][0] + 1
        widths_mm.append(root["depth95_mm"][0])
    assert widths_mm[1] < 0.6 * widths_mm[0]


def test_a_frame_without_geometry_is_refused_and_the_next_is_tracked():
    made = scenario(2, seconds=2)
    session, overlays = session_for(made.ct), []
    for frame in made.frames():
        if frame.index == 20:
            with pytest.raises(Refusal, match="frame 20: the geometry lacks"):
                session.handle(replace(frame, geometry=Geometry()))
        else:
            overlays += session.handle(frame)
    assert overlays[-1]["reliability"] > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_any_pixels_and_any_tree_give_records_without_failing(seed):
    rng = np.random.default_rng(seed)
    made = scenario(seed)
    stub = Tree(
        (replace(made.ct.branches[0], points_mm=made.ct.branches[0].points_mm[: 2 + 5 * seed], radius_mm=None),)
    )
    for ct in (made.ct, stub, None):
        session = session_for(ct, ahead_ms=50, moving_tree=True)
        for index in range(12):
            shape = [(64, 64), (70, 900), (333, 257)][index // 4]
            pixels = rng.integers(0, rng.choice([1, 2, 256, 65536]), shape).astype(np.uint16)
            overlay = session.handle(Frame(index, index / 15, pixels, made.runs[0].views[0]))[-1]
            assert overlay["reliability"] < 0.9


def test_a_tree_with_far_more_twigs_than_any_picture_shows_is_found_and_drawn_whole():
    made = scenario(2, size_px=256, seconds=2.5)
    session = Session()
    session.handle(LoadPatient(overgrown(made.ct)))
    overlay, truth = [(session.handle(message), truth) for message, truth in made.play()][-1]
    (overlay,), count = overlay, len(made.ct.branches)
    (view,) = overlay["views"]
    assert overlay["state"] == "tracking" and len(view["branches"]) > 50
    view["branches"] = [branch for branch in view["branches"] if branch["branch"] < count]
    score = score_frame(overlay, truth, made)
    assert score.centreline_mm < 1
