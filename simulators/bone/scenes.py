"""A knee that lands and bends, and a hip at rest, each seen by two calibrated cameras."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.geometry.camera import Camera
from guidance.geometry.carm import Geometry
from guidance.geometry.mesh import Mesh
from guidance.geometry.pose import rigid, transform
from guidance.messages import Frame
from simulators.bone import anatomy
from simulators.bone.radiograph import Body, Limb, detected, exposure

FIELD_MM = 320.0  # on the detector


def _geometries(primaries_deg: tuple[float, float], size_px: int) -> tuple[Geometry, ...]:
    pitch = FIELD_MM / size_px
    fixed = {"secondary_deg": 0, "source_detector_mm": 1200, "source_isocentre_mm": 900, "pixel_mm": (pitch, pitch)}
    return tuple(Geometry.parse({"primary_deg": angle, **fixed}) for angle in primaries_deg)


@dataclass(frozen=True, eq=False)
class Knee:
    """A right leg drops, lands abruptly, bends and rises again, once every `period` frames."""

    seed: int = 0
    size_px: int = 512
    fps: float = 15.0
    period: int = 60
    noise: float = 0.02
    primaries_deg: tuple[float, float] = (-35.0, -105.0)
    femur: Mesh | None = None  # closed, in the frame of `anatomy.distal_femur`, which is the default
    other_leg: bool = False

    @cached_property
    def meshes(self) -> dict[str, Mesh]:
        return {"femur": self.femur or anatomy.distal_femur(self.seed), "tibia": anatomy.tibia(self.seed)}

    @cached_property
    def geometries(self) -> tuple[Geometry, ...]:
        return _geometries(self.primaries_deg, self.size_px)

    @cached_property
    def cameras(self) -> list[Camera]:
        return [geometry.camera(self.size_px, self.size_px) for geometry in self.geometries]

    def flexion_deg(self, frame: int) -> float:
        return 10 + 45 * float(np.sin(np.pi * max(frame / self.period % 1 - 0.15, 0) / 0.85)) ** 1.5

    def poses(self, frame: int) -> dict[str, Floats]:
        """Each bone's world_from_bone."""
        phase, bend = frame / self.period % 1, np.radians(self.flexion_deg(frame))
        height_mm = 30 * (1 - (phase / 0.15) ** 2) if phase < 0.15 else 15 - 15 * np.cos(np.pi * (phase - 0.15) / 0.85)
        femur = rigid(np.array([-0.55 * bend, 0, 0.08 * bend]), np.array([2 * bend, 8 - 20 * bend, height_mm - 20]))
        femur_from_tibia = rigid(np.array([bend, 0, 0]), np.zeros(3)) @ rigid(
            np.array([0, 0, 0.15 * bend]), np.array([0, -3 * bend, -2 * bend])
        )
        return {"femur": femur, "tibia": femur @ femur_from_tibia}

    def images(self, frame: int) -> list[Pixels]:
        random = np.random.default_rng([self.seed, frame])
        return [detected(signal, random, self.noise) for signal in self._exposures(frame, random)]

    def _exposures(self, frame: int, random: np.random.Generator) -> Iterator[Floats]:
        femur, tibia = self.poses(frame).values()
        kneecap = femur @ rigid(np.radians([0.6 * self.flexion_deg(frame), 0, 0]), np.zeros(3))
        bodies = list(zip(self._bodies, (femur, tibia, tibia, kneecap), strict=True))
        limbs = [
            Limb(transform(femur, np.array([[0, -6, 10], [-15, -5, 300]])), 68),
            Limb(transform(tibia, np.array([[0, 4, -30], [0, 15, -300]])), 58),
        ]
        if self.other_leg:
            aside = rigid(np.array([0.15, 0, 0]), np.array([130.0, 15 + frame % self.period, 10]))
            bodies += [(body, aside @ pose) for body, pose in bodies]
            limbs += [Limb(transform(aside, limb.ends_mm), 60) for limb in limbs]
        return (exposure(camera, bodies, limbs, random) for camera in self.cameras)

    def frames(self, instants: int | None = None) -> Iterator[Frame]:
        """Both views of each instant; with no count, for ever. After the first period only the noise is new."""
        exposed: dict[int, list[Floats]] = {}
        random = np.random.default_rng(self.seed)
        for index in count() if instants is None else range(instants):
            if index < self.period:
                exposed[index] = list(self._exposures(index, random))
            for view, signal in enumerate(exposed[index % self.period]):
                yield Frame(
                    index, index / self.fps, detected(signal, random, self.noise), self.geometries[view], view, 2
                )

    @cached_property
    def _bodies(self) -> list[Body]:
        shafts = (self.meshes["femur"], 1), (self.meshes["tibia"], -1), (anatomy.fibula(self.seed), -1)
        return [*(Body.continued(*shaft) for shaft in shafts), Body(anatomy.patella(self.seed))]


@dataclass(frozen=True, eq=False)
class Hip:
    """A right hip from the front and from an oblique view, at a pose that depends on the seed."""

    seed: int = 0
    size_px: int = 512
    noise: float = 0.02
    oblique_deg: float = 50.0
    femur: Mesh | None = None  # closed, about the centre of the head

    @cached_property
    def meshes(self) -> dict[str, Mesh]:
        return {"femur": self.femur or anatomy.proximal_femur(self.seed)}

    @cached_property
    def cameras(self) -> list[Camera]:
        return [view.camera(self.size_px, self.size_px) for view in _geometries((0, self.oblique_deg), self.size_px)]

    def poses(self, frame: int = 0) -> dict[str, Floats]:
        random = np.random.default_rng(self.seed)
        return {"femur": rigid(random.normal(0, [0.1, 0.1, 0.2]), random.normal([20, 0, 45], 8))}

    def images(self, frame: int = 0) -> list[Pixels]:
        mesh, femur = self.meshes["femur"], self.poses()["femur"]
        head = mesh.vertices_mm[(mesh.vertices_mm @ [0.7, 0, 0.7]) > 8]
        socket = anatomy.pelvis(round(float(np.percentile(np.linalg.norm(head, axis=1), 90))))
        centre = femur[:3, 3]
        limbs = [
            Limb(transform(femur, np.array([[-20, 5, -30], [-5, 0, -300]])), 90),
            Limb(centre + np.array([[70, 5, 10], [70, 5, 300]]), 135),
        ]
        bodies = [(Body.continued(mesh, -1), femur), (Body(socket), rigid(np.zeros(3), centre))]
        random = np.random.default_rng([self.seed, frame])
        return [detected(exposure(camera, bodies, limbs, random), random, self.noise) for camera in self.cameras]
