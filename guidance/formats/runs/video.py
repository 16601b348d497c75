"""Runs exported or captured as video."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from guidance.arrays import Pixels
from guidance.errors import Refusal
from guidance.formats.runs.run import Run, increasing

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
    with path.open("rb") as file, _container(file) as container:
        if not container.streams.video:
            raise Refusal("it holds no video")
        stream = container.streams.video[0]
        packets = [(p.pts, p.is_discard, p.is_corrupt) for p in container.demux(stream) if p.size]
        shown = [stamp for stamp, discarded, _ in packets if not discarded]
        # An AVI counts the ticks at which no new picture comes.
        reached = max(len(packets), (packets[-1][0] or 0) + 1 if packets and container.format.name == "avi" else 0)
        if reached < stream.frames - (container.format.name == "avi") or any(corrupt for *_, corrupt in packets):
            raise Refusal(f"it declares {stream.frames} frames but holds {len(packets)}; it may be cut short")
        times_s = increasing(np.sort(np.array(shown, float)) * float(stream.time_base or 0)) if shown else None
        if times_s is None and stream.average_rate:
            times_s = np.arange(len(shown)) / float(stream.average_rate)
        codec = stream.codec_context
        deep = codec.format is not None and codec.format.components[0].bits > 8
        kind, rows, columns = f"{codec.name} video", codec.height, codec.width

    def decode() -> Iterator[Pixels]:
        with path.open("rb") as file, _container(file) as container:
            from av.video.reformatter import VideoReformatter

            converter = VideoReformatter()  # kept, because setting one up takes longer than a frame
            for frame in container.decode(video=0):
                yield converter.reformat(frame, format="gray16le" if deep else "gray").to_ndarray()

    return Run(path, kind, len(shown), rows, columns, decode, times_s)


def _container(file: Any) -> Any:
    import av

    return av.open(file, container_options={"format_whitelist": ",".join(set(VIDEO_FORMATS.values()))})
