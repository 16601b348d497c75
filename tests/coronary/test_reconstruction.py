"""The geometry, on views drawn straight from the phantom's centrelines. tests/cli goes through pixels."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial import KDTree

from benchmarks.reconstruction import fitted_to, gaps_mm
from guidance.coronary.reconstruction.phases import best_filled, end_diastoles
from guidance.coronary.reconstruction.solving import reconstruct
from guidance.coronary.reconstruction.views import View
from guidance.errors import Refusal
from guidance.formats.centrelines import read_centrelines, write_centrelines
from guidance.geometry.carm import Geometry
from guidance.geometry.tree import Tree
from guidance.planning.naming import sides
from guidance.vessels.channels import ARTERIES
from guidance.vessels.tracing import Vessel
from simulators.coronary.patient import Patient, Traits

LEFT, RIGHT = [(-30, -25), (-10, 35), (40, 25), (45, -28)], [(35, 0), (-30, 0)]
MANY = [*LEFT, (0, -30), (-35, 30), (80, 0)]
STEMS = {"LM": "LM", "LAD": "LAD", "LCX": "LCX", "D": "diagonal", "Ramus": "diagonal", "OM": "marginal"}


@cache
def truth(seed, side):
    ct = Patient(seed, Traits()).ct
    own = ct.only([index for index, each in enumerate(sides(ct)) if each == side])
    return Tree(tuple(replace(b, points_mm=b.points_mm - own.points_mm.mean(axis=0)) for b in own.branches))


def camera(primary, secondary, table_mm=(0, 0, 0)):
    distances = {"source_detector_mm": 1050, "source_isocentre_mm": 765, "pixel_mm": (0.45, 0.45)}
    return Geometry(primary_deg=primary, secondary_deg=secondary, table_mm=table_mm, **distances).camera(512, 512)


def view(seed, side, angles, error_deg=(0, 0), table_mm=(0, 0, 0), without=()):
    """Its header knows neither the error nor the table."""
    true, vessels, places = camera(*np.add(angles, error_deg), tuple(table_mm)), [], {-1: -1}
    for index, branch in enumerate(truth(seed, side).branches):
        if branch.name not in without and branch.parent in places:
            artery = ARTERIES.index("RCA" if side == "right" else STEMS.get(branch.name.rstrip("0123456789")))
            radius_px, places[index] = branch.radius_mm / true.pixel_mm(branch.points_mm), len(vessels)
            vessels.append(
                Vessel(
                    true.project(branch.points_mm), radius_px, np.full(len(radius_px), artery), places[branch.parent]
                )
            )
    return View(vessels, camera(*angles))


def study(seed, side, angles):
    """Two views cannot tell the angle between them, so theirs are as good as a header's usually are."""
    rng, error_deg = np.random.default_rng(seed), 2.0 if len(angles) > 2 else 0.5
    return {
        f"{side} {each}": [view(seed, side, each, rng.normal(0, error_deg, 2), rng.normal(0, 8, 3))] for each in angles
    }


@pytest.mark.parametrize(
    ("seed", "side", "angles"),
    [
        (1, "left", LEFT),
        (2, "left", LEFT[:3]),
        (3, "left", LEFT[1::2]),
        (4, "right", RIGHT),
        (1, "left", MANY),
    ],
)
def test_the_tree_is_found_although_the_table_moved_and_the_angles_are_off(seed, side, angles):
    found, true = reconstruct(study(seed, side, angles)), truth(seed, side)
    gaps, nearest = KDTree(fitted_to(true.points_mm, found.tree)).query(found.tree.points_mm)
    assert np.mean(gaps_mm(true.points_mm, found.tree) < 2) > 0.85 and np.mean(gaps < 2) > 0.85
    assert nearest[0] < 4 and set(found.tree.roots) == {0}
    radii_mm = [np.concatenate([branch.radius_mm for branch in tree.branches]) for tree in (found.tree, true)]
    assert np.median(np.abs(radii_mm[0] - radii_mm[1][nearest])) < 0.05
    assert min(each.explained for each in found.agreements.values()) > 0.85


def test_both_trees_are_named_and_survive_their_file(tmp_path):
    found = reconstruct(study(2, "right", RIGHT) | study(2, "left", LEFT[:3]))
    write_centrelines(found.tree, tmp_path / "patient.vtp")
    tree = read_centrelines(tmp_path / "patient.vtp")
    assert tree.from_angiograms and [branch.name for branch in tree.branches if branch.parent < 0] == ["LAD", "RCA"]
    assert all(
        np.array_equal(a.views, b.views) and a.inferred is None
        for a, b in zip(tree.branches, found.tree.branches, strict=True)
    )
    camera = found.agreements[f"left {LEFT[0]}"].camera
    traced = dict(
        zip(
            (b.name for b in truth(2, "left").branches),
            study(2, "left", LEFT)[f"left {LEFT[0]}"][0].vessels,
            strict=True,
        )
    )
    for name in ("LAD", "LCX", "D1", "OM1"):
        line_mm = next(branch.points_mm for branch in tree.branches if branch.name == name)
        assert np.median(KDTree(traced[name].points_px).query(camera.project(line_mm))[0]) < 3, name


