import numpy as np
import pytest

from guidance.errors import Refusal
from guidance.geometry.carm import Geometry
from guidance.geometry.curves import arc_length
from guidance.geometry.tree import Branch, Tree
from guidance.planning.viewpoints import bifurcation_map, view_map


def camera(primary_deg, secondary_deg):
    far = {"source_detector_mm": 5000, "source_isocentre_mm": 4999, "pixel_mm": (1, 1)}
    return Geometry(primary_deg=primary_deg, secondary_deg=secondary_deg, **far).camera(512, 512)


def line(start, end, **rest):
    return Branch("vessel", np.linspace(start, end, 41), radius_mm=np.full(41, 1.5), **rest)


def at(rated, values, primary_deg, secondary_deg):
    return values[rated.secondary_deg == secondary_deg, rated.primary_deg == primary_deg].item()


@pytest.mark.parametrize("seed", range(3))
def test_foreshortening_is_what_a_camera_at_those_angles_sees(seed):
    rng = np.random.default_rng(seed)
    curve_mm = np.cumsum(np.linspace(rng.normal(size=3), rng.normal(size=3), 40), axis=0)
    rated = view_map(Tree((Branch("curve", curve_mm),)), 0)
    for angles in ((-30, 24), (44, -28), (0, 0)):
        kept = arc_length(camera(*angles).project(curve_mm - curve_mm.mean(axis=0)))[-1] / arc_length(curve_mm)[-1]
        assert at(rated, rated.foreshortening, *angles) == pytest.approx(1 - kept, abs=0.01)


def test_overlap_comes_from_the_same_tree_only_and_the_best_views_avoid_it():
    stretch = line([0, 0, 0], [0, 0, -40])
    towards_lao_30 = 20 * camera(30, 0).beam
    twin = line(towards_lao_30, np.add(towards_lao_30, [0, 0, -40]), parent=0)
    rated = view_map(Tree((stretch, twin)), 0, 10, 30)
    # Two tubes of radius 1.5 mm that are 20 mm apart part company at 8.6 degrees.
    assert [at(rated, rated.overlap, primary, 0) for primary in (-30, 20, 22, 30, 38, 40)] == [0, 0, 1, 1, 1, 0]
    assert all(view.overlap == 0 for view in rated.best)
    assert rated.best[0].name == "LAO 0° CRA 0°"
    assert not view_map(Tree((stretch, line(twin.points_mm[0], twin.points_mm[-1]))), 0).overlap.any()


def test_best_views_are_reachable_and_distinct():
    best = view_map(Tree((line([0, 0, 0], [5, -40, 3]),)), 0, reach_deg=(50, 30)).best
    assert all((view.primary_deg / 50) ** 2 + (view.secondary_deg / 30) ** 2 <= 1 for view in best)
    beams = np.array([camera(view.primary_deg, view.secondary_deg).beam for view in best])
    assert np.triu(beams @ beams.T, 1).max() <= np.cos(np.radians(19.9))


@pytest.mark.parametrize("stretch_mm", [(50, 60), (20, 10), (np.nan, 10), (0, np.nan)])
def test_a_stretch_that_is_not_on_the_branch_is_refused(stretch_mm):
    with pytest.raises(Refusal, match="40 mm long"):
        view_map(Tree((line([0, 0, 0], [0, 0, -40]),)), 0, *stretch_mm)


def test_a_fork_is_best_seen_across_its_plane():
    stem = line([0, 0, 20], [0, 0, 0])
    fork = Tree((stem, *(line([0, 0, 0], [side, side, -20], parent=0) for side in (-8, 8))))
    for branch in (0, 1):
        rated = bifurcation_map(fork, branch)
        assert rated.best[0].primary_deg == pytest.approx(45, abs=20) and rated.best[0].overlap == 0
        assert at(rated, rated.overlap, -44, 0) > 0.3
