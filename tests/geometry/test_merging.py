from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from guidance.geometry.merging import merge_lines
from guidance.geometry.nodes import Nodes, line_part
from guidance.geometry.tree import Branch, Tree
from guidance.planning.naming import looks_turned_round, named, sides
from simulators.coronary import scenario
from tests.formats.making import coronaries, distance_mm, vessel, whole_paths

TREE = coronaries()


def assert_same_course(found, tolerance_mm):
    ostia = sorted(branch.points_mm[0].tolist() for branch in found.branches if branch.parent < 0)
    assert np.allclose(ostia, [[-3, -24, -101], [10, 5, -90]], atol=tolerance_mm)
    assert len(found.branches) == len(TREE.branches)
    assert found.length_mm == pytest.approx(TREE.length_mm, rel=0.015)
    assert distance_mm(TREE.points_mm, found).max() < tolerance_mm
    for branch in found.branches:
        assert branch.parent < 0 or distance_mm(branch.points_mm[:1], Tree((found.branches[branch.parent],))) < 0.05


@pytest.mark.parametrize("seed", range(12))
def test_stretches_in_any_order_and_direction_make_the_same_tree(seed):
    random, pieces = np.random.default_rng(seed), []
    for branch in TREE.branches:
        cuts = {0, len(branch.points_mm) - 1, *random.integers(0, len(branch.points_mm), 3 if seed else 900).tolist()}
        cuts = sorted(cuts | ({22, 70} if branch.name == "LAD" and seed % 2 == 0 else set()))
        pieces += [line_part(branch, slice(start, end + 1)) for start, end in pairwise(cuts)]
    shuffled = [
        line_part(pieces[i], slice(None, None, random.choice([1, -1]))) for i in random.permutation(len(pieces))
    ]
    assert_same_course(merge_lines(shuffled), 0.6)


@pytest.mark.parametrize("seed", range(6))
def test_paths_that_overlap_only_roughly_count_once(seed):
    random, lines = np.random.default_rng(seed), []
    for path in whole_paths(TREE):
        wander = 0.2 * np.sin(np.arange(len(path))[:, None] / 9 + random.uniform(0, 6, 3))
        lines.append(Branch("", path[:, :3] + wander, -1, path[:, 3]).resampled(random.uniform(0.1, 2)))
    assert_same_course(merge_lines([lines[index] for index in random.permutation(4)]), 0.9)


def test_a_side_branch_that_starts_at_its_parents_wall_is_joined_to_it():
    lines = [line_part(branch, slice(5 * (branch.parent >= 0), None)) for branch in TREE.branches]
    assert_same_course(merge_lines(lines[::-1]), 1.2)


def test_vessels_that_only_touch_stay_apart():
    lad = TREE.branches[0]
    near = vessel("", [[-3, -24, -101], [10, -40, -140], lad.points_mm[-9] + [0.6, 0, 0]], (1.9, 1))
    crossing = vessel("", [[80, -40, -90], lad.points_mm[120], [20, -70, -120]], (1.9, 1))
    assert [branch.parent for branch in merge_lines([lad, near, crossing]).branches] == [-1, -1, -1]


@pytest.mark.parametrize("seed", range(8))
def test_sides_and_main_vessels_are_found_without_names(seed):
    truth = scenario(seed).ct
    bare = Tree(tuple(replace(branch, name="") for branch in truth.branches))
    assert sides(bare) == sides(truth)
    assert not looks_turned_round(bare)
    merged = named(replace(Nodes.of(bare), names=None).tree())
    for wanted in (branch for branch in truth.branches if branch.name in ("LAD", "LCX", "RCA")):
        same = Tree(tuple(branch for branch in merged.branches if branch.name == wanted.name))
        assert np.median(distance_mm(wanted.points_mm[:25], same)) < 0.1
    assert len({branch.name for branch in merged.branches}) == len(merged.branches)


def test_a_single_tree_has_a_side_and_a_stated_name_outranks_its_course():
    assert sides(Tree((replace(TREE.branches[0], name=""),))) == ["left"]
    assert sides(Tree((replace(TREE.branches[3], name=""),))) == ["right"]
    assert sides(Tree((replace(TREE.branches[0], name="rca_anomalous"),))) == ["right"]
