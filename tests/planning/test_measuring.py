from dataclasses import replace

import numpy as np
import pytest

from guidance.errors import Refusal
from guidance.geometry.tree import Branch, Tree
from guidance.planning.measuring import measure
from guidance.planning.preparation.ct import tree_from_ct, with_calcium
from guidance.planning.preparation.mask import cropped, tree_from_mask
from simulators.ct import Scanner, Stretch, contrast_ct, label_mask, narrowed
from tests.formats.making import coronaries, vessel


def straight(diameter_mm):
    return Tree((vessel("", [[0, 0, 0], [20, 12, -15], [42, 20, -28]], (diameter_mm / 2,) * 2, step_mm=0.25),))


def from_mask(tree, gaps=()):
    mask = label_mask(tree, gaps=gaps)
    return tree_from_mask(cropped(replace(mask, values=mask.values > 0)), len)


def from_ct(tree):
    return tree_from_ct(contrast_ct(tree), [Branch("", tree.points_mm[[0, -1]])], len)


@pytest.mark.parametrize(
    ("scanned", "diameter_mm", "share", "length_mm"),
    [
        *((from_mask, *case) for case in [(1.5, 0.3, 8), (1.5, 0.8, 10), (2.5, 0.5, 6), (4, 0.3, 12), (4, 0.8, 10)]),
        *((from_ct, *case) for case in [(2, 0.6, 10), (3, 0.3, 10), (3, 0.8, 12)]),
    ],
)
def test_a_stenosis_survives_the_scan(scanned, diameter_mm, share, length_mm):
    (found,) = measure(scanned(narrowed(straight(diameter_mm), Stretch(0, 22, length_mm), share)))[1]
    assert found.minimum_mm == pytest.approx(diameter_mm * (1 - share), abs=0.2)
    assert found.length_mm == pytest.approx(length_mm, abs=2)


def test_healthy_arteries_have_no_lesions_and_a_plaque_at_a_fork_is_one():
    tree = coronaries()
    assert measure(from_mask(tree))[1] == []
    (found,) = measure(narrowed(narrowed(tree, Stretch(0, 29, 12), 0.7), Stretch(2, -4, 10), 0.6))[1]
    assert found.branch == "LAD" and found.side_branches == pytest.approx({"D1": 60}, abs=5)
    (found,) = measure(narrowed(tree, Stretch(2, 10, 8), 0.6))[1]
    assert (found.branch, found.from_mm, found.to_mm) == ("D1", pytest.approx(45, abs=1), pytest.approx(53, abs=1))


@pytest.mark.parametrize("gap_mm", [7, 20])
def test_an_occlusion_has_a_length_and_its_calcium_comes_from_the_ct(gap_mm):
    truth, gap = straight(3), Stretch(0, 18, gap_mm)
    tree = from_mask(truth, (gap,))
    assert measure(tree)[1][0].calcified_mm is None
    ct = contrast_ct(truth, Scanner(), (gap,), (Stretch(0, 21, 1 + gap_mm // 10 * 3),))
    (found,) = measure(with_calcium(tree, ct))[1]
    assert found.stenosis_percent == 100 and found.length_mm == pytest.approx(gap_mm - 3, abs=2)
    assert found.calcified_mm == pytest.approx(3 + gap_mm // 10 * 3, abs=2) and 20 < found.calcium_arc_deg < 180
    for shift_mm, cause in ((8, "no contrast"), (80, "outside")):
        with pytest.raises(Refusal, match=cause):
            with_calcium(Tree(tuple(replace(b, points_mm=b.points_mm + shift_mm) for b in tree.branches)), ct)


def test_the_bend_of_an_occlusion_is_the_turn_within_it():
    angle = np.radians(np.arange(181))
    inferred = (angle > np.radians(60)) & (angle < np.radians(120))
    arc = Branch("RCA", 30 * np.c_[np.cos(angle), np.sin(angle), 0 * angle], -1, np.full(181, 1.5), inferred)
    (found,) = measure(Tree((arc,)))[1]
    assert (found.bend_deg, found.length_mm) == pytest.approx((60, 10 * np.pi), abs=1)


def test_a_branch_is_not_called_healthy_when_its_parents_plaque_narrows_its_mouth():
    tree = narrowed(narrowed(coronaries(), Stretch(0, 29, 12), 0.7), Stretch(2, -4, 10), 0.6)
    (curve,), (found,) = measure(tree, only={"D1"})
    assert (curve.name, found.branch) == ("D1", "LAD") and not measure(tree, only={"LCX"})[1]
