"""A roadmap needs no true geometry, only a likely one."""

from guidance.geometry.carm import Geometry
from guidance.messages import Frame

USUAL_FIELD_MM = 160.0  # across the detector, as cardiologists magnify it


def usual_geometry(frame: Frame) -> Geometry:
    """The frame's own geometry, with usual values for whatever it lacks."""
    given, pitch_mm = frame.geometry, USUAL_FIELD_MM / min(frame.pixels.shape)
    if not given.missing:
        return given
    detector_mm = given.source_detector_mm or (given.source_isocentre_mm or 750) / 0.75
    usual = {"primary_deg": 0.0, "secondary_deg": 0.0, "pixel_mm": (pitch_mm, pitch_mm)}
    usual |= {"source_detector_mm": detector_mm, "source_isocentre_mm": 0.75 * detector_mm}
    return given.model_copy(update={name: usual[name] for name in given.missing})
