from dataclasses import replace
from functools import cache
from itertools import pairwise

import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree

from guidance.coronary.roadmap import drafting, mapper
from guidance.coronary.roadmap.branching import flat_tree
from guidance.geometry.carm import Geometry
from guidance.geometry.curves import even_positions, sample
from guidance.geometry.tree import Branch, Tree
from guidance.messages import ChooseTree, Frame, StartAt
from guidance.pipeline.session import Session
from guidance.pipeline.settings import Settings
from simulators.coronary import Injection, Pan, scenario


def follow(case, change=lambda frame: frame, first=()):
    """Each frame's overlay, the anatomy that it names, and the truth."""
    session, anatomy, frames = Session(), None, []
    for message, truth in [*((command, None) for command in first), *case.play()]:
        for record in session.handle(change(message) if isinstance(message, Frame) else message):
            if record["type"] == "anatomy":
                anatomy = record
            else:
                frames.append((record, anatomy, truth))
    return frames


def drawn_px(overlay):
    lines = [branch["points_px"] for branch in overlay["views"][0]["branches"]]
    return np.vstack([sample(line, even_positions(line, 0.5)) for line in lines])


def gaps_mm(overlay, truth):
    true = truth.reachable & truth.in_view[0]
    return KDTree(drawn_px(overlay)).query(truth.points_px[0, true])[0] * truth.pixel_mm[0, true]


@pytest.fixture(scope="module")
def two_runs_and_back():
    """An injection that fades, another from elsewhere, and then the first angle again with a late injection."""
    case = scenario(2, "fade", size_px=256, seconds=6.5, side="left")
    first = case.runs[0]
    other = first.views[0].model_copy(update={"primary_deg": first.views[0].primary_deg + 40})
    second = replace(first, start_s=10, seconds=2, views=(other,))
    third = replace(first, start_s=15, seconds=2.6, injections=(Injection(1.5, 0.6, "left"),))
    return replace(case, runs=(first, second, third))


def runs_of(frames):
    return [[frame for frame in frames if frame[0]["run"] == run] for run in range(3)]


@pytest.fixture(scope="module")
def two_angles(two_runs_and_back):
    return runs_of(follow(two_runs_and_back))


def test_a_roadmap_appears_within_a_second_of_contrast_and_stays_on_the_vessels(two_angles):
    frames = two_angles[0]
    assert all(overlay["state"] == "searching" for overlay, _, truth in frames if truth.time_s < 0.5)
    assert all(overlay["state"] == "tracking" for overlay, _, truth in frames if 1.5 < truth.time_s < 3.2)
    for overlay, _, truth in frames:
        if 2.3 < truth.time_s < 3.2:
            assert (gaps_mm(overlay, truth) < 1).mean() > 0.75


def test_overlays_match_their_anatomy_point_for_point(two_angles):
    for overlay, anatomy, _ in (frame for run in two_angles for frame in run if frame[0]["views"]):
        assert (overlay["anatomy"], anatomy["source"]) == (anatomy["id"], "angiogram")
        for index, (line, branch) in enumerate(zip(overlay["views"][0]["branches"], anatomy["branches"], strict=True)):
            assert line["branch"] == index > (-1 if branch["parent"] is None else branch["parent"])
            assert len(line["points_px"]) == len(line["error95_mm"]) == len(line["seen"]) == len(branch["points_mm"])


def test_it_coasts_closer_than_a_frozen_roadmap(two_angles):
    frozen = next(overlay for overlay, _, truth in two_angles[0] if truth.time_s > 3)
    dry = [(overlay, truth) for overlay, _, truth in two_angles[0] if truth.contrast.max() == 0 and truth.time_s > 3]
    coasting = [(overlay, truth) for overlay, truth in dry if overlay["state"] == "coasting"]
    assert len(coasting) > 0.7 * len(dry) > 10
    errors_mm = np.mean(
        [[np.median(gaps_mm(each, truth)) for each in (now, frozen)] for now, truth in coasting], axis=0
    )
    assert errors_mm[0] < min(1.2, 0.6 * errors_mm[1])


def test_a_recalled_roadmap_is_not_doubted_for_twigs_that_have_yet_to_fill(two_angles):
    filling = [overlay["reliability"] for overlay, _, _ in two_angles[2] if overlay["state"] == "tracking"][:8]
    assert len(filling) == 8 and np.mean(filling) > 0.75


