"""X-ray runs in DICOM: one multi-frame file, or a file for each frame."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_color_lut
from pydicom.valuerep import DT

from guidance.arrays import Floats, Mask, Pixels
from guidance.errors import Refusal
from guidance.formats.dicom import VOLUME_MODALITIES, DicomFile
from guidance.formats.patient_id import normal_id
from guidance.formats.runs.greys import Greys
from guidance.formats.runs.run import DEFAULT_FPS, Run, UnsureLayout
from guidance.formats.runs.timing import is_increasing, places_by_number
from guidance.formats.runs.xa_geometry import PIXELS, geometry_hints, read_geometries
from guidance.formats.runs.xa_signals import read_signals

SHUTTER = "FrameDisplayShutterSequence"


def open_dicom(file: DicomFile) -> Run:
    header = file.header
    if file.modality in VOLUME_MODALITIES:
        raise Refusal(f"{file.path}: it is {file.modality}, not an X-ray run; `guidance prepare` takes volumes")
    file.check_whole()
    notes: list[str] = []
    geometries, unsure_layout = read_geometries(file, notes)
    times_s = _times_s(file)
    kind = file.words("ImageType") + file.words("PlaneIdentification")
    planes = [plane for plane in "AB" if f"BIPLANE {plane}" in kind or f"PLANE {plane}" in kind]
    run = Run(
        file.path,
        f"DICOM {file.modality or 'image'}, {file.syntax.name.split(',')[0]}",
        file.count,
        header.Rows,
        header.Columns,
        lambda: _pictures([file]),
        times_s,
        geometries,
        r_waves=frozenset(int(frame) - 1 for frame in file.numbers("RWavePointer")),
        notes=notes,
        geometry_hints=geometry_hints(file, geometries[0]),
        plane=planes[0] if planes else None,
        clock_s=clock_s(file),
        patient_id=normal_id(file.value("PatientID")),
        unsure_layout=unsure_layout,
    )
    run.signals = read_signals(file, times_s if isinstance(times_s, np.ndarray) else run.paced(DEFAULT_FPS), notes)
    return run


def open_dicom_frames(folder: Path, files: list[DicomFile]) -> Run:
    """Single frames of one series, in the order of their instance numbers."""
    files = sorted(files, key=lambda file: file.number("InstanceNumber") or 0)
    parts = [open_dicom(file) for file in files]
    if len({part.patient_id for part in parts}) > 1:
        raise Refusal(f"{folder}: its frames have different patient IDs")
    first = parts[0]
    places = places_by_number(np.array([file.number("InstanceNumber") for file in files], float))
    clocks = np.array([[_clock_s(file, "Content") for file in files], [part.clock_s for part in parts]], float)
    # Times a second or more apart are those of an export, not of exposures.
    times_s = next((times for times in clocks if is_increasing(times) and np.ptp(times) < 0.9 * (len(parts) - 1)), None)
    if times_s is None and (step_s := _step_s(files[0])):
        times_s = step_s * (np.arange(len(parts)) if places is None else places)
    if unsure := next((part.unsure_layout for part in parts if part.unsure_layout), None):
        unsure = UnsureLayout(unsure.cause, [(part.unsure_layout or part).geometries[0] for part in parts])
    return replace(
        first,
        path=folder,
        format=f"a folder of {first.format}",
        count=len(parts),
        decode=lambda: _pictures(files),
        stated_times_s=times_s,
        geometries=[part.geometry for part in parts],
        r_waves=frozenset(),
        signals=(),
        places=places,
        unsure_layout=unsure,
    )


def clock_s(file: DicomFile) -> float | None:
    """When the first frame was taken."""
    for stamp in (file.value("FrameAcquisitionDateTime", "FrameContentSequence"), file.value("AcquisitionDateTime")):
        if (seconds := _seconds(stamp)) is not None:
            return seconds
    start_s = _clock_s(file, "Acquisition") or _clock_s(file, "Content")
    return start_s and start_s + (file.number("FrameDelay") or 0) / 1000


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
    if (step_ms := file.number("FrameTime") or 0) > 0:
        return step_ms / 1000
    rate = file.number("CineRate") or file.number("RecommendedDisplayFrameRate") or 0
    return 1 / rate if rate > 0 else None


def _times_s(file: DicomFile) -> Floats | str | None:
    """From 0, or why they cannot be told."""
    if file.count == 1:
        return None
    if "PerFrameFunctionalGroupsSequence" in file.header:
        for keyword in ("FrameAcquisitionDateTime", "FrameReferenceDateTime"):
            stamps = [_seconds(file.value(keyword, "FrameContentSequence", frame)) for frame in range(file.count)]
            # Stamps that repeat are too coarse to use. Those that go back show frames that are out of order.
            if (steps_s := np.diff(np.array(stamps, float))).all() and np.isfinite(steps_s).all():
                return np.r_[0, np.cumsum(steps_s)]
    steps_ms, step_s = file.numbers("FrameTimeVector"), _step_s(file)
    constant = file.value("FrameIncrementPointer") == 0x00181063 and file.number("FrameTime")
    if constant or not steps_ms.any():
        return step_s * np.arange(file.count) if step_s else None
    steps_ms = steps_ms if len(steps_ms) == file.count - 1 and steps_ms[0] else steps_ms[1:]  # the first is 0
    if len(steps_ms) != file.count - 1:
        return f"its FrameTimeVector times {len(steps_ms) + 1} frames, and it holds {file.count}"
    if len(steps_ms) > 4 and is_increasing(steps_ms) and steps_ms[-1] > 4 * steps_ms[0]:
        return "its FrameTimeVector grows as the times of frames do, and should hold the steps between them"
    return np.r_[0, np.cumsum(steps_ms)] / 1000


def _pictures(files: list[DicomFile]) -> Iterator[Pixels]:
    """Stored values, unsigned and with vessels dark, and black where a shutter hides them."""
    greys, floor = Greys(), None
    for file in files:
        header, visible = file.header, _shutter(file)
        for frame, pixels in enumerate(file.frames()):
            bits, inverted = min(header.BitsStored, 8 * pixels.itemsize), _is_inverted(file, frame)
            if frame and file.has_own(SHUTTER, frame):
                visible = _shutter(file, frame)
            if header.get("PhotometricInterpretation") == "PALETTE COLOR":
                pixels, inverted = apply_color_lut(pixels, header), False
            elif pixels.dtype.kind == "i" and pixels.itemsize <= 2:
                # Many signed files use no negative value, and half the range added to those would lift black to grey.
                if floor is None:
                    floor = -(1 << bits - 1) if inverted or _is_negative(pixels) or not np.ptp(pixels) else 0
                if not floor and _is_negative(pixels):
                    raise Refusal("its pixels turn negative, and were not at first; is its PixelRepresentation right?")
                pixels = (pixels.astype(np.int32) - floor).clip(0).astype(f"u{pixels.itemsize}")
            pixels = greys(pixels)
            if inverted:
                pixels = (1 << min(bits, 16)) - 1 - pixels
            yield pixels if visible is None or visible.shape != pixels.shape else pixels * visible


def _is_negative(pixels: Pixels) -> bool:
    """More than noise about black would make it."""
    return int(pixels.min()) < -0.05 * int(pixels.max())


def _is_inverted(file: DicomFile, frame: int) -> bool:
    """Whether higher stored values mean less X-ray: as the file says, or else as a viewer would show them."""
    if sign := file.number("PixelIntensityRelationshipSign", PIXELS, frame):
        return sign < 0
    shown_inverted = (
        file.header.get("PhotometricInterpretation") == "MONOCHROME1" or file.value("PresentationLUTShape") == "INVERSE"
    )
    slope = file.number("RescaleSlope", "PixelValueTransformationSequence", frame) or 1
    tables = (file.value("ModalityLUTSequence"), file.value("VOILUTSequence", "FrameVOILUTSequence", frame))
    return (shown_inverted + (slope < 0) + sum(_falls(file, items[0]) for items in tables if items)) % 2 == 1


def _falls(file: DicomFile, table: Dataset) -> bool:
    values = table.get("LUTData")
    if isinstance(values, bytes):
        narrow = len(values) == next(iter(table.get("LUTDescriptor") or []), 0)
        values = np.frombuffer(values, "u1" if narrow else "<u2" if file.syntax.is_little_endian else ">u2")
    return values is not None and not isinstance(values, int) and bool(values[0] > values[-1])


def _shutter(file: DicomFile, frame: int = 0) -> Mask | None:
    """What all the shutters leave in view. Their coordinates are (row, column), from 1."""

    stated = partial(file.numbers, group=SHUTTER, frame=frame)
    shapes = file.words("ShutterShape", SHUTTER, frame)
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
