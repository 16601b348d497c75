from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from guidance.errors import Refusal
from guidance.geometry.carm import Geometry
from guidance.geometry.merging import merge_lines
from guidance.geometry.nodes import Nodes, line_part
from guidance.geometry.tree import Branch, Tree
from guidance.messages import ChooseTree, Frame, LoadPatient
from guidance.pipeline.session import Session
from guidance.planning.editing import Edits, edited
from guidance.planning.grafts import grafts_apart
from guidance.planning.naming import looks_turned_round, named, sides
from guidance.planning.preparation.mask import cropped, tree_from_mask
from simulators.coronary import scenario
from simulators.coronary.arteries import grow_arteries
from simulators.coronary.heart import Heart
from simulators.ct import Stretch, label_mask
from tests.formats.making import distance_mm, vessel, whole_paths


@cache
def heart(seed):
    random = np.random.default_rng(seed)
    return Tree(grow_arteries(random, Heart.random(random), 0).branches)


def branch(tree, name):
    return tree.branches[tree.find(name)]


def without(tree, *names):
    return edited(tree, Edits(cut=names), len)


def bare(tree):
    return tree.with_names([""] * len(tree.branches))


def name_at(tree, line, share=0.8):
    nodes = Nodes.of(tree)
    return nodes.names[nodes.nearest(line.points_mm[int(share * (len(line.points_mm) - 1))])]


def from_mask(tree, gaps=()):
    mask = label_mask(tree, (0.6, 0.6, 0.6), gaps)
    return named(tree_from_mask(cropped(replace(mask, values=mask.values > 0)), len), divided=True)


def roots(tree):
    return {line.name: line.points_mm[0] for line in tree.branches if line.parent < 0}


