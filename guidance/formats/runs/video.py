"""Runs exported or captured as video."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.errors import Refusal
from guidance.formats.runs.orientation import STEPS, is_on_its_side, upright
from guidance.formats.runs.run import MAX_SIDE_PX, Run
from guidance.formats.runs.timing import is_increasing

# Only these containers are opened: some others that FFmpeg knows are playlists, which open other files and addresses.
VIDEO_FORMATS = {
    ".mp4": "mov",
    ".m4v": "mov",
    ".mov": "mov",
    ".avi": "avi",
    ".mkv": "matroska",
    ".webm": "matroska",
    ".wmv": "asf",
    ".mpg": "mpeg",
    ".mpeg": "mpeg",
    ".gif": "gif",
}


def open_video(path: Path) -> Run:
    """As a player shows it: turned, mirrored and stretched as the file says."""
    with _opened(path) as (container, stream):
        count, times_s = _counted(container, stream)
        codec, aspect = stream.codec_context, stream.sample_aspect_ratio
        if not codec.width:
            raise Refusal(f"its frames cannot be decoded, or are past the limit of {MAX_SIDE_PX} pixels a side")
        deep = codec.format is not None and codec.format.components[0].bits > 8
        kind, stored = f"{codec.name} video", (codec.height, codec.width)
        rows, columns = codec.height, round(codec.width * (aspect or 1))
    with _opened(path) as (container, stream):
        orientation = _orientation(next(container.decode(stream)))

    def decode() -> Iterator[Pixels]:
        from av.video.reformatter import VideoReformatter

        converter = VideoReformatter()  # kept, because setting one up takes longer than a frame
        with _opened(path) as (container, stream):
            for frame in container.decode(stream):
                width = columns if (frame.height, frame.width) == stored else None  # another size is refused
                grey = converter.reformat(frame, width, format="gray16le" if deep else "gray")
                yield upright(grey.to_ndarray(), orientation)

    shown = (columns, rows) if is_on_its_side(orientation) else (rows, columns)
    return Run(path, kind, count, *shown, decode, times_s)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    import av

    allowed = {"format_whitelist": ",".join(set(VIDEO_FORMATS.values()))}
    bounded = {"max_pixels": str(MAX_SIDE_PX**2)}  # opening decodes a frame
    with path.open("rb") as file, av.open(file, "r", container_options=allowed, options=bounded) as container:
        streams = [each for each in container.streams.video if not each.disposition & each.disposition.attached_pic]
        if len(streams) != 1:
            raise Refusal(f"it holds {len(streams)} video streams; a run is one" if streams else "it holds no video")
        streams[0].codec_context.options = dict(bounded)
        yield container, streams[0]


def _counted(container: Any, stream: Any) -> tuple[int, Floats | None]:
    """How many frames are shown, and when. Refuses a file that holds fewer than it declares."""
    packets, end_s = [], 0.0
    for packet in container.demux():
        if packet.size and packet.pts is not None:
            end_s = max(end_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.size and packet.stream.index == stream.index:
            packets.append((packet.pts, packet.is_discard, packet.is_corrupt))
    shown = [stamp for stamp, discarded, _ in packets if not discarded]
    # An AVI counts the ticks at which no new picture comes.
    reached = max(len(packets), (packets[-1][0] or 0) + 1 if packets and container.format.name == "avi" else 0)
    if not shown or reached < stream.frames - (container.format.name == "avi") or any(bad for *_, bad in packets):
        raise Refusal(f"it declares {stream.frames} frames but holds {len(packets)}; it may be cut short")
    # Matroska counts no frames, but states how long it lasts.
    declared_s = (container.duration or 0) / 1e6 if "matroska" in container.format.name else 0
    if declared_s > end_s * (1 + 1.5 / len(shown)):
        raise Refusal(f"it declares {declared_s:.3g} s but holds {end_s:.3g} s; it may be cut short")
    times_s = np.sort(np.array(shown, float)) * float(stream.time_base or 0)
    if is_increasing(times_s):
        return len(shown), times_s
    return len(shown), np.arange(len(shown)) / float(stream.average_rate) if stream.average_rate else None


def _orientation(frame: Any) -> int:
    if (stated := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    steps = np.frombuffer(bytes(stated), np.int32)[[0, 1, 3, 4]].astype(float)
    for orientation, own in STEPS.items():
        if np.allclose(steps, np.abs(steps).max() * np.array(own), atol=0.01 * np.abs(steps).max()):
            return orientation
    raise Refusal("its display matrix rotates it by other than a quarter turn, or distorts it; export it as shown")
