"""What each part of the coronary tracker is worth, on the rendered cases and the real study without its contrast."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from benchmarks.common import main, table
from benchmarks.gate import Gate, tracked
from guidance.coronary import hypotheses, smoother
from guidance.coronary.coasting.catheter import Catheter
from guidance.coronary.track import Track
from guidance.messages import Frame, Message
from guidance.pipeline.threads import one_thread
from guidance.records import Record

FIGURES = ("centreline", "worst", "worst case", "target", "hidden", "dry", "astray")
WITHOUT = {
    "the whole tracker": patch.multiple(smoother, MOST_FRAMES=smoother.MOST_FRAMES),
    "a window of one frame": patch.multiple(smoother, MOST_FRAMES=1),
    "no other courses for branches": patch.object(Track, "question", lambda *_: None),
    "no search once there is a track": patch.object(
        hypotheses.Hypotheses,
        "_enter",
        lambda self, *new, enter=hypotheses.Hypotheses._enter: not self.tracks and enter(self, *new),
    ),
    "no catheter": patch.object(Catheter, "measurements", lambda *_: []),
}


def _without_ecg(tree: Path | None, played: Iterable[Message]) -> list[Record]:
    return tracked(tree, (replace(each, r_wave=False) if isinstance(each, Frame) else each for each in played))


def rows(shared: Path, folder: Path) -> Iterator[tuple[object, ...]]:
    def row(label: str, gate: Gate) -> tuple[object, ...]:
        figures = gate.rendered()
        return label, *(float(figures[name]) for name in FIGURES), float(gate.dry()["centreline"])

    for label, change in WITHOUT.items():
        with change:
            yield row(label, Gate(shared, folder))
    yield row("no ECG", Gate(shared, folder, track=_without_ecg))


def run(shared: Path | None) -> None:
    if shared is None:
        print("\nThis benchmark needs the path of the cases.")
        return
    with tempfile.TemporaryDirectory() as folder, one_thread():
        table("What each part is worth", ("variant", *FIGURES, "real, dry"), rows(shared, Path(folder)))


if __name__ == "__main__":
    main(run)
