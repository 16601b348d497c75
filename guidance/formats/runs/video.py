"""Runs exported or captured as video."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.errors import Refusal
from guidance.formats.runs.containers import video_tracks
from guidance.formats.runs.orientation import STEPS, is_on_its_side, upright
from guidance.formats.runs.run import MAX_FRAMES, Run, check_sides
from guidance.formats.runs.timing import is_increasing

GREY_16 = b"Y1\0\x10"  # the one deep layout that OpenCV hands over whole
UNDECODED = (cv2.CAP_PROP_FORMAT, -1)


def open_video(path: Path) -> Run:
    """As a player shows it: turned, mirrored and stretched as the file says."""
    if len(tracks := video_tracks(path)) != 1:
        raise Refusal(f"it holds {len(tracks)} video streams; a run is one" if tracks else "it holds no video")
    orientation = _orientation(tracks[0].steps)
    with _opened(path, *UNDECODED) as video:
        rows, stored_columns = int(video.get(cv2.CAP_PROP_FRAME_HEIGHT)), int(video.get(cv2.CAP_PROP_FRAME_WIDTH))
        check_sides(rows, stored_columns)
        columns = round(stored_columns * (video.get(cv2.CAP_PROP_SAR_NUM) / video.get(cv2.CAP_PROP_SAR_DEN) or 1))
        layout = (int(video.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT)) % 2**32).to_bytes(4, "little")
        fps, times_s = video.get(cv2.CAP_PROP_FPS), _times_s(video)
    unseen_s = tracks[0].shown_s - np.ptp(times_s) if len(times_s) else np.inf  # the last frame's time, as a rule
    if len(times_s) < tracks[0].frames and unseen_s > 1.5 / fps:
        raise Refusal(f"it declares {tracks[0].frames} frames but holds {len(times_s)}; it may be damaged")
    if unseen_s < 0.001:  # it was trimmed, and only the decoder knows which frames are hidden
        with _opened(path) as video:
            times_s = _times_s(video)
    paced_s = np.arange(len(times_s)) / fps if fps > 0 else None

    def decode() -> Iterator[Pixels]:
        with _opened(path, cv2.CAP_PROP_CONVERT_RGB, layout != GREY_16) as video:
            video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)  # it would take a mirror for a turn
            while (picture := video.read()[1]) is not None:
                grey = cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY) if picture.ndim == 3 else picture
                yield upright(grey if columns == stored_columns else cv2.resize(grey, (columns, rows)), orientation)

    shown = (columns, rows) if is_on_its_side(orientation) else (rows, columns)
    run = Run(path, "video", len(times_s), *shown, decode, times_s if is_increasing(times_s) else paced_s)
    if layout != GREY_16 and 8 < (bits := min(layout[0], layout[3])) <= 16:
        run.notes.append(f"8 of its {bits} bits are read; to keep them all, save it as TIFF, or as FFV1 in gray16le")
    return run


@contextmanager
def _opened(path: Path, *options: int) -> Iterator[cv2.VideoCapture]:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # a refusal is one line
    level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    with path.open("rb") as file:  # given a name, FFmpeg would read a protocol or a pattern into it
        video = cv2.VideoCapture(cast(Any, file), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1, *map(int, options)])
        cv2.utils.logging.setLogLevel(level)
        try:
            if not video.isOpened():
                raise Refusal("its frames cannot be decoded; it may be damaged or cut short")
            yield video
        finally:
            video.release()


def _times_s(video: cv2.VideoCapture) -> Floats:
    times_ms: list[float] = []
    while len(times_ms) <= MAX_FRAMES and video.grab():
        times_ms.append(video.get(cv2.CAP_PROP_POS_MSEC))
    return np.sort(times_ms) / 1000


def _orientation(steps: Floats) -> int:
    for orientation, own in STEPS.items():
        if np.allclose(steps.ravel(), np.abs(steps).max() * np.array(own), atol=0.01 * np.abs(steps).max()):
            return orientation
    raise Refusal("its display matrix rotates it by other than a quarter turn, or distorts it; export it as shown")