def test_each_angle_has_its_own_roadmap_which_a_short_puff_does_not_replace(two_angles):
    first, second, third = two_angles
    assert not second[0][0]["views"] and second[-1][0]["state"] == "tracking"
    assert first[-1][1]["id"] == third[0][1]["id"] != second[-1][1]["id"]
    assert len(drawn_px(third[-1][0])) > 0.8 * len(drawn_px(first[-1][0]))
    assert third[-1][0]["state"] == "tracking" and np.median(gaps_mm(third[-1][0], third[-1][2])) < 0.5


def test_a_fuller_roadmap_inherits_the_beat_and_the_catheters_samples(monkeypatch):
    monkeypatch.setattr(mapper, "WORTH_CHANGING", ((0, 1), (-1, -1)))
    session, seen = Session(), []
    for frame in scenario(2, "fade", size_px=256, seconds=3.2, side="left").frames():
        session.handle(frame)
        session.settle()
        if (hypotheses := session._tracker.hypotheses) and (track := hypotheses.leader):
            seen.append((hypotheses, track.smoother.seen_s, len(track.views[0].catheter.landmarks[-1].samples)))
    handed = [
        (before, after) for before, after in pairwise(seen) if after[0] is not before[0] and before[1] > mapper.YOUNG_S
    ]
    assert len(handed) > 1 and all(after[1] > before[1] for before, after in handed) and handed[-1][1][2] > 5


def test_a_wire_that_was_there_before_does_not_hide_its_vessel():
    case = scenario(2, size_px=256, seconds=3.2, side="right")
    overlay, _, truth = follow(replace(case, runs=(replace(case.runs[0], guide_wire=True),)))[-1]
    assert (gaps_mm(overlay, truth) < 1).mean() > 0.75


def test_it_works_with_no_geometry_and_says_what_it_assumed():
    case = scenario(1, size_px=(300, 400), bits=12, seconds=2.4)
    overlay, _, truth = follow(case, lambda frame: replace(frame, geometry=Geometry()))[-1]
    assert "pixel_mm" in overlay["assumed_geometry"] and np.median(gaps_mm(overlay, truth)) < 0.5


@cache
def short_injection():
    return list(scenario(2, size_px=256, seconds=2.2, side="left").frames())


def test_a_line_that_was_there_before_the_contrast_is_left_out_although_it_looks_like_an_artery():
    frames, session = short_injection(), Session()
    tip_px = [session.handle(frame)[-1] for frame in frames][-1]["views"][0]["branches"][0]["points_px"][30]
    edge_px = tip_px + np.linspace(0, 1, 50)[:, None] * [-70, 25] + 5 * np.sin(np.linspace(0, 6, 50))[:, None]
    shadow = cv2.GaussianBlur(cv2.polylines(np.zeros((256, 256)), [edge_px.astype(np.int32)], False, 0.2, 2), (0, 0), 1)
    frames = [replace(frame, pixels=(frame.pixels * (1 - shadow)).astype(frame.pixels.dtype)) for frame in frames]
    shares = []
    for given in (frames, frames[-1:]):  # one frame alone cannot tell
        session = Session()
        overlay = [session.handle(frame)[-1] for frame in given][-1]
        shares.append(np.mean(KDTree(drawn_px(overlay)).query(edge_px)[0] < 2))
    assert shares[0] < 0.3 and shares[1] > 0.6


def test_reliability_falls_when_an_artery_is_left_out_or_one_is_invented(monkeypatch):
    def reliability(change):
        monkeypatch.setattr(drafting, "flat_tree", lambda *given: (tree := flat_tree(*given)) and change(tree))
        session = Session()
        return np.mean([session.handle(frame)[-1]["reliability"] for frame in short_injection()][-6:])

    def with_inventions(tree):
        lines = [b.points_mm - b.points_mm[0] for b in tree.branches[:2]]
        added = [Branch("", tree.branches[0].points_mm[0] - 0.6 * line, 0, np.ones(len(line))) for line in lines]
        return Tree((*tree.branches, *added))

    whole = reliability(lambda tree: tree)
    assert (
        reliability(lambda tree: Tree(tree.branches[:1])) < whole - 0.2 and reliability(with_inventions) < whole - 0.05
    )


def test_no_roadmap_is_made_of_wires_and_bones():
    case = scenario(3, "rough", size_px=256, seconds=3)
    frames = follow(replace(case, runs=(replace(case.runs[0], injections=(), guide_wire=True),)))
    assert {overlay["state"] for overlay, _, _ in frames} == {"searching"}


