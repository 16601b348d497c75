"""The fused frames as a DICOM multi-frame true colour secondary capture (PS3.3 A.8.5), in the study of their runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryFile

import cv2
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import itemize_fragment
from pydicom.tag import Tag

from guidance import __version__
from guidance.errors import Refusal
from guidance.exports.result import Result, Write
from guidance.exports.sheet import Sheet
from guidance.formats.dicom import DicomFile, is_dicom

JPEG_OPTIONS = (cv2.IMWRITE_JPEG_QUALITY, 92, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_422)
# Copied from the run; the first are present even if it lacks them (type 2), the others only if it has them.
ALWAYS = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyInstanceUID", "StudyDate", "StudyTime"),
    *("ReferringPhysicianName", "StudyID", "AccessionNumber", "Laterality"),
)
IF_KNOWN = ("SpecificCharacterSet", "IssuerOfPatientID", "StudyDescription")
SERIES_NUMBER = 9001  # sorts after the runs


@contextmanager
def capture_writer(path: Path, runs: Sequence[Path]) -> Iterator[Write]:
    """The header must state the number of frames, so they wait in a file beside `path`."""
    sources, sheet = _sources(runs), Sheet()
    times_s: list[float] = []
    with TemporaryFile(dir=path.parent if path.is_file() else None) as fragments:
        fragments.write(itemize_fragment(b""))  # the table of offsets, which may be empty

        def write(result: Result) -> None:
            jpeg = cv2.imencode(".jpg", cv2.cvtColor(sheet.draw(result), cv2.COLOR_RGB2BGR), JPEG_OPTIONS)[1].tobytes()
            fragments.write(itemize_fragment(jpeg + bytes(len(jpeg) % 2)))
            times_s.append(sheet.time_s)

        yield write
        capture = _described(sources, sheet, times_s)
        fragments.seek(0)
        capture.PixelData = fragments
        capture.save_as(path, enforce_file_format=True)


def _described(sources: Sequence[Dataset], sheet: Sheet, times_s: Sequence[float]) -> Dataset:
    capture = _in_study_of(sources)
    capture.Rows, capture.Columns, capture.NumberOfFrames = sheet.rows, sheet.columns, len(times_s)
    capture.SamplesPerPixel, capture.PhotometricInterpretation, capture.PlanarConfiguration = 3, "YBR_FULL_422", 0
    capture.BitsAllocated, capture.BitsStored, capture.HighBit, capture.PixelRepresentation = 8, 8, 7, 0
    capture.LossyImageCompression, capture.LossyImageCompressionMethod = "01", "ISO_10918_1"
    if len(times_s) > 1:
        capture.FrameIncrementPointer = Tag("FrameTimeVector")
        capture.FrameTimeVector = [f"{1000 * step_s:.2f}" for step_s in np.diff(times_s, prepend=0)]
        capture.RecommendedDisplayFrameRate = max(round(1 / float(np.median(np.diff(times_s)))), 1)
    capture.file_meta = FileMetaDataset()
    capture.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    return capture


def _sources(runs: Sequence[Path]) -> list[Dataset]:
    sources: list[Dataset] = []
    for run in runs:
        files = sorted(file for file in run.iterdir() if file.is_file()) if run.is_dir() else [run]
        header = next((DicomFile.open(file).header for file in files if is_dicom(file)), Dataset())
        if not header.get("StudyInstanceUID"):
            raise Refusal(f"{run}: it belongs to no DICOM study for a capture to join; --video works for any run")
        if sources and any(header.get(key) != sources[0].get(key) for key in ("StudyInstanceUID", "PatientID")):
            raise Refusal(f"{run}: it is from another study than {runs[0]}, and a capture joins only one")
        sources.append(header)
    return sources


def _in_study_of(sources: Sequence[Dataset]) -> Dataset:
    capture, now = Dataset(), datetime.now()
    for keyword in (*IF_KNOWN, *ALWAYS):
        if keyword in sources[0]:
            capture.add(sources[0][keyword])
        elif keyword in ALWAYS:
            setattr(capture, keyword, None)
    capture.SOPClassUID = uid.MultiFrameTrueColorSecondaryCaptureImageStorage
    capture.SOPInstanceUID, capture.SeriesInstanceUID = uid.generate_uid(None), uid.generate_uid(None)
    capture.Modality, capture.ConversionType, capture.ImageType = "XA", "WSD", ["DERIVED", "SECONDARY"]
    capture.SeriesNumber, capture.InstanceNumber, capture.PatientOrientation = SERIES_NUMBER, 1, None
    capture.SeriesDescription = "Guidance overlay (research use only)"
    capture.ContentDate, capture.ContentTime = now.strftime("%Y%m%d"), now.strftime("%H%M%S")
    capture.SecondaryCaptureDeviceManufacturerModelName = "guidance"
    capture.SecondaryCaptureDeviceSoftwareVersions = __version__
    # Unless every run denies it, a name may be burnt into the pixels that were copied.
    capture.BurnedInAnnotation = "NO" if all(s.get("BurnedInAnnotation") == "NO" for s in sources) else "YES"
    capture.SourceImageSequence = [_reference(source) for source in sources if source.get("SOPInstanceUID")]
    return capture


def _reference(source: Dataset) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = source.get("SOPClassUID"), source.SOPInstanceUID
    return item
