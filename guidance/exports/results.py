"""Everything that is written about a tracked study. Each file appears only when all of them are whole."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

from guidance.errors import Refusal
from guidance.exports.capture import capture_writer
from guidance.exports.report import report_writer
from guidance.exports.result import Result, Write
from guidance.exports.tables import frames_writer, points_writer
from guidance.exports.video import video_writer
from guidance.formats.output import atomic_path, refuse_to_overwrite
from guidance.pipeline.offline import Step
from guidance.records import Anatomy
from guidance.wire.records import to_json

Writer = Callable[[Path], AbstractContextManager[Write]]


class Results:
    def __init__(self, write_line: Callable[[bytes], object] | None, writers: Sequence[Write]) -> None:
        self._write_line, self._writers = write_line, writers
        self._anatomy: Anatomy | None = None

    def add(self, step: Step, series: Mapping[str, float | None] | None = None) -> None:
        """`series` are further values of this instant, by name: each gets a plot and a column."""
        if self._write_line:
            self._write_line(to_json(step.record) + b"\n")
        if step.record["type"] == "anatomy":
            self._anatomy = step.record
            return
        for write in self._writers:
            write(Result(step.record, step.views, self._anatomy, step.solve_ms, series or {}))


@contextmanager
def open_results(
    out: Path | None = None,
    video: Path | None = None,
    report: Path | None = None,
    table: Path | None = None,
    points: Path | None = None,
    capture: Path | None = None,
    *,
    title: str = "",
    runs: Sequence[Path] = (),
    inputs: Sequence[Path] = (),
) -> Iterator[Results]:
    """`runs` are the X-ray files, whose study a capture joins. Neither they nor other `inputs` are overwritten."""
    _check_apart([path for path in (out, video, report, table, points, capture) if path], [*runs, *inputs])
    wanted: list[tuple[Path | None, Writer]] = [
        (video, video_writer),
        (report, partial(report_writer, title=title)),
        (table, frames_writer),
        (points, points_writer),
        (capture, partial(capture_writer, runs=runs)),
    ]
    with ExitStack() as files, ExitStack() as closing:  # so every writer closes before any file is moved into place
        writers = [writer(files.enter_context(atomic_path(path))) for path, writer in wanted if path]
        write_line = closing.enter_context(files.enter_context(atomic_path(out)).open("wb")).write if out else None
        yield Results(write_line, [closing.enter_context(writer) for writer in writers])


def _check_apart(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    refuse_to_overwrite(outputs, inputs)
    for index, path in enumerate(outputs):
        if path.resolve() in (other.resolve() for other in outputs[:index]):
            raise Refusal(f"{path}: it is named for two of the results")
