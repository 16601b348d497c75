"""A population of beating hearts, aligned in space and time."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.errors import Refusal
from guidance.geometry.mesh import Mesh
from guidance.geometry.pose import best_fit, invert, transform
from guidance.models.alignment import procrustes
from guidance.models.regression import Ridge, ShapeRegression
from guidance.planning.population.cycle import HeartCycle, periodic, standard_phase
from guidance.planning.population.motion import predicted_motion

MIN_HEARTS = 5
SIZE_RATIO = 2.2  # hearts differ by less, and millimetres, centimetres and inches by more
STRANGER_SHARE = 0.35  # of the radius: the RMS gap after alignment past which landmarks cannot be the same ones


@dataclass(frozen=True, eq=False)
class Population:
    """It keeps every heart, because the coronary model is built anew around each patient's own arteries.

    Alignment is rigid. Chapter 4 removes size too, but size tells of motion: a dilated heart moves less.
    """

    cycles_mm: Floats  # (hearts, phases, landmarks, 3), at the standard phases
    faces: Ints
    systole: float  # the hearts' mean share of the beat

    @classmethod
    def train(cls, hearts: Iterable[HeartCycle]) -> "Population":
        names: list[str] = []
        cycles, systoles = [], []
        for heart in hearts:
            mesh = Mesh(heart.points_mm[0], heart.faces)
            if not names:
                first = mesh
            names.append(heart.name)
            check_landmarks(mesh, heart.name, first, names[0])
            systoles.append(heart.systole)
            cycles.append(heart.retimed().points_mm.astype(np.float32))
        if len(cycles) < MIN_HEARTS:
            raise Refusal(f"{', '.join(names)}: a model needs at least {MIN_HEARTS} hearts, not {len(cycles)}")
        for cycle, pose in zip(cycles, procrustes(np.array([cycle[0] for cycle in cycles], float)), strict=True):
            cycle[:] = transform(pose, cycle)
        return cls(np.array(cycles), first.faces, float(np.mean(systoles)))

    @property
    def mean_mesh(self) -> Mesh:
        return Mesh(self.cycles_mm[:, 0].mean(axis=0, dtype=float), self.faces)

    def shapes_mm(self, ct_time: float = 0.0) -> Floats:
        """(hearts, landmarks, 3), as a CT at this share of the beat would show them."""
        return np.array([periodic(cycle, standard_phase(ct_time, self.systole)) for cycle in self.cycles_mm])

    def motions_mm(self, shapes_mm: Floats) -> Floats:
        """(hearts, phases, landmarks, 3): from each heart's shape in `shapes_mm` to each of its phases."""
        return self.cycles_mm - shapes_mm[:, None].astype(self.cycles_mm.dtype)

    def predict(self, heart_mm: Floats, ct_time: float = 0.0, regression: type[ShapeRegression] = Ridge) -> Floats:
        """The most probable (phases, landmarks, 3) at even times of the beat, given one CT's (landmarks, 3)."""
        shapes = self.shapes_mm(ct_time)
        model_from_ct = best_fit(heart_mm, shapes.mean(axis=0))
        heart = transform(model_from_ct, heart_mm)
        motion = predicted_motion(shapes, self.motions_mm(shapes), heart, regression)
        phases = np.array([standard_phase(step / len(motion), self.systole) for step in range(len(motion))])
        return transform(invert(model_from_ct), heart + periodic(motion, phases))


def check_landmarks(mesh: Mesh, name: str, reference: Mesh, reference_name: str) -> None:
    """Refuse a mesh whose vertices are not the same landmarks as the reference's."""
    points, known = mesh.vertices_mm, reference.vertices_mm
    if len(points) != len(known):
        raise Refusal(f"{name}: it has {len(points)} points and {reference_name} has {len(known)}")
    if not (np.array_equal(mesh.faces, reference.faces) or np.array_equal(_triangles(mesh), _triangles(reference))):
        raise Refusal(f"{name}: its triangles are not those of {reference_name}, so their points do not correspond")
    ratio = mesh.radius_mm / reference.radius_mm
    if not 1 / SIZE_RATIO < ratio < SIZE_RATIO:
        raise Refusal(f"{name}: it is {ratio:.2g} times the size of {reference_name}; are both in millimetres?")
    gap_mm = np.sqrt(((transform(best_fit(points, known, scale=True), points) - known) ** 2).sum(axis=1).mean())
    if gap_mm > STRANGER_SHARE * reference.radius_mm:
        raise Refusal(f"{name}: its points are {gap_mm:.0f} mm from those of {reference_name} at best; is it mirrored?")


def _triangles(mesh: Mesh) -> Ints:
    corners = np.sort(mesh.faces, axis=1)
    return corners[np.lexsort(corners.T)]
