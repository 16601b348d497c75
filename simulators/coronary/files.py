"""Saves a scenario as a hospital would hold it: centrelines, and a DICOM file for each view of each run."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, XRayAngiographicImageStorage, generate_uid

from guidance.formats.centrelines import write_centrelines
from guidance.messages import Frame, NewRun
from simulators.coronary.playback import Scenario


def write_study(scenario: Scenario, folder: Path) -> tuple[Path, list[Path]]:
    """Returns the centreline file, and the runs in order. Each run is saved with its first frame's geometry."""
    folder.mkdir(parents=True, exist_ok=True)
    write_centrelines(scenario.ct, folder / "coronaries.vtp")
    study_uid = generate_uid()
    paths: list[Path] = []
    pieces = groupby(scenario.messages(), lambda message: isinstance(message, NewRun))
    for run, messages in zip(scenario.runs, (piece for between, piece in pieces if not between), strict=True):
        frames = [message for message in messages if isinstance(message, Frame)]
        for view in range(len(run.views)):
            cine = _cine(frames[view :: len(run.views)], run.look.bits)
            paths.append(folder / f"run-{len(paths):02}.dcm")
            cine.StudyInstanceUID, cine.SeriesInstanceUID, cine.SeriesNumber = study_uid, generate_uid(), len(paths)
            cine.save_as(paths[-1], enforce_file_format=True)
    return folder / "coronaries.vtp", paths


def _cine(frames: Sequence[Frame], bits: int) -> Dataset:
    first, geometry = frames[0], frames[0].geometry
    assert geometry.pixel_mm
    cine = Dataset()
    cine.file_meta = FileMetaDataset()
    cine.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    cine.SOPClassUID, cine.Modality = XRayAngiographicImageStorage, "XA"
    cine.ImageType = ["ORIGINAL", "PRIMARY", "SINGLE PLANE" if first.views == 1 else f"BIPLANE {'AB'[first.view]}"]
    cine.set_pixel_data(np.array([frame.pixels for frame in frames]), "MONOCHROME2", bits)
    cine.FrameIncrementPointer = "FrameTimeVector"
    steps_s = np.diff([frame.time_s for frame in frames], prepend=first.time_s)
    cine.FrameTimeVector = [f"{1000 * step_s:.4f}" for step_s in steps_s]
    cine.PositionerPrimaryAngle, cine.PositionerSecondaryAngle = geometry.primary_deg, geometry.secondary_deg
    cine.DistanceSourceToDetector = geometry.source_detector_mm
    cine.DistanceSourceToPatient = geometry.source_isocentre_mm
    cine.ImagerPixelSpacing = list(geometry.pixel_mm[::-1])
    if marked := [number for number, frame in enumerate(frames, 1) if frame.r_wave]:
        cine.RWavePointer = marked
    return cine
