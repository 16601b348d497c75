"""How fast runs and centrelines are read, beside the library that a user would otherwise call."""

import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import cv2
from pydicom.pixels import iter_pixels

from benchmarks.common import main, median_ms, table
from guidance.arrays import Pixels
from guidance.formats.centrelines import read_centrelines, write_centrelines
from guidance.formats.reading import visible_files
from guidance.formats.runs import open_run
from simulators.coronary import scenario


def opencv_video(path: Path) -> Iterator[Pixels]:
    capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    while (read := capture.read())[0]:
        yield cv2.cvtColor(read[1], cv2.COLOR_BGR2GRAY)


def opencv_folder(path: Path) -> Iterator[object]:
    return (cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) for file in visible_files(path))


def own(path: Path) -> Iterator[object]:
    return open_run(path).frames()


def frame_ms(read: Callable[[Path], Iterable[object]], path: Path) -> float | str:
    try:
        return median_ms(lambda: deque(read(path), 0), 3) / len(open_run(path))
    except RuntimeError:
        return "no decoder"


def run(shared: Path | None) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, phantom = Path(name), scenario(0, size_px=1024, bits=12, seconds=1)
        (folder / "png").mkdir()
        for frame in phantom.frames():
            cv2.imwrite(str(folder / f"png/{frame.index}.png"), frame.pixels)
        write_centrelines(phantom.ct, folder / "prepared.vtp")
        runs, trees = [folder / "png"], [folder / "prepared.vtp"]
        if shared:
            data = shared / "data/coronary"
            runs += [data / "two-view/run-0.dcm", data / "dicom/ge-phantom-lao-caudal.dcm", *data.glob("dicom/wg04*")]
            runs += [*data.glob("video/*"), data / "runs/patient2-run4"]
            trees += [shared / "cases/coronary/02-occlusion/coronaries.vtp", data / "centrelines/coronary-227A.vtk"]
        rows = []
        for path in runs:
            opened = open_run(path)
            peer = opencv_folder if path.is_dir() else iter_pixels if path.suffix == ".dcm" else opencv_video
            times = frame_ms(own, path), frame_ms(peer, path)
            peer_name = "pydicom" if peer is iter_pixels else "OpenCV"
            rows.append((opened.format, f"{opened.columns} x {opened.rows}", *times, peer_name))
        table("Opening and decoding a run", ("file", "pixels", "ms a frame", "peer, ms a frame", "peer"), rows)

        def command(*arguments: str) -> float:
            return median_ms(partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True), 1)

        timed = [(f"read_centrelines, {path.name}", median_ms(partial(read_centrelines, path))) for path in trees]
        timed.append(("guidance inspect, a run", command("-m", "guidance", "inspect", str(runs[:2][-1]))))
        timed.append(("guidance inspect, centrelines", command("-m", "guidance", "inspect", str(trees[0]))))
        timed.append(("baseline: Python importing pydicom", command("-c", "import pydicom")))
        table("Whole files", ("what", "ms"), timed)


if __name__ == "__main__":
    main(run)
