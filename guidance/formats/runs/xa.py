"""X-ray runs in DICOM: one multi-frame file, or a file for each frame."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import numpy as np
from pydicom.valuerep import DT

from guidance.arrays import Floats, Mask, Pixels
from guidance.errors import Refusal
from guidance.formats.dicom import VOLUME_MODALITIES, DicomFile, number, numbers, words
from guidance.formats.patient_id import normal_id
from guidance.formats.runs.run import Run, grey, increasing
from guidance.formats.runs.xa_geometry import PIXELS, geometry_hints, read_geometries
from guidance.formats.runs.xa_signals import read_signals


def open_dicom(file: DicomFile) -> Run:
    header = file.header
    if header.get("Modality") in VOLUME_MODALITIES:
        raise Refusal(f"{file.path}: it is {header.Modality}, not an X-ray run; `guidance prepare` takes volumes")
    file.check_whole()
    notes: list[str] = []
    geometries = read_geometries(file, notes)
    times_s = _times_s(file)
    kind = words(header.get("ImageType")) + words(header.get("PlaneIdentification"))
    planes = [plane for plane in "AB" if f"BIPLANE {plane}" in kind or f"PLANE {plane}" in kind]
    run = Run(
        file.path,
        f"DICOM {header.get('Modality') or 'image'}, {file.syntax.name.split(',')[0]}",
        file.count,
        header.Rows,
        header.Columns,
        lambda: _pictures(file),
        times_s,
        geometries,
        r_waves=frozenset(int(frame) - 1 for frame in numbers(file.value("RWavePointer"))),
        notes=notes,
        geometry_hints=geometry_hints(file, geometries[0]),
        plane=planes[0] if planes else None,
        clock_s=clock_s(file),
        patient_id=normal_id(file.value("PatientID")),
    )
    run.signals = read_signals(file, run.times_s, notes)
    return run


def open_dicom_frames(folder: Path, files: list[DicomFile]) -> Run:
    """Single frames of one series, in the order of their instance numbers."""
    files = sorted(files, key=lambda file: number(file.value("InstanceNumber")) or 0)
    parts = [open_dicom(file) for file in files]
    if len({part.patient_id for part in parts}) > 1:
        raise Refusal(f"{folder}: its frames have different patient IDs")
    first = parts[0]
    clocks = [_clock_s(file, "Content") for file in files], [part.clock_s for part in parts]
    candidates = [increasing(np.array(clock, float)) for clock in clocks]
    if step_s := _step_s(files[0]):
        candidates.append(step_s * np.arange(len(parts)))
    # Times a second or more apart are those of an export, not of exposures.
    times_s = next((times for times in candidates if times is not None and times[-1] < 0.9 * (len(parts) - 1)), None)
    return Run(
        folder,
        f"a folder of {first.format}",
        len(parts),
        first.rows,
        first.columns,
        lambda: (pixels for part in parts for pixels in part.decode()),
        times_s,
        [part.geometry for part in parts],
        notes=first.notes,
        geometry_hints=first.geometry_hints,
        plane=first.plane,
        clock_s=first.clock_s,
        patient_id=first.patient_id,
    )


def clock_s(file: DicomFile) -> float | None:
    """When the first frame was taken."""
    for stamp in (file.value("FrameAcquisitionDateTime", "FrameContentSequence"), file.value("AcquisitionDateTime")):
        if (seconds := _seconds(stamp)) is not None:
            return seconds
    start_s = _clock_s(file, "Acquisition") or _clock_s(file, "Content")
    return start_s and start_s + (number(file.value("FrameDelay")) or 0) / 1000


def _clock_s(file: DicomFile, event: str) -> float | None:
    time = file.value(f"{event}Time")
    date = file.value(f"{event}Date") or file.value("StudyDate") or "20000101"
    return _seconds(f"{date}{time}".replace(":", "")) if time else None


def _seconds(stamp: object) -> float | None:
    try:
        return -(datetime(2000, 1, 1) - DT(str(stamp)).replace(tzinfo=None)).total_seconds() if stamp else None
    except ValueError:
        return None


def _step_s(file: DicomFile) -> float | None:
    if (step_ms := number(file.value("FrameTime")) or 0) > 0:
        return step_ms / 1000
    rate = number(file.value("CineRate")) or number(file.value("RecommendedDisplayFrameRate")) or 0
    return 1 / rate if rate > 0 else None


def _times_s(file: DicomFile) -> Floats | None:
    candidates = []
    if "PerFrameFunctionalGroupsSequence" in file.header:
        for keyword in ("FrameAcquisitionDateTime", "FrameReferenceDateTime"):
            stamps = [_seconds(file.value(keyword, "FrameContentSequence", frame)) for frame in range(file.count)]
            candidates.append(np.array(stamps, float))
    steps_ms = numbers(file.value("FrameTimeVector"))
    constant = file.value("FrameIncrementPointer") == 0x00181063 and number(file.value("FrameTime"))
    if len(steps_ms) >= file.count and not constant:
        candidates.append(np.cumsum(steps_ms[: file.count]) / 1000)
    if step_s := _step_s(file):
        candidates.append(step_s * np.arange(file.count))
    return next((times for times in map(increasing, candidates) if times is not None), None)


def _pictures(file: DicomFile) -> Iterator[Pixels]:
    """Stored values, unsigned and with vessels dark, and black where a shutter hides them."""
    header = file.header
    photometric = header.get("PhotometricInterpretation")
    sign = number(file.value("PixelIntensityRelationshipSign", PIXELS))
    inverted = sign < 0 if sign else photometric == "MONOCHROME1"
    visible = _shutter(file)
    for pixels in file.frames():
        bits = min(header.BitsStored, 8 * pixels.itemsize)
        if photometric == "PALETTE COLOR":
            from pydicom.pixels import apply_color_lut

            pixels = apply_color_lut(pixels, header)
        elif pixels.dtype.kind == "i" and pixels.itemsize <= 2:
            pixels = (pixels.astype(np.int32) + (1 << bits - 1)).astype(f"u{pixels.itemsize}")
        pixels = grey(pixels)
        if inverted:
            pixels = (1 << bits) - 1 - pixels
        yield pixels if visible is None or visible.shape != pixels.shape else pixels * visible


def _shutter(file: DicomFile) -> Mask | None:
    """What all the shutters leave in view. Their coordinates are (row, column), from 1."""

    def stated(keyword: str) -> Floats:
        return numbers(file.value(keyword, "FrameDisplayShutterSequence"))

    shapes = words(file.value("ShutterShape", "FrameDisplayShutterSequence"))
    if not shapes:
        return None
    rows, columns = np.ogrid[1 : file.header.Rows + 1, 1 : file.header.Columns + 1]
    visible = np.ones((rows.size, columns.size), bool)
    names = ("LeftVertical", "RightVertical", "UpperHorizontal", "LowerHorizontal")
    if "RECTANGULAR" in shapes and len(edges := np.concatenate([stated(f"Shutter{name}Edge") for name in names])) == 4:
        visible &= (edges[0] <= columns) & (columns <= edges[1]) & (edges[2] <= rows) & (rows <= edges[3])
    circle = np.r_[stated("CenterOfCircularShutter"), stated("RadiusOfCircularShutter")]
    if "CIRCULAR" in shapes and len(circle) == 3:
        visible &= np.hypot(rows - circle[0], columns - circle[1]) <= circle[2]
    if "POLYGONAL" in shapes and len(corners := stated("VerticesOfThePolygonalShutter")) >= 6:
        import cv2

        outline = (corners.reshape(-1, 2)[:, ::-1] - 1).astype(np.int32)
        visible &= cv2.fillPoly(np.zeros(visible.shape, np.uint8), [outline], (1,)) > 0
    return visible if visible.mean() > 0.01 else None  # some systems fill unused shutters with zeros
