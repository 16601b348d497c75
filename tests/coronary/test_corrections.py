"""Corrections by hand mend what the tracker has wrong, last, and can be undone."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from guidance.coronary.hindsight import Hindsight
from guidance.errors import Refusal
from guidance.formats.packed import pack, unpack
from guidance.geometry.curves import even_positions, sample
from guidance.messages import LoadPatient, Restore, Undo
from guidance.pipeline.session import Session
from simulators.coronary import Injection, scenario

BRANCH, FILLED = 7, 34


@pytest.fixture(scope="module")
def filmed():
    """An injection that fades, and then a second run."""
    case = scenario(4, "plain", size_px=256, seconds=8, side="left")
    first = replace(case.runs[0], seconds=5, injections=(Injection(0.2, 2.4, "left"),))
    return case.ct, list(replace(case, runs=(first, replace(first, start_s=first.start_s + 12, seconds=1.8))).play())


@pytest.fixture(scope="module")
def misleading(filmed):
    """The patient's tree with one branch bent onto its neighbour, and that branch's own points."""
    (ct, played), truth = filmed, filmed[1][FILLED][1]
    own = np.arange(len(ct.branches[BRANCH].points_mm)) + sum(len(each.points_mm) for each in ct.branches[:BRANCH])
    far, others = own[3 * len(own) // 4], np.setdiff1d(np.flatnonzero(truth.reachable), own)
    neighbour = others[KDTree(truth.points_px[0, others]).query(truth.points_px[0, far])[1]]
    beam, by_mm = played[FILLED][0].geometry.camera(256, 256).beam, truth.points_mm[neighbour] - truth.points_mm[far]
    bend_mm = np.outer(np.interp(own, (own[0], far), (0, 1)), by_mm - beam * (by_mm @ beam))
    branches = list(ct.branches)
    branches[BRANCH] = replace(branches[BRANCH], points_mm=branches[BRANCH].points_mm + bend_mm)
    return LoadPatient(replace(ct, branches=tuple(branches))), own


def shown(session, played):
    pairs = ((record, truth) for message, truth in played for record in session.handle(message))
    return [(record, truth) for record, truth in pairs if record["type"] == "overlay" and record["views"]]


def lines(overlay):
    return {branch["branch"]: branch["points_px"] for branch in overlay["views"][0]["branches"]}


def miss_mm(frames, own):
    """Of the branch's far half, in the median frame."""
    misses_mm = []
    for overlay, truth in frames:
        drawn_px, true_px = lines(overlay)[BRANCH], truth.points_px[0, own]
        gaps_px = KDTree(sample(true_px, even_positions(true_px, 0.3))).query(drawn_px[len(drawn_px) // 2 : -4])[0]
        misses_mm.append(gaps_px.mean() * overlay["views"][0]["pixel_mm"])
    return np.median(misses_mm)


def drag(session, overlay, truth, own):
    point, to_px = 3 * len(lines(overlay)[BRANCH]) // 4, truth.points_px[0, own[3 * len(own) // 4]]
    message = session.correcting.drag(overlay["run"], overlay["frame"], 0, BRANCH, point, tuple(to_px))
    session.handle(unpack(pack(message)))


def test_a_dragged_point_mends_its_branch_through_the_wash_out_the_next_run_and_a_restart(filmed, misleading):
    (_, played), (patient, own), session = filmed, misleading, Session()
    before = shown(session, [(patient, None), *played[:FILLED]])
    assert miss_mm(before[-8:], own) > 3
    drag(session, *before[-4], own)
    after = shown(session, played[FILLED:])
    for frames in (after[:12], [each for each in after if each[0]["state"] == "coasting"], after[-8:]):
        assert miss_mm(frames, own) < 1
    restarted = shown(Session(), [(patient, None), (Restore(session.learnt()), None), *played[-28:]])
    assert miss_mm(restarted[-8:], own) < 1


def test_a_drag_on_an_earlier_frame_moves_a_coasting_overlay_and_undo_moves_it_back(filmed, misleading):
    (_, played), (patient, own), session = filmed, misleading, Session()
    before = shown(session, [(patient, None), *played[:68]])
    assert before[-1][0]["state"] == "coasting"
    with pytest.raises(Refusal, match="whole tree"):
        session.correcting.deletion(before[-1][0]["anatomy"], min(lines(before[-1][0])))
    drag(session, *next(each for each in before if each[0]["frame"] == FILLED), own)
    assert miss_mm(shown(session, played[68:71]), own) < 1.5
    session.handle(Undo())
    assert miss_mm(shown(session, played[71:75]), own) == pytest.approx(miss_mm(before[-4:], own), abs=1)
    with pytest.raises(Refusal, match="no correction"):
        session.handle(Undo())


def test_a_deleted_branch_stays_out_of_later_roadmaps_until_it_is_undone(filmed):
    played, session = filmed[1], Session()
    overlay, truth = shown(session, played[:20])[-1]
    parents = {branch["parent"] for branch in session.marks.seen[-1].routes.anatomy["branches"]}
    twig, line_px = min(
        (each for each in lines(overlay).items() if each[0] not in parents), key=lambda e: abs(len(e[1]) - 35)
    )
    session.handle(session.correcting.deletion(overlay["anatomy"], twig))
    others = KDTree(np.vstack([line for branch, line in lines(overlay).items() if branch != twig]))
    vessel = KDTree(truth.points_px[0]).query(line_px[others.query(line_px)[0] > 4])[1]  # where it runs alone

    def drawn_share(overlay, truth):
        return np.mean(KDTree(np.vstack([*lines(overlay).values()])).query(truth.points_px[0, vessel])[0] < 2)

    later = shown(session, played[20:32])
    assert later[-1][0]["anatomy"] != overlay["anatomy"]
    assert np.median([drawn_share(*each) for each in later]) < 0.4
    session.handle(Undo())
    assert drawn_share(*shown(session, played[32:35])[-1]) > 0.8


def test_starting_again_traces_a_roadmap_from_an_earlier_frame_and_undo_brings_the_old_one_back(filmed):
    played, session = filmed[1], Session()
    old = shown(session, played[:68])[-1][0]["anatomy"]
    with pytest.raises(Refusal, match="no contrast"):
        session.handle(session.correcting.new_start(0, 0))
    (anatomy,) = session.handle(session.correcting.new_start(0, 25))
    assert shown(session, played[68:71])[-1][0]["anatomy"] == anatomy["id"] != old
    session.handle(Undo())
    assert shown(session, played[71:75])[-1][0]["anatomy"] == old


def test_smoothing_does_not_bring_a_deleted_branch_back(filmed):
    (ct, played), runs = filmed, [Hindsight(False)]
    session = Session(hindsight=runs)
    overlay = shown(session, [(LoadPatient(ct), None), *played[:FILLED]])[-1][0]
    session.handle(session.correcting.deletion(overlay["anatomy"], BRANCH))
    shown(session, played[FILLED : FILLED + 2])
    session.settle()
    drawn = [lines(estimate) for _, estimate in runs[-1].estimates() if estimate["views"]]
    assert len(drawn) > 20 and all(each and BRANCH not in each for each in drawn)
