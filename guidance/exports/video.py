"""An MP4 that ordinary players and browsers open: H.264 in 4:2:0, at the frames' own timing."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2

from guidance.exports.result import Result, Write
from guidance.exports.sheet import Sheet

TICKS_PER_S = 90_000


@contextmanager
def video_writer(path: Path) -> Iterator[Write]:
    sheet = Sheet()
    with av.open(str(path), "w", format="mp4", options={"movflags": "+faststart"}) as container:
        stream = container.add_stream("libx264", rate=15, options={"preset": "ultrafast", "crf": "24"})
        stream.codec_context.time_base = Fraction(1, TICKS_PER_S)
        stream.codec_context.colorspace = 6  # BT.601, as OpenCV converts; players guess another for large pictures
        last_tick = -1

        def write(result: Result) -> None:
            nonlocal last_tick
            planes = cv2.cvtColor(sheet.draw(result), cv2.COLOR_RGB2YUV_I420)
            if last_tick < 0:
                stream.width, stream.height = sheet.columns, sheet.rows
            frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")  # type: ignore[arg-type]
            frame.pts = last_tick = max(round(sheet.time_s * TICKS_PER_S), last_tick + 1)
            container.mux(stream.encode(frame))

        yield write
        container.mux(stream.encode())
