"""Targets and stent plans are places on the vessels, whatever becomes of the anatomy's indices."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from guidance.coronary.intervention.marks import Marks
from guidance.coronary.intervention.routes import at
from guidance.errors import Refusal
from guidance.formats.packed import pack, unpack
from guidance.pipeline.session import Session
from simulators.coronary import scenario


@pytest.fixture(scope="module")
def injection():
    """With no CT: each drawn frame's anatomy and view, and where the vessels truly are."""
    session, frames = Session(), []
    for message, truth in scenario(2, "plain", size_px=256, seconds=3, side="left").play():
        for record in session.handle(message):
            if record["type"] == "anatomy":
                anatomy = record
            elif record["views"]:
                frames.append((anatomy, record["views"][0], truth))
    assert len({anatomy["id"] for anatomy, _, _ in frames[8:]}) > 1
    return frames


def picks(frame, count=6):
    """Drawn points that lie on the true tree, each with its true point."""
    _, view, truth = frame
    index = KDTree(truth.points_px[0])
    found = [
        ((branch["branch"], point), nearest)
        for branch in view["branches"]
        for point, (gap_px, nearest) in enumerate(zip(*index.query(branch["points_px"][:-8]), strict=True))
        if gap_px < 0.7
    ]
    return found[:: len(found) // count]


def miss_mm(marks, frame, true_point):
    anatomy, view, truth = frame
    if not (target := marks.marked.get(anatomy["id"], {}).get("target")):
        return np.nan
    ring_px = at(view["branches"][target["branch"]]["points_px"], target["point"])
    return np.linalg.norm(ring_px - truth.points_px[0, true_point]) * view["pixel_mm"]


@pytest.mark.parametrize("when", ["live", "stepped back", "before a restart"])
def test_a_target_stays_on_its_point_through_later_roadmaps(injection, when):
    misses_mm = []
    for spot, true_point in picks(picked := injection[8]):
        marks = Marks()
        for anatomy, view, _ in injection if when == "stepped back" else injection[:9]:
            marks.see(anatomy, view)
        marks.take(marks.mark("target", picked[0]["id"], [spot]))
        if when == "before a restart":
            (stored,), marks = unpack(pack(marks.messages())), Marks()
            marks.take(stored)
        for anatomy, view, _ in injection[{"live": 9, "stepped back": -1}.get(when, -10) :]:
            marks.see(anatomy, view)
        misses_mm.append(miss_mm(marks, injection[-1], true_point))
    # Until its beat is learnt, a roadmap itself slides along the vessels by up to 4 mm.
    assert np.isfinite(misses_mm).mean() > 0.8 and np.nanmedian(misses_mm) < 1.5 and np.nanmax(misses_mm) < 4


def test_a_target_is_not_laid_on_another_view_or_on_other_vessels(injection):
    anatomy, view, _ = injection[-1]
    moved = [branch | {"points_mm": branch["points_mm"] + 5} for branch in anatomy["branches"]]
    turned = view | {"geometry": view["geometry"] | {"primary_deg": view["geometry"]["primary_deg"] + 30}}
    mirrored = view | {"branches": [each | {"points_px": each["points_px"][:, ::-1]} for each in view["branches"]]}
    for spot, _ in picks(injection[-1]):
        marks = Marks()
        marks.see(anatomy, view)
        marks.take(mark := marks.mark("target", anatomy["id"], [spot]))
        for name, other in (("turned", turned), ("mirrored", mirrored), ("same", view)):
            marks.see(anatomy | {"id": name, "branches": moved}, other)
        assert set(marks.marked) == {anatomy["id"], "same"}
        marks.take(replace(mark, places=()))
        assert not marks.marked and not marks.kinds


@pytest.fixture
def marks():
    """A left main of 10 mm. The LAD is 3 mm wide, and narrows to 1 from 34 to 46 mm; D1 leaves it at 20."""

    def branch(name, parent, start_mm, direction, length_mm, radius_mm):
        along_mm = np.arange(length_mm + 1.0)
        points_mm = start_mm + np.outer(along_mm, direction)
        return {"name": name, "parent": parent, "points_mm": points_mm, "radius_mm": radius_mm + 0 * along_mm}

    narrowed = 1 - np.cos(np.pi * np.clip((np.arange(71) - 24) / 6, 0, 2))
    branches = [
        branch("LM", None, [0, 0, 0], [1, 0, 0], 10, 2.0),
        branch("LAD", 0, [10, 0, 0], [0, 0.6, -0.8], 70, 1.5 - narrowed / 2),
        branch("LCX", 0, [10, 0, 0], [0, -1, 0], 40, 1.4),
        branch("D1", 1, [10, 6, -8], [1, 0, 0], 30, 1.0),
    ]
    (marks := Marks()).see({"id": "tree", "source": "ct", "branches": branches}, None)
    return marks


def planned(marks, *spots):
    marks.take(marks.mark("stent", "tree", spots))
    return marks.marked["tree"]["stent"]


def test_a_stent_is_proposed_over_the_lesion_and_measured_along_the_vessel(marks):
    stent = planned(marks, (1, 28))
    assert [mark["along_mm"] for mark in stent["marks"]] == pytest.approx([32, 48], abs=1)
    sizes = [stent[name] for name in ("proximal_mm", "distal_mm", "minimum_mm", "reference_mm", "stenosis_percent")]
    assert sizes == pytest.approx([3, 3, 1, 3, 66.7], abs=0.1)

    across = planned(marks, (1, 12.5), (0, 4))
    assert (across["length_mm"], across["proximal_mm"], across["marks"][0]["branch"]) == (18.5, 4, 0)
    assert marks.vessel["along_mm"][[0, -1]] == pytest.approx([0, 80])
    for spots, cause in (([(1, 20), (2, 20)], "upstream"), ([(1, 70.5)], "no such point")):
        with pytest.raises(Refusal, match=cause):
            planned(marks, *spots)


@pytest.mark.parametrize(
    ("branch", "point", "to_go_mm", "aside"),
    [(0, 5, 35, False), (1, 20, 10, False), (1, 45, -15, False), (3, 2, 22, False), (3, 8, 28, True), (2, 6, 36, True)],
)
def test_a_wire_is_told_its_way_to_the_target(marks, branch, point, to_go_mm, aside):
    marks.take(marks.mark("target", "tree", [(1, 30)]))
    marks.add_to(overlay := {"anatomy": "tree", "devices": [{"kind": "wire", "branch": branch, "point": point}]})
    (wire,) = overlay["devices"]
    assert (wire["target_mm"], wire["side_branch"]) == (to_go_mm, aside)
