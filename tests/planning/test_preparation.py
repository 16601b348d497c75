from dataclasses import replace

import numpy as np
import pytest

from guidance.errors import Refusal
from guidance.geometry.curves import arc_length
from guidance.geometry.tree import Branch, Tree
from guidance.geometry.volume import Volume
from guidance.planning.naming import named
from guidance.planning.preparation.ct import tree_from_ct
from guidance.planning.preparation.mask import cropped, tree_from_mask
from simulators.ct import Scanner, Stretch, contrast_ct, label_mask
from tests.formats.making import coronaries, distance_mm, vessel

TREE = coronaries()


def extracted(mask, notes=None):
    return named(
        tree_from_mask(cropped(replace(mask, values=mask.values > 0)), ([] if notes is None else notes).append)
    )


def by_name(tree):
    return {branch.name: branch for branch in tree.branches}


def assert_has_both_ostia(tree, within_mm=2.5):
    found, wanted = (sorted(b.points_mm[0].tolist() for b in t.branches if b.parent < 0) for t in (tree, TREE))
    assert np.array(found) == pytest.approx(np.array(wanted), abs=within_mm)


@pytest.mark.parametrize("spacing_mm", [(0.4, 0.4, 0.6), (0.7, 0.5, 1.2), (0.24, 0.24, 0.5)])
def test_a_mask_gives_named_trees_with_their_radii(spacing_mm):
    tree = extracted(label_mask(TREE, spacing_mm))
    assert by_name(tree).keys() == by_name(TREE).keys()
    assert_has_both_ostia(tree)
    assert distance_mm(TREE.points_mm, tree).mean() < 0.25 * max(spacing_mm)
    for name, branch in by_name(tree).items():
        assert np.median(branch.radius_mm) == pytest.approx(np.median(by_name(TREE)[name].radius_mm), abs=0.2)
        assert not branch.inferred.any()


def test_the_order_of_a_masks_axes_changes_nothing():
    mask = label_mask(TREE, (0.6, 0.7, 0.8))
    turned = Volume(mask.values.transpose(1, 2, 0), mask.lps_from_voxel[:, [1, 2, 0, 3]])
    flipped = turned.sliced(slice(None, None, -1), slice(None), slice(None, None, -1))
    assert extracted(flipped).points_mm == pytest.approx(extracted(mask).points_mm, abs=1e-3)


@pytest.mark.parametrize(
    "gap",
    [Stretch(0, 45, 8), Stretch(0, 40, 30), Stretch(0, 25, 22), Stretch(1, 15, 15), Stretch(3, 8, 25)],
    ids=["short", "long", "across a side branch", "circumflex", "near the ostium"],
)
def test_a_gap_is_bridged_and_marked(gap):
    tree = extracted(label_mask(TREE, (0.5, 0.5, 0.6), (gap,)))
    assert_has_both_ostia(tree)
    truth = TREE.branches[gap.branch]
    found = by_name(tree)[truth.name]
    hidden = Tree((Branch("", truth.points_mm[gap.covers(gap.branch, truth)]),))
    assert distance_mm(TREE.points_mm, tree).max() < 2.5
    assert distance_mm(found.points_mm[found.inferred], hidden).max() < 2
    assert found.inferred.sum() / 2 == pytest.approx(gap.length_mm - 4, abs=4)


@pytest.mark.parametrize("gaps", [(), (Stretch(3, 30, 15),)], ids=["open", "occluded"])
def test_a_collateral_does_not_make_two_trees_one(gaps):
    ends = TREE.branches[1].points_mm[-1], TREE.branches[3].points_mm[-1]
    joined = Tree((*TREE.branches, vessel("", [ends[0], np.mean(ends, axis=0) - [0, 0, 2], ends[1]], (0.6, 0.6), 1)))
    tree = extracted(label_mask(joined, (0.5, 0.5, 0.5), gaps))
    assert_has_both_ostia(tree)
    assert distance_mm(TREE.branches[3].points_mm, Tree((by_name(tree)["RCA"],))).mean() < 0.5


def test_the_aorta_and_specks_are_left_out_and_reported():
    aorta = vessel("", [[-3, -6, -108], [-3, -6, -95], [-3, -6, -80]], (17, 17), step_mm=5)
    speck = vessel("", [[60, 30, -100], [62, 33, -100], [64, 36, -101]], (1, 1))
    notes = []
    tree = extracted(label_mask(Tree((*TREE.branches, aorta, speck)), (0.6, 0.6, 0.6)), notes)
    assert_has_both_ostia(tree, within_mm=7)
    assert distance_mm(tree.points_mm, TREE).max() < 3
    assert "such as the aorta" in notes[0] and "loose piece" in notes[1]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.zeros((9, 9, 9)), "empty"),
        (np.ones((1, 1, 1)), "long and thin"),
        (np.ones((70, 70, 70)), "solid body"),
        (np.random.default_rng(0).random((60, 60, 60)) < 0.02, "separate pieces"),
    ],
)
def test_a_mask_that_is_not_vessels_is_refused(values, cause):
    with pytest.raises(Refusal, match=cause):
        extracted(Volume(values, np.eye(4)))


@pytest.mark.parametrize(
    "scanner", [Scanner(), Scanner(noise=50, lumen=320, plaque=40, surroundings=40)], ids=["in fat", "plaque unseen"]
)
def test_two_clicks_trace_a_vessel_past_calcium_and_through_an_occlusion(scanner):
    truth = replace(TREE.branches[3], name="")
    gap, calcium = Stretch(0, 45, 15), Stretch(0, 20, 8)
    ct = contrast_ct(Tree((truth,)), scanner, (gap,), (calcium,))
    (found,) = tree_from_ct(ct, [Branch("", truth.points_mm[[0, -1]] + [0.5, -0.4, 0.3])], print).branches
    error_mm = distance_mm(found.points_mm, Tree((truth,)))
    assert np.sqrt((error_mm**2).mean()) < 0.25 and error_mm.max() < 1
    along = arc_length(found.points_mm)
    assert along[found.inferred][[0, -1]] == pytest.approx([46, 59], abs=2)
    assert along[found.calcium > 0.05][[0, -1]] == pytest.approx([20, 28], abs=2)
    assert np.median(found.radius_mm) == pytest.approx(np.median(truth.radius_mm), abs=0.2)


def test_points_that_miss_the_vessels_are_refused():
    ct = contrast_ct(Tree(TREE.branches[2:3]), Scanner(spacing_mm=(0.8, 0.8, 0.8)))
    ends = TREE.branches[2].points_mm[[0, -1]]
    for points, cause in ((ends * [-1, -1, 1], "outside the CT"), (ends + np.array([0, 11, 9]), "not on vessels")):
        with pytest.raises(Refusal, match=cause):
            tree_from_ct(ct, [Branch("", points)], print)