def test_the_frame_whose_shape_agrees_is_chosen():
    runs = study(1, "left", LEFT[:3])
    right = replace(view(1, "left", LEFT[3]), frame=7)
    systolic = replace(
        right, frame=3, vessels=[replace(v, points_px=256 + (v.points_px - 256) * [0.9, 0.85]) for v in right.vessels]
    )
    assert reconstruct(runs | {"last": [systolic, right]}).agreements["last"].view.frame == 7


def shares_found(lacking, exposure):
    """Of three branches, from two runs whose frames each lack those that are named."""
    runs = {
        str(angles): [
            replace(view(1, "left", angles, without=names), frame=frame, exposure=exposure)
            for frame, names in enumerate(lacking)
        ]
        for angles in LEFT[1::2]
    }
    tree, true = reconstruct(runs).tree, truth(1, "left")
    near = KDTree(tree.points_mm).query(fitted_to(true.points_mm, tree))[0] < 2
    names = np.array([branch.name for branch in true.branches for _ in branch.points_mm])
    return {name: near[names == name].mean() for name in ("D1", "Ramus", "OM1")}


@pytest.mark.parametrize("exposure", [None, 0])
def test_two_runs_give_a_whole_tree_although_no_frame_shows_it_all(exposure):
    assert min(shares_found([["OM1"], ["D1"], ["Ramus"]], exposure).values()) > 0.7


def test_what_one_pair_of_frames_alone_shows_is_left_out():
    shares = shares_found([[]] + 5 * [["D1"]], exposure=0)
    assert shares["D1"] < 0.3 and shares["OM1"] > 0.7


def test_one_plane_of_a_biplane_run_may_be_half_misnamed():
    first, second = (replace(view(1, "left", angles), exposure=0) for angles in LEFT[1::2])
    misnamed = [
        replace(v, artery=np.where(np.arange(len(v.artery)) % 5 < 2, ARTERIES.index("RCA"), v.artery))
        for v in second.vessels
    ]
    assert reconstruct({"a": [first], "b": [replace(second, vessels=misnamed)]}).agreements["b"].side == "left"


def test_each_point_says_how_many_views_showed_it():
    runs = {str(angles): [view(1, "left", angles, without=["OM1"] * (angles == LEFT[2]))] for angles in LEFT}
    views = {branch.name: np.median(branch.views) for branch in reconstruct(runs).tree.branches}
    assert (views["LAD"], views["OM1"]) == (4, 3)


def test_another_patients_run_and_a_lone_view_are_left_out():
    others = {
        "stranger": [view(9, "left", LEFT[3])],
        "lone": [view(1, "right", RIGHT[0])],
        "dry": [View([], camera(0, 0))],
    }
    found = reconstruct(study(1, "left", LEFT[:3]) | others)
    assert found.left_out.keys() == others.keys() and len(found.agreements) == 3
    assert np.mean(gaps_mm(truth(1, "left").points_mm, found.tree) < 2) > 0.85


@pytest.mark.parametrize(
    ("side", "angles", "cause"),
    [
        ("left", (-20, -20), "too close"),
        ("left", (150, 20), "too close"),
        ("right", (35, 0), "only view of the right tree"),
    ],
)
def test_views_that_give_no_depth_are_refused(side, angles, cause):
    with pytest.raises(Refusal, match=f"b: .*{cause}"):
        reconstruct({"a": [view(1, "left", LEFT[0])], "b": [view(1, side, angles)]})


def test_two_views_of_two_hearts_are_refused():
    with pytest.raises(Refusal, match="do not show one tree"):
        reconstruct({"a": [view(5, "left", LEFT[2])], "b": [view(6, "left", LEFT[3])]})


def test_a_run_of_both_trees_at_once_is_refused():
    left, right = view(1, "left", LEFT[0]), view(1, "right", LEFT[0])
    others = [replace(v, parent=v.parent + len(left.vessels) * (v.parent >= 0)) for v in right.vessels]
    with pytest.raises(Refusal, match="a: it seems to show both trees"):
        reconstruct({"a": [replace(left, vessels=[*left.vessels, *others])], "b": [view(1, "left", LEFT[1])]})


@pytest.mark.parametrize(("fps", "beat_s"), [(7.5, 0.8), (15, 0.6), (30, 1.2)])
def test_end_diastole_is_found_once_in_each_beat(fps, beat_s):
    phase = np.arange(0, 5, 1 / fps) / beat_s % 1
    size = np.interp(phase, [0, 0.4, 0.65, 0.8, 1], [1, -1, 0.6, 0.5, 1])  # with a pause before the atrium's kick
    frames = end_diastoles(size - size.mean(), fps)
    assert len(frames) >= int(5 / beat_s) - 1 and (np.abs((phase[frames] + 0.5) % 1 - 0.5) < 0.1).all()
    assert best_filled(frames, np.exp(-np.abs(np.arange(len(size)) - frames[1]) / 2)) == [frames[1]]
