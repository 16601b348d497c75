"""Finds a proximal femur as a sphere, a neck and a shaft, with a particle filter. After Zheng et al.

Shafts are drawn and weighed first, and each survivor then draws a neck and a head. Unlike the paper's, a head that
scores well is kept and perturbed, and the weights come from oriented edges alone.
"""

import numpy as np

from guidance.arrays import Floats
from guidance.bone.measures import Measures
from guidance.bone.search import Guesses, Scene
from guidance.geometry.curves import unit
from guidance.work import Work

PARTICLES, SHAFT_ROUNDS, ROUNDS = 1500, 6, 22
PIECE = 750  # particles scored at once
# A particle: where the neck's axis meets the shaft's, the direction up the shaft, the direction of the head from it,
# and the sizes: the shaft's radius, the neck's length and its angle from the shaft's upward axis, the head's radius.
JUNCTION, UP, MEDIAL, SIZES = slice(0, 3), slice(3, 6), slice(6, 9), slice(9, 13)
LEAST, MOST = np.array([11, 38, np.radians(38), 18]), np.array([19, 66, np.radians(65), 29])
STEPS = np.r_[np.full(3, 2.5), np.full(3, 0.035), np.full(3, 0.15), 0.12 * (MOST - LEAST)]
REACH_MM = 70.0  # about the middle of the views
SHAFT_MM = np.linspace(-45, -105, 7)  # below the junction, where the flare has ended


def find_femurs(scene: Scene, measures: Measures, centre_mm: Floats, count: int) -> Work[Guesses]:
    """Poses for a bone with these measures and this centre, that lay its head and shaft on the best particles'."""
    random = np.random.default_rng(0)
    many = 8 * PARTICLES
    junctions = scene.near_mm + random.uniform(-REACH_MM, REACH_MM, (many, 3))
    particles = np.c_[junctions, random.normal(size=(many, 6)), random.uniform(LEAST, MOST, (many, 4))]
    last = SHAFT_ROUNDS + ROUNDS - 1
    for turn in range(last + 1):
        particles[:, UP] = up = unit(particles[:, UP])
        particles[:, MEDIAL] = unit(np.cross(up, np.cross(particles[:, MEDIAL], up)))
        scores = np.empty(len(particles))
        for at in range(0, len(particles), PIECE):
            scores[at : at + PIECE] = _scores(scene, particles[at : at + PIECE], whole=turn >= SHAFT_ROUNDS)
            yield 1.3 if turn >= SHAFT_ROUNDS else 0.5
        if turn == last:
            break
        weights = np.exp(1.6 * np.minimum((scores - scores.mean()) / (scores.std() + 1e-9), 3.5))
        survivors = np.searchsorted(np.cumsum(weights), np.linspace(0.0005, 0.9995, PARTICLES) * weights.sum())
        particles = particles[survivors] + STEPS * random.normal(size=(PARTICLES, len(STEPS))) * (1 - turn / (last + 7))
        redrawn = 1.0 if turn < SHAFT_ROUNDS else 0.5 if turn < last - 5 else 0.0  # the share that get a new neck
        fresh = np.flatnonzero(random.random(PARTICLES) < redrawn)
        particles[fresh, MEDIAL] = random.normal(size=(len(fresh), 3))
        if turn >= SHAFT_ROUNDS - 1:
            # A cylinder says nothing of how far along it the neck is, nor at which end.
            flipped = fresh[random.random(len(fresh)) < 0.3]
            particles[flipped, JUNCTION] += 2 * SHAFT_MM.mean() * particles[flipped, UP]
            particles[flipped, UP] *= -1
            particles[fresh, JUNCTION] += random.normal(0, 22, (len(fresh), 1)) * particles[fresh, UP]
        particles[:, SIZES] = particles[:, SIZES].clip(LEAST, MOST)

    left = particles[:, MEDIAL] * (-1 if measures.side == "left" else 1)
    rotations = np.stack([left, np.cross(up, left), up], axis=2) @ measures.bone_from_anatomy[:3, :3].T
    sizes = np.clip(particles[:, -1] / np.asarray(measures.values["head_radius_mm"]), 0.85, 1.15)
    centres = _neck(particles)[1] + sizes[:, None] * (rotations @ (centre_mm - measures.bone_from_anatomy[:3, 3]))
    return Guesses(rotations, centres, sizes).distinct(scores, count, 5.0, 50.0)


def _neck(particles: Floats) -> tuple[Floats, Floats]:
    """Its direction, and the head's centre."""
    _, length, angle, _ = particles[:, SIZES].T[..., None]
    neck = np.cos(angle) * particles[:, UP] + np.sin(angle) * particles[:, MEDIAL]
    return neck, particles[:, JUNCTION] + length * neck


def _scores(scene: Scene, particles: Floats, whole: bool) -> Floats:
    """Over the outlines of the shaft and, if `whole`, of the neck and head."""
    junction, up, total = particles[:, JUNCTION], particles[:, UP], np.zeros(len(particles))
    shaft_radius, _, _, head_radius = particles[:, SIZES].T[..., None]
    neck, head = _neck(particles)
    for view, camera in enumerate(scene.cameras):
        ray = unit(junction - camera.source_mm)
        beside_shaft, beside_neck = unit(np.cross(ray, up)), unit(np.cross(ray, neck))
        outline = [(junction + down * up, shaft_radius, side * beside_shaft) for down in SHAFT_MM for side in (-1, 1)]
        if whole:
            outline += [
                (head - back * head_radius * neck, width * head_radius, side * beside_neck)
                for back, width in ((0.9, 0.7), (1.15, 0.7), (1.4, 0.76))
                for side in (-1, 1)
            ]
            apex = np.cross(beside_neck, ray)
            outline += [(head, head_radius, np.cos(a) * apex + np.sin(a) * beside_neck) for a in np.linspace(-2, 2, 16)]
        points, normals = np.empty((2, len(particles), len(outline), 3))
        for index, (axis, radius, normal) in enumerate(outline):
            points[:, index], normals[:, index] = axis + radius * normal, normal
        total += scene.outline_scores(view, points, normals)
    return total
