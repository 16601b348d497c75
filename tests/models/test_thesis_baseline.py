"""A baseline that could not find an easy answer would flatter the tracker."""

import numpy as np

from benchmarks.thesis.registration import Beat, Centrelines, Registration
from guidance.geometry.carm import Geometry
from guidance.geometry.curves import unit
from guidance.planning.population.priors import population_prior
from simulators.hearts import BeatingHeart

VIEW = Geometry(
    primary_deg=-30, secondary_deg=25, source_detector_mm=1050, source_isocentre_mm=765, pixel_mm=(0.5, 0.5)
)


def test_it_recovers_a_beat_that_its_own_model_made(population):
    tree = BeatingHeart.random(400).coronaries()
    tree = type(tree)(tuple(branch for branch, root in zip(tree.branches, tree.roots, strict=True) if root == 0))
    prior, random = population_prior("statistical", tree, population), np.random.default_rng(0)
    counts = [len(branch.points_mm) for branch in tree.resampled(2.4).branches]
    index, joined = np.arange(sum(counts)), np.diff(np.repeat(np.arange(len(counts)), counts)) == 0
    ends = np.c_[index - np.r_[False, joined], index + np.r_[joined, False]]
    camera, times = VIEW.camera(512, 512), np.arange(8) / 8

    made = Registration(Beat(camera, times, []), prior, ends, np.zeros(3))
    draws = np.r_[np.tile(random.normal(size=6), 8), random.normal(size=len(made.scale) - made.rigid)]
    made.unknowns += 0.7 * made.scale * draws
    truth = np.array([made.project(frame, prior) for frame in range(8)])
    lines = []
    for pixels in truth:
        dense = np.vstack([pixels + share * (pixels[ends[:, 1]] - pixels) for share in (0, 0.5)])
        lines.append(
            Centrelines(dense, np.tile(unit(pixels[ends[:, 1]] - pixels[ends[:, 0]]), (2, 1)), np.ones(len(dense)))
        )

    fit = Registration(Beat(camera, times, lines), prior, ends, np.array([2.0, 0, -2]))

    def error_mm():
        return fit.pixel_mm * np.linalg.norm([fit.project(frame, prior) for frame in range(8)] - truth, axis=2).mean()

    before = error_mm()
    fit.solve(symmetric=False)
    fit.solve(symmetric=True)
    assert error_mm() < 0.6 < 2 < before