def test_runs_without_angles_are_told_apart_by_their_pictures(two_runs_and_back):
    first, second, third = runs_of(follow(two_runs_and_back, lambda frame: replace(frame, geometry=Geometry())))
    assert not second[0][0]["views"] and np.median(gaps_mm(second[-1][0], second[-1][2])) < 0.5
    assert first[-1][1]["id"] == third[0][1]["id"] != second[-1][1]["id"]


def test_a_cut_to_another_view_is_noticed_without_angles_or_a_pause(two_runs_and_back):
    first, second, _ = two_runs_and_back.runs
    case = replace(two_runs_and_back, runs=(replace(first, seconds=2.4), replace(second, start_s=2.4)))
    session, overlays = Session(), []
    for index, frame in enumerate(case.frames()):
        overlays.append(session.handle(replace(frame, index=index, geometry=Geometry()))[-1])
    before, after = ([each for each in overlays if (each["time_s"] < 2.39) == early] for early in (True, False))
    assert before[-1]["anatomy"] not in [each["anatomy"] for each in after] and after[-1]["state"] == "tracking"
    assert [(view["number"], view["present"]) for view in after[-1]["stored_views"]] == [(0, False), (1, True)]


def test_a_view_is_recalled_a_few_degrees_off_with_a_wider_corridor(two_runs_and_back):
    first = replace(two_runs_and_back.runs[0], seconds=3)
    near = first.views[0].model_copy(update={"primary_deg": first.views[0].primary_deg + 4})
    returns = [
        replace(first, start_s=s, seconds=1, injections=(), views=(view,))
        for s, view in ((9, first.views[0]), (18, near))
    ]
    _, same, off = (run[-1] for run in runs_of(follow(replace(two_runs_and_back, runs=(first, *returns)))))
    assert same[1]["id"] == off[1]["id"] and np.median(gaps_mm(off[0], off[2])) < 2
    assert off[0]["reliability"] < same[0]["reliability"]


def test_the_left_and_the_right_tree_at_one_angle_are_both_kept():
    case = scenario(2, size_px=256, seconds=2.6, side="left")
    left = case.runs[0]
    right = replace(left, start_s=10, injections=(Injection(0.4, 3, "right"),), catheters=("right",))
    puff = replace(left, start_s=20, seconds=1.8, injections=(Injection(0.3, 0.9, "left"),))
    first, second, third = runs_of(follow(replace(case, runs=(left, right, puff))))
    assert [run[-1][1]["branches"][0]["side"] for run in (first, second)] == ["left", "right"]
    assert first[-1][1]["id"] in [anatomy["id"] for overlay, anatomy, _ in third if overlay["state"] == "tracking"]
    confident = [frame for frame in second if frame[0]["reliability"] >= 0.9]
    assert confident and all(anatomy["branches"][0]["side"] == "right" for _, anatomy, _ in confident)


def test_the_operator_can_choose_the_tree_and_the_start():
    case = scenario(3, "dual", size_px=256, seconds=2.4)
    for side in ("left", "right"):
        _, anatomy, truth = follow(case, first=[ChooseTree(side)])[-1]
        assert {branch["side"] for branch in anatomy["branches"]} == {side}
    start_px = truth.points_px[0, case.patient.arteries.main_path("right")[20]]
    overlay = follow(case, first=[StartAt(tuple(start_px))])[-1][0]
    assert np.linalg.norm(overlay["views"][0]["branches"][0]["points_px"][0] - start_px) < 25


@pytest.mark.parametrize("by_mm", [(0, 0, 60), (-45, 0, 0)])
def test_a_pan_may_carry_part_of_a_growing_roadmap_out_of_the_picture(by_mm):
    for seed in (1, 2):
        case = scenario(seed, size_px=256, seconds=4, side="left")
        frames = follow(replace(case, runs=(replace(case.runs[0], pans=(Pan(2, 1.2, by_mm),)),)))
        assert frames[-1][0]["state"] == "tracking"


def test_predicting_ahead_does_not_change_the_roadmap():
    frames = list(scenario(2, size_px=256, seconds=2.5).frames())
    sessions = Session(), Session(Settings(ahead_ms=150))
    now, ahead = ([session.handle(frame)[-1] for frame in frames][-1] for session in sessions)
    assert now["anatomy"] == ahead["anatomy"] is not None


def test_a_video_that_doubles_each_frame_never_flickers():
    session, states = Session(), []
    for frame in scenario(2, size_px=256, seconds=2.5).frames():
        for copy in range(2):
            doubled = replace(frame, index=2 * frame.index + copy, time_s=frame.time_s + copy / 30)
            states.append(session.handle(doubled)[-1]["state"])
    assert set(states[states.index("tracking") :]) == {"tracking"}
