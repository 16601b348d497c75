from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_allclose

from guidance import ShapeModel
from guidance.models.quality import quality
from guidance.models.widening import widened


def test_generalisation_equals_refitting_without_each_person():
    shapes = np.random.default_rng(0).normal(size=(8, 20, 3))
    people = np.arange(8) // 2
    with ThreadPoolExecutor(2) as pool:
        found = quality(shapes, people, pool)
    missed = []
    for shape, person in zip(shapes, people, strict=True):
        closest = ShapeModel.fit(shapes[people != person]).principal(3).condition(np.arange(20), shape, 1e-8).mean
        missed.append(np.sqrt(((closest - shape) ** 2).sum(axis=1).mean()))
    assert_allclose(found.generalisation_mm[3], np.mean(missed), rtol=1e-6)
    assert_allclose(found.compactness[[0, -1]], [0, 1])
    nearest_to_mean = np.sqrt(((shapes - shapes.mean(axis=0)) ** 2).sum(axis=2).mean(axis=1)).min()
    assert_allclose(found.specificity_mm[0], nearest_to_mean)
    assert found.specificity_mm[-1] > found.specificity_mm[0]


def test_widening_makes_regions_hold_new_shapes_that_a_plain_model_misses():
    random = np.random.default_rng(1)
    points = 30 * random.normal(size=(200, 3))
    waves = np.sin(points @ random.normal(size=(3, 60)) / 30 + random.uniform(0, 7, 60))
    shapes = points + waves @ (random.normal(size=(40, 60, 3)) / np.arange(1, 61)[:, None] ** 0.7)
    seen = np.arange(15)

    def held(model):
        posteriors = (model.condition(seen, shape[seen] + 0.2 * random.normal(size=(15, 3)), 0.04) for shape in new)
        return np.mean([posterior.contains(shape) for posterior, shape in zip(posteriors, new, strict=True)])

    known, new = shapes[:10], shapes[10:]
    assert held(ShapeModel.fit(known)) < 0.3
    assert 0.9 < held(widened(known)) < 0.98
