"""C-arm geometry as DICOM states it, and the camera that follows from it."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from guidance.arrays import Floats
from guidance.errors import Refusal, bad_value
from guidance.geometry.camera import Camera

Distance = Annotated[float, Field(ge=100, le=5000)]
Pitch = Annotated[float, Field(ge=0.01, le=5)]
Offset = Annotated[float, Field(ge=-1e4, le=1e4)]

REQUIRED = ("primary_deg", "secondary_deg", "source_detector_mm", "source_isocentre_mm", "pixel_mm")


class Geometry(BaseModel):
    """One view of a C-arm. A value is None where its source did not give it."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    primary_deg: Annotated[float, Field(ge=-180, le=180)] | None = None  # LAO positive
    secondary_deg: Annotated[float, Field(ge=-90, le=90)] | None = None  # cranial positive
    source_detector_mm: Distance | None = None
    source_isocentre_mm: Distance | None = None
    pixel_mm: tuple[Pitch, Pitch] | None = None  # column and row pitch on the detector
    rotation_deg: Annotated[float, Field(ge=-360, le=360)] | None = None  # the picture is turned clockwise by this
    flip_columns: bool | None = None  # flips apply after the rotation
    flip_rows: bool | None = None
    centre_px: tuple[Offset, Offset] | None = None  # where the central ray lands, in the picture as sent
    table_mm: tuple[Offset, Offset, Offset] | None = None  # how far the table has carried the patient, LPS
    patient_position: Annotated[str, Field(max_length=16)] | None = None  # angles are already relative to the patient

    @classmethod
    def parse(cls, values: Any, origin: str = "geometry") -> "Geometry":
        """From the map that travels in files and messages."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise bad_value(error, origin) from None

    @classmethod
    def of_camera(cls, camera: Camera, isocentre_depth_mm: float) -> "Geometry":
        """The C-arm that has this camera, but for any skew. A camera does not say where its detector is."""
        (x, y, z), detector_mm = camera.beam, 1.4 * isocentre_depth_mm
        primary, secondary = np.arctan2(x, -y), np.arcsin(np.clip(z, -1, 1))
        inner = camera.projection[:, :3] @ _arm_from_world(primary, secondary).T
        turn = np.arctan2(inner[1, 0], inner[1, 1])
        across_px, down_px = np.diag(inner[:2, :2] @ _turned(turn).T)
        values = {
            "primary_deg": np.degrees(primary),
            "secondary_deg": np.degrees(secondary),
            "source_detector_mm": detector_mm,
            "source_isocentre_mm": isocentre_depth_mm,
            "pixel_mm": detector_mm / np.abs([across_px, down_px]),
            "rotation_deg": np.degrees(turn),
            "centre_px": inner[:2, 2],
            "table_mm": -camera.source_mm - isocentre_depth_mm * camera.beam,
        }
        rounded = {name: np.round(value, 12).tolist() for name, value in values.items()}
        return cls.parse(rounded | {"flip_columns": bool(across_px < 0)}, "as a C-arm")

    def as_map(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    def overridden_by(self, other: "Geometry") -> "Geometry":
        return self.model_copy(update=other.model_dump(exclude_none=True))

    def conflicts_with(self, other: "Geometry") -> list[str]:
        """The keys that both state, with different values."""
        return [key for key, value in self if value is not None and getattr(other, key) not in (None, value)]

    @property
    def missing(self) -> list[str]:
        return [name for name in REQUIRED if getattr(self, name) is None]

    def check(self) -> None:
        """Refuse a geometry that does not fix a camera."""
        if self.missing:
            example = dict(zip(REQUIRED, ("-30", "25", "1050", "765", "[0.308, 0.308]"), strict=True))
            entries = ", ".join(f'"{name}": {example[name]}' for name in self.missing)
            raise Refusal(
                f"the geometry lacks {', '.join(self.missing)}; "
                f"give your C-arm's values in a --geometry file like {{{entries}}}"
            )
        if (self.source_isocentre_mm or 0) >= (self.source_detector_mm or 0):
            raise Refusal("source_isocentre_mm must be less than source_detector_mm")

    def camera(self, rows: int, columns: int) -> Camera:
        """The camera for an image of this size. World axes are LPS, with the origin at the isocentre."""
        self.check()
        assert self.source_detector_mm and self.source_isocentre_mm and self.pixel_mm
        a, b, turn = np.radians([self.primary_deg or 0, self.secondary_deg or 0, self.rotation_deg or 0])
        arm_from_world = _arm_from_world(a, b)
        shift_mm = arm_from_world @ np.array(self.table_mm or (0, 0, 0)) + [0, 0, self.source_isocentre_mm]

        signs = np.array([-1 if self.flip_columns else 1, -1 if self.flip_rows else 1])
        pixels_from_arm = np.eye(3)
        pixels_from_arm[:2, :2] = (signs * self.source_detector_mm / np.array(self.pixel_mm))[:, None] * _turned(turn)
        pixels_from_arm[:2, 2] = self.centre_px or ((columns - 1) / 2, (rows - 1) / 2)
        return Camera(pixels_from_arm @ np.c_[arm_from_world, shift_mm], rows, columns)


def _arm_from_world(a: float, b: float) -> Floats:
    """From the primary and secondary radians. The rows point across the picture, down it and along the beam."""
    across = [np.cos(a), np.sin(a), 0]
    down = [np.sin(a) * np.sin(b), -np.cos(a) * np.sin(b), -np.cos(b)]
    return np.array([across, down, [np.sin(a) * np.cos(b), -np.cos(a) * np.cos(b), np.sin(b)]])


def _turned(turn_rad: float) -> Floats:
    return np.array([[np.cos(turn_rad), -np.sin(turn_rad)], [np.sin(turn_rad), np.cos(turn_rad)]])


def for_view(geometries: Sequence[Geometry], view: int) -> Geometry:
    """From one for all views, or one for each."""
    return geometries[min(view, len(geometries) - 1)]
