"""Finds runs among files and folders, and opens each with the reader for its kind."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from guidance.errors import Refusal
from guidance.formats.dicom import DicomFile, is_dicom, listed_files
from guidance.formats.rasters import RASTER_SUFFIXES, is_sequence
from guidance.formats.reading import natural_key, refusing, visible_files
from guidance.formats.runs.containers import VIDEO_SUFFIXES
from guidance.formats.runs.images import IMAGE_SUFFIXES, open_images
from guidance.formats.runs.run import DEFAULT_FPS, Run
from guidance.formats.runs.sequences import open_sequence
from guidance.formats.runs.tiff import TIFF_SUFFIXES, open_tiff
from guidance.formats.runs.xa import clock_s, open_dicom, open_dicom_frames
from guidance.messages import MAX_FPS

X_RAY_MODALITIES = ("XA", "RF", "OT", "SC", "DX", "CR", "", None)


def open_run(path: Path | str, fps: float | None = None) -> Run:
    """Reads headers alone. `fps` replaces the file's own timing."""
    runs = open_runs(Path(path), fps)
    if len(runs) > 1:
        raise Refusal(f"{path}: it holds {len(runs)} runs; name one, such as {runs[0].path}")
    return runs[0]


def open_runs(path: Path, fps: float | None = None) -> list[Run]:
    """The one run in a file, or those in a DICOMDIR or a folder, in the order taken."""
    if fps is not None and not 1 <= fps <= MAX_FPS:
        raise Refusal(f"--fps is {fps:g}; it must be from 1 to {MAX_FPS}")
    with refusing(path, "an X-ray run"):
        runs = _open_folder(path) if path.is_dir() else _open_file(path)
    for run in runs:
        if run.places is not None and (missing := round(run.places[-1]) + 1 - len(run)):
            run.notes.append(f"{missing} of its frames are missing; the others keep their places in time")
        if fps:
            _retime(run, fps)
        elif len(run.times_s) > 1 and run.stated_times_s is None:  # unusable times are refused here
            run.notes.append(f"it has no timing, so is taken at {DEFAULT_FPS:g} frames a second; --fps overrides that")
    return runs


def _retime(run: Run, fps: float) -> None:
    if isinstance(run.stated_times_s, np.ndarray) and np.ptp(run.stated_times_s) > 0:  # the ECG stays with its frames
        stretch = run.paced(fps)[-1] / np.ptp(run.stated_times_s)
        run.signals = [replace(signal, times_s=signal.times_s * stretch) for signal in run.signals]
    run.stated_times_s = run.paced(fps)


def _open_file(path: Path) -> list[Run]:
    suffix = path.suffix.lower()
    if not path.stat().st_size:
        raise Refusal("the file is empty")
    if suffix in VIDEO_SUFFIXES:
        from guidance.formats.runs.video import open_video  # no other kind needs OpenCV, which is slow to load

        return [open_video(path)]
    if suffix in RASTER_SUFFIXES:
        return [open_sequence(path)]
    if is_dicom(path):
        file = DicomFile.open(path)
        if file.is_directory:
            return _open_study(path, listed_files(file))
        return [open_dicom(file)]
    if suffix in TIFF_SUFFIXES:
        return [open_tiff(path)]
    if suffix in IMAGE_SUFFIXES:
        return [open_images(path, [path])]
    raise Refusal("it is not DICOM, video, TIFF, an image or a PLUS sequence")


def _open_folder(folder: Path) -> list[Run]:
    files = visible_files(folder)
    if index := [file for file in files if file.name.upper() == "DICOMDIR"]:
        return _open_file(index[0])
    if dicoms := [file for file in files if is_dicom(file)]:
        return _open_study(folder, dicoms)
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        raise Refusal("the folder holds no images or DICOM files")
    return [open_images(folder, images)]


def _open_study(path: Path, paths: list[Path]) -> list[Run]:
    """Each cine is a run. Where there is none, so is each series of single frames."""
    files = [DicomFile.open(path) for path in paths]
    for file in files:
        if file.modality in ("XA", "RF", None):
            file.check_whole()  # a damaged frame must not pass as some other kind of file
    files = [file for file in files if _is_x_ray(file)]
    if not files:
        raise Refusal("it holds no X-ray images")
    if cines := _in_order_taken([file for file in files if file.count > 1]):
        runs = [open_dicom(file) for file in cines]
        if stills := len(files) - len(cines):
            runs[0].notes.append(f"leaving out {stills} single images beside it")
        return runs
    series = defaultdict(list)
    for file in _in_order_taken(files):
        series[file.value("SeriesInstanceUID"), str(file.value("ImageType"))].append(file)
    if len(series) == len(files):  # some converters give every frame a series of its own
        return [open_dicom_frames(path, files)]
    return [open_dicom_frames(path, frames) for frames in series.values()]


def _is_x_ray(file: DicomFile) -> bool:
    return "Rows" in file.header and file.modality in X_RAY_MODALITIES


def _in_order_taken(files: list[DicomFile]) -> list[DicomFile]:
    """By the clock if every file has one; then by series and instance number, and by name."""
    timed = all(clock_s(file) is not None for file in files)

    def order(file: DicomFile) -> tuple[object, ...]:
        numbering = (file.number(keyword) or 0 for keyword in ("SeriesNumber", "InstanceNumber"))
        return clock_s(file) if timed else 0, *numbering, natural_key(file.path)

    return sorted(files, key=order)


def find_runs(folder: Path) -> list[Path]:
    """The cines at any depth in a study's folder, in the order taken. Damaged ones are listed, to be refused."""
    cines, others, frames = [], [], defaultdict(list)
    for path in visible_files(folder, "**/*"):
        if path.suffix.lower() in (*VIDEO_SUFFIXES, ".mcap") or is_sequence(path):
            others.append(path)
        elif is_dicom(path) or path.suffix.lower() == ".dcm":
            try:
                file = DicomFile.open(path)
            except Refusal:
                others.append(path)
                continue
            if _is_x_ray(file):
                cines.append(file) if file.count > 1 else frames[path.parent].append(path)
            elif file.modality in ("XA", "RF", None) and not file.is_directory:
                others.append(path)
        elif path.suffix.lower() in TIFF_SUFFIXES and _is_stack(path):
            others.append(path)
        elif path.suffix.lower() in IMAGE_SUFFIXES:
            frames[path.parent].append(path)
    with_cines = {path.parent for path in (*others, *(file.path for file in cines))}
    others += [parent for parent, paths in frames.items() if len(paths) > 2 and parent not in with_cines]
    return [file.path for file in _in_order_taken(cines)] + sorted(others, key=natural_key)


def _is_stack(path: Path) -> bool:
    try:
        return len(open_run(path)) > 1
    except Refusal:
        return True