def grafted(tree):
    ostium, rca, lad = branch(tree, "RCA").points_mm[0], branch(tree, "RCA").points_mm[-30], branch(tree, "LAD")
    start, end = ostium + np.array([5, -8, 24]), lad.points_mm[len(lad.points_mm) // 2]
    vein = vessel("", [start, start + np.array([-35, -20, -15]), (start + rca) / 2 - [45, 20, 20], rca], (1.7, 1.7))
    mammary = vessel("", end + np.array([[5, -25, 65], [4, -22, 30], [0, 0, 0]]), (1.1, 1.1))
    return Tree((*tree.branches, vein, mammary))


@pytest.mark.parametrize("seed", [0, 1, 2, 5, 7, 8, 9, 11])
def test_arteries_are_named_however_the_heart_is_turned(seed):
    turn = Rotation.from_rotvec(np.random.default_rng(seed).normal(0, 6, 3), degrees=True)
    truth = Tree(tuple(replace(b, points_mm=turn.apply(b.points_mm)) for b in heart(seed).branches))
    found = named(bare(truth), divided=True)
    for line in truth.branches:
        if not line.name.startswith(("PLV", "AM", "OM")):
            assert name_at(found, line, 0.25 if line.name == "LCX" else 0.8) == line.name
    assert name_at(found, branch(truth, "PLV")).startswith("PL")
    assert len({line.name for line in found.branches}) == len(found.branches)
    assert found.length_mm == pytest.approx(truth.length_mm, abs=0.1)
    in_ras = Tree(tuple(replace(b, name="", points_mm=b.points_mm * [-1, -1, 1]) for b in truth.branches))
    assert looks_turned_round(in_ras) and all(line.name.startswith("branch") for line in named(in_ras).branches)


def test_lines_that_are_only_read_keep_a_branch_for_each_tip_and_stored_names_stay():
    truth = heart(1)
    found = named(Nodes.of(bare(truth)).tree())
    assert len(found.branches) == len(truth.branches) - 2 and roots(found).keys() == {"LAD", "RCA"}
    odd = truth.with_names([f"vessel {index}" for index in range(len(truth.branches))])
    assert named(odd, divided=True) is odd


def test_a_diagonal_that_outruns_the_lad_does_not_take_its_name():
    truth = heart(0)
    diagonal = [line for line in truth.branches if line.name.startswith("D")][-1]
    fork_mm = branch(truth, "LAD").along_mm(diagonal.points_mm[0])
    found = named(bare(without(truth, f"LAD:{fork_mm + 0.8 * len(diagonal.points_mm):.0f}")), divided=True)
    assert name_at(found, diagonal) == diagonal.name


def test_a_dominant_circumflex_gives_the_pda():
    truth = heart(0)
    pda, lcx = branch(truth, "PDA"), branch(truth, "LCX")
    groove = branch(truth, "PLV").points_mm[25::-1]
    at = np.linalg.norm(lcx.points_mm - groove[0], axis=1).argmin()
    onward = vessel("", np.r_[lcx.points_mm[[at]], groove[::8], pda.points_mm[8::8]], (1.4, 0.8), truth.find("LCX"))
    found = named(bare(without(Tree((*truth.branches, onward)), "RCA:50")), divided=True)
    assert name_at(found, pda) == "PDA" and sides(found)[found.find("PDA")] == "left"


def test_an_lad_and_a_circumflex_may_have_separate_ostia():
    truth = edited(heart(2), Edits(cut=["LM", "LAD:5", "LCX:5"], ostium=["LAD:5", "LCX:5"]), len)
    found = from_mask(truth)
    assert roots(found).keys() == {"LAD", "LCX", "RCA"}
    assert not any(line.inferred.any() for line in found.branches)


@pytest.mark.parametrize("seed", [0, 2])
def test_thin_trees_that_touch_stay_two(seed):
    found = from_mask(scenario(seed).ct)
    assert roots(found).keys() == {"LM", "RCA"}


def test_the_stump_of_an_lad_is_named_and_doubted():
    truth, doubts = without(heart(2), "LAD:9"), []
    found = named(bare(truth), divided=True, doubt=doubts.append)
    assert [name_at(found, branch(truth, name), 0.4) for name in ("LM", "LAD", "LCX")] == ["LM", "LAD", "LCX"]
    assert doubts == ["the LAD seems to end early"]


def test_a_missing_circumflex_is_said_and_not_made_up():
    doubts = []
    found = named(bare(without(heart(0), "LCX")), divided=True, doubt=doubts.append)
    assert not {"LCX", "LM"} & {line.name for line in found.branches} and "no circumflex" in doubts[0]


def test_an_atrial_branch_against_the_ostium_does_not_move_it_to_the_fork():
    truth = heart(2)
    ostium = truth.branches[0].points_mm[0]
    atrial = vessel("", ostium + np.array([[0, 0, 0], [-12, 1, 1], [-24, 4, 2]]), (0.9, 0.7), 0)
    assert roots(from_mask(Tree((*truth.branches, atrial))))["LM"] == pytest.approx(ostium, abs=3.5)


@pytest.mark.parametrize(("other", "trunk"), [("LM", "RCA"), ("RCA", "LAD")])
def test_one_occluded_tree_alone_does_not_become_two(other, trunk):
    truth = without(heart(2), other)
    found = from_mask(truth, (Stretch(truth.find(trunk), 25, 22),))
    assert roots(found).keys() == roots(truth).keys() and branch(found, trunk).inferred.any()
    assert name_at(found, branch(truth, trunk)) == trunk


@pytest.mark.parametrize("source", ["mask", "lines"])
def test_grafts_run_from_their_own_ostia(source):
    truth = grafted(heart(2))
    if source == "mask":
        found = from_mask(truth, (Stretch(truth.find("RCA"), 25, 20), Stretch(truth.find("LAD"), 10, 15)))
    else:
        lines = [Branch("", path[:, :3], -1, path[:, 3]) for path in whole_paths(truth)]
        found = named(grafts_apart(merge_lines(lines)), divided=True)
    starts = dict(zip(("SVG-RCA", "LIMA-LAD"), (line.points_mm[0] for line in truth.branches[-2:]), strict=True))
    assert roots(found).keys() == {"LM", "RCA", *starts}
    for name, start in (roots(heart(2)) | starts).items():
        assert roots(found)[name] == pytest.approx(start, abs=3)
    assert [sides(found)[found.find(name)] for name in starts] == ["right", "left"]


@pytest.mark.parametrize("told", [False, True])
def test_an_injection_into_a_graft_is_tracked_with_the_artery_that_it_feeds(told):
    tree = grafted(heart(2))
    tree = tree.with_names([*(line.name for line in tree.branches[:-2]), "SVG-RCA", "LIMA-LAD"])
    filled = [branch(tree, name) for name in ("SVG-RCA", "PDA", "PLV")] + [
        line_part(branch(tree, "RCA"), slice(-30, None))
    ]
    geometry = Geometry(
        primary_deg=30, secondary_deg=20, source_detector_mm=1000, source_isocentre_mm=750, pixel_mm=(0.9, 0.9)
    )
    camera, middle = geometry.camera(256, 256), Tree(tuple(filled)).points_mm.mean(axis=0)
    shadow, lines = np.zeros((256, 256), np.uint8), [camera.project(line.points_mm - middle) for line in filled]
    cv2.polylines(shadow, [np.rint(16 * line).astype(np.int32) for line in lines], False, 255, 3, cv2.LINE_AA, 4)
    shadow, random, session = cv2.GaussianBlur(shadow / 255, (0, 0), 1), np.random.default_rng(0), Session()
    (anatomy,) = (record for record in session.handle(LoadPatient(tree)) if record["type"] == "anatomy")
    session.handle(ChooseTree("graft" if told else None))
    for index in range(14):
        now = shadow * (index > 1)
        pixels = (150 - 45 * now + random.normal(0, 2, now.shape)).astype(np.uint8)
        *_, overlay = session.handle(Frame(index, index / 15, pixels, geometry, vessel_probability=now))
    drawn = {anatomy["branches"][each["branch"]]["name"]: each["points_px"] for each in overlay["views"][0]["branches"]}
    assert overlay["state"] == "tracking" and "LM" not in drawn
    for name, line in (("SVG-RCA", lines[0]), ("PDA via SVG-RCA", lines[1])):
        assert np.linalg.norm(drawn[name][:, None] - line, axis=-1).min(axis=1).mean() < 1.5


def test_renaming_a_trunk_names_its_branches_afresh_and_keeps_a_persons_own_names():
    truth = heart(1)
    found = edited(truth, Edits(rename=["D1=LAD", "OM1=big marginal"]), len)
    assert (name_at(found, branch(truth, "D1")), name_at(found, branch(truth, "OM1"))) == ("LAD", "big marginal")
    assert name_at(found, branch(truth, "LAD")) != "LAD" and name_at(found, branch(truth, "LAD"), 0.03) == "LAD"


def test_a_loose_piece_is_joined_and_a_wrong_ostium_is_moved():
    truth = heart(1)
    broken = edited(truth, Edits(cut=["RCA:70", "RCA:85"], ostium=["PDA:end"]), len)
    (loose,) = roots(broken).keys() - {"LM", "RCA"}
    place = ",".join(f"{value:.1f}" for value in branch(truth, "RCA").points_mm[85])
    mended = edited(broken, Edits(join=[f"{place}={','.join(map(str, branch(truth, 'RCA').points_mm[69]))}"]), len)
    assert roots(mended).keys() == {"LM", "RCA"} and name_at(mended, branch(truth, "PDA")) == "PDA" != loose
    assert branch(mended, "RCA").inferred.sum() / 2 == pytest.approx(15, abs=2)
    assert distance_mm(mended.points_mm, truth).max() < 3

    hung = edited(mended, Edits(join=["PDA=RCA:77"]), len)
    assert branch(without(hung, name_at(hung, branch(truth, "PDA"))), "RCA").inferred.any()

    notes = []
    undone = edited(mended, Edits(cut=["RCA:77"]), notes.append)
    assert not branch(undone, "RCA").inferred.any() and "PDA" not in [line.name for line in undone.branches]
    assert notes == [f"{mended.length_mm - undone.length_mm:.0f} mm were cut off"]


def test_a_join_to_a_vessel_that_is_itself_joined_loses_nothing():
    joined = edited(heart(1), Edits(join=["D1=LCX", "OM1=D1"]), len)
    assert roots(joined).keys() == {"LM", "RCA"} and distance_mm(heart(1).points_mm, joined).max() < 1


def test_a_place_may_have_spaces_a_unit_and_capitals():
    assert without(heart(1), "lad: 30 mm", "RCA:End").length_mm == without(heart(1), "LAD:30", "RCA:end").length_mm


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        (Edits(cut=["D9"]), "no branches are called D9"),
        (Edits(cut=["LAD:900"]), "mm long"),
        (Edits(cut=["LM", "RCA"]), "leave nothing"),
        (Edits(ostium=["500,0,0"]), "from the nearest vessel"),
        (Edits(ostium=["LAD:end", "LCX:end"]), "on one tree"),
        (Edits(join=["LAD=D1"]), "one that it feeds"),
        (Edits(join=["D1=OM1", "OM1=D1"]), "one that it feeds"),
        (Edits(join=["D1=OM1"], cut=["OM1"]), "cut off"),
        (Edits(join=["D1=OM1", "D1=LCX"]), "joined twice"),
        (Edits(rename=["D1=one", "D1=other"]), "renamed twice"),
        (Edits(rename=["D1=om1"]), "two branches"),
        (Edits(rename=["D1"]), "= between"),
    ],
)
def test_a_correction_that_makes_no_sense_is_refused(edits, cause):
    with pytest.raises(Refusal, match=cause):
        edited(heart(1), edits, len)


def test_twigs_follow_their_branchs_name_and_a_point_is_taken_as_it_was_printed():
    tree = heart(1)
    tree = tree.with_names([{"D1": "LAD.1", "OM1": "LCX.1.2"}.get(each.name, each.name) for each in tree.branches])
    names = {each.name for each in edited(tree, Edits(rename=["LAD=RIVA"]), len).branches}
    assert {"RIVA", "RIVA.1", "LCX.1.2"} <= names
    printed = str(tuple(branch(tree, "LAD.1").points_mm[20].round(1).tolist()))
    assert edited(tree, Edits(cut=[printed]), len).length_mm < tree.length_mm
