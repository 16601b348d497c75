"""Every figure of the coronary tracker's accuracy, trust and time, beside release 0.2.0's.

    python -m benchmarks.gate DATA [PART...] [--replays N] [--keep FOLDER] [--detail] [--freeze]

It exits 1 if a figure is worse than that release's. Which vessel a branch takes can turn on a rounding error, so
`--replays` gives means over replays whose C-arm angles differ a little. `--keep` holds the results and the painted
study, which takes minutes to make. `--freeze` writes the baseline; run it with the release first on PYTHONPATH.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from skimage.filters import frangi

from benchmarks.common import table
from guidance.formats.centrelines import read_centrelines
from guidance.formats.geometry import read_geometry
from guidance.formats.runs import read_runs
from guidance.messages import Frame, LoadPatient, Message
from guidance.pipeline.choices import Choices
from guidance.pipeline.offline import Study
from guidance.pipeline.session import Session
from guidance.pipeline.threads import one_thread
from guidance.records import Record
from guidance.wire.records import to_json

BASELINE = Path(__file__).with_name("release-0.2.0.json")
HIGHER_IS_BETTER = ("confident", "covered", "kept", "found", "whole", "within")
NOISE, TIMING_NOISE = (0.01, 0.03), (0.0, 0.15)  # absolute and relative: a smaller change is no change
ASKEW_DEG = 0.5
PEOPLE = 18  # rendered cases this far apart are one person

Figures = dict[str, float]


@cache
def messages(*runs: Path, geometry: Path | None = None) -> list[Message]:
    return list(read_runs(runs, geometry=[read_geometry(geometry)] if geometry else None, report=lambda _: None))


@cache
def patient(path: Path | None) -> LoadPatient:
    return LoadPatient(path and read_centrelines(path, report=lambda _: None))


def tracked(tree: Path | None, played: Iterable[Message]) -> list[Record]:
    session = Session()
    return [record for message in (patient(tree), *played) for record in session.handle(message)]


def tracked_askew(replay: int, tree: Path | None, played: Iterable[Message]) -> list[Record]:
    """Replay 0 is the run as it was recorded."""
    primary_deg, secondary_deg = np.random.default_rng(replay).normal(0, ASKEW_DEG, 2).tolist()

    def askew(frame: Frame) -> Frame:
        given = frame.geometry
        angles = {"primary_deg": given.primary_deg + primary_deg, "secondary_deg": given.secondary_deg + secondary_deg}
        return replace(frame, geometry=given.model_copy(update=angles))

    return tracked(tree, (askew(each) if replay and isinstance(each, Frame) else each for each in played))


def most_reliable(records: Iterable[Record]) -> float:
    return max(record.get("reliability", 0) for record in records)


class Gate:
    """Each public method is a part, and returns its figures."""

    def __init__(self, shared: Path, folder: Path, detail: bool = False, track: Callable = tracked) -> None:
        sys.path.insert(0, str(shared / "tools"))
        self._shared, self._folder, self._detail, self._track = shared, folder, detail, track
        self._cases = sorted(path.parent for path in (shared / "cases/coronary").glob("*/truth.npz"))
        self._study = shared / "data/coronary/study"

    def rendered(self) -> Figures:
        scorer = import_module("score_coronary")
        cases = {
            case.name: scorer.score(case, self._result(case.name, case / "coronaries.vtp", self._case(case)))
            for case in self._cases
        }
        worst = max(case.get("centreline", 0) for case in cases.values())
        return self._shown(cases, scorer.summarise(cases)) | {"worst case": worst}

    def smoothed(self) -> Figures:
        """The rendered cases with `--smooth`, over the same without. Release 0.2.0 had none, so its ratios are 1."""
        scorer, figures = import_module("score_coronary"), []
        for smooth in (False, True):
            cases = {}
            for case in self._cases:
                path = self._folder / "smoothed.jsonl"
                choices = Choices(patient=case / "coronaries.vtp", smooth=smooth)
                steps = Study(sorted(case.glob("run*.dcm")), choices, lambda _: None)
                path.write_bytes(b"\n".join(to_json(step.record) for step in steps))
                cases[case.name] = scorer.score(case, path)
            figures.append(self._shown(cases, scorer.summarise(cases)))
        return {name: figures[1][name] / figures[0][name] for name in ("worst", "target")}

    def study(self) -> Figures:
        return self._views("tree", self._study, "centreline", "forks", "confident", "astray", "covered")

    def occluded(self) -> Figures:
        return self._views("tree", self._painted("occluded"), "centreline", "covered", "overpromised")

    def dry(self) -> Figures:
        return self._views("tree", self._painted("dry"), "centreline", "astray", "covered", "overpromised")

    def wire(self) -> Figures:
        return self._views("tree", self._painted("wire"), "centreline", "astray")

    def astray(self) -> Figures:
        return self._views("tree", self._painted("astray"), "centreline", "astray")

    def cut(self) -> Figures:
        """The share of traced frames that are within 1 mm when the run starts there, or two frames before."""
        scorer, errors_mm = import_module("score_study"), {}
        for view, reference, tree, played in self._runs(self._study):
            frames = [message for message in played if isinstance(message, Frame)]
            for traced, traces in reference["frames"].items():
                for before in (0, 2):
                    result = self._result(
                        f"cut/{view}-{traced}-{before}", tree, frames[int(traced) - before : int(traced) + 1]
                    )
                    figures = scorer.score("tree", view, reference | {"frames": {traced: traces}}, self._study, result)
                    errors_mm.setdefault(f"{view} {traced}", {})[f"from {before} before"] = figures["centreline"]
        shares = np.mean([[error <= 1 for error in each.values()] for each in errors_mm.values()], axis=0)
        return self._shown(errors_mm, {"within, one frame": shares[0], "within, three frames": shares[1]})

    def two_view(self) -> Figures:
        scorer, folder = import_module("score_two_view"), self._shared / "data/coronary/two-view"
        vessels_mm, figures = json.loads((folder / "vessels.json").read_text()), {}
        for name, reference in json.loads((folder / "reference.json").read_text()).items():
            result = self._result(name[:-4], folder / "coronaries.vtp", messages(folder / name))
            figures |= {
                f"{key}, {name[:-4]}": value for key, value in scorer.score(reference, vessels_mm, result).items()
            }
        return figures

    def real_strangers(self) -> Figures:
        """The highest reliability of any rendered case's tree on any real run."""
        runs = {view: played for view, _, _, played in self._runs(self._study)}
        runs |= {path.stem: messages(path) for path in sorted(self._shared.glob("data/coronary/two-view/*.dcm"))}
        highest = {
            name: {
                case.name[:2]: most_reliable(self._track(case / "coronaries.vtp", played))
                for case in self._cases[:PEOPLE]
            }
            for name, played in runs.items()
        }
        return self._shown(highest, {"reliability": max(max(each.values()) for each in highest.values())})

    def strangers(self) -> Figures:
        """The same on the rendered runs, for every pair of people. The stranger cases lend neither run nor tree."""
        own = [(number, case) for number, case in enumerate(self._cases) if not case.name.endswith("stranger")]
        highest = {
            case.name: {
                other.name[:2]: most_reliable(self._track(other / "coronaries.vtp", self._case(case)))
                for person, other in own
                if person < PEOPLE and person != number % PEOPLE
            }
            for number, case in own
        }
        return self._shown(highest, {"reliability": max(max(each.values()) for each in highest.values())})

    def roadmap(self) -> Figures:
        return self._views("roadmap", self._study, "found", "whole", "stray")

    def rendered_roadmap(self) -> Figures:
        scorer = import_module("score_roadmap")
        cases = {
            case.name: scorer.score(case, self._result(f"roadmap/{case.name}", None, self._case(case)))
            for case in self._cases
            if case.name.endswith("fade")
        }
        return self._shown(cases, {key: np.median([each[key] for each in cases.values()]) for key in ("found", "dry")})

    def time(self) -> Figures:
        """CPU time in a session on the real study, in hundredths of `frangi` on one of its frames."""
        figures, runs = {}, list(self._runs(self._study))
        start_s = time.process_time()
        for _, _, _, played in runs:
            frangi(played[-1].pixels, sigmas=(2, 4, 8))
        unit_s = (time.process_time() - start_s) / len(runs) / 100
        for label, with_tree in (("", True), (", no CT", False)):
            times_s = np.vstack([_timed(tree if with_tree else None, played) for _, _, tree, played in runs])
            to_overlay, whole = times_s.T / unit_s
            figures |= {
                f"median to the overlay{label}": np.median(to_overlay),
                f"99th percentile{label}": np.percentile(to_overlay, 99),
                f"mean of all work{label}": whole.mean(),
            }
        return figures

    def _case(self, case: Path) -> list[Message]:
        return messages(*sorted(case.glob("run*.dcm")))

    def _runs(self, folder: Path) -> Iterator[tuple[str, dict[str, Any], Path, list[Message]]]:
        for view, reference in json.loads((folder / "traces.json").read_text()).items():
            run = folder / view if (folder / view).is_dir() else folder / f"{view}.mp4"
            yield view, reference, folder / f"{reference['side']}.vtp", messages(run, geometry=folder / f"{view}.json")

    def _views(self, mode: str, folder: Path, *names: str) -> Figures:
        scorer, views = import_module("score_study"), {}
        for view, reference, tree, played in self._runs(folder):
            result = self._result(f"{folder.name}-{mode}/{view}", tree if mode == "tree" else None, played)
            views[view] = figures = scorer.score(mode, view, reference, folder, result)
            figures["overpromised"] = max(figures.get("promised", 0) - figures.get("within", 0), 0)
        summary = {}
        for name in names:
            values = [view[name] for view in views.values() if name in view]
            summary |= {
                name: np.mean(values),
                f"{name}, worst view": (min if name in HIGHER_IS_BETTER else max)(values),
            }
        return self._shown(views, summary)

    def _painted(self, kind: str) -> Path:
        if not (folder := self._folder / "painted" / kind).exists():
            subprocess.run([sys.executable, self._shared / "tools/alter_study.py", kind, folder], check=True)
        return folder

    def _result(self, name: str, tree: Path | None, played: Iterable[Message]) -> Path:
        path = self._folder / "results" / f"{name}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"\n".join(map(to_json, self._track(tree, played))))
        return path

    def _shown(self, rows: dict[str, Figures], summary: Figures) -> Figures:
        if self._detail:
            names = list(dict.fromkeys(name for row in rows.values() for name in row))
            table(
                "In detail", ["", *names], [(key, *(row.get(name, "") for name in names)) for key, row in rows.items()]
            )
        return summary


def _timed(tree: Path | None, played: list[Message]) -> list[tuple[float, float]]:
    session, times_s = Session(), []
    session.handle(patient(tree))
    for message in played:
        start_s = time.process_time()
        records = session.handle(message)
        published_s = time.process_time()
        session.settle()
        if records and records[-1].get("views"):
            times_s.append((published_s - start_s, time.process_time() - start_s))
    return times_s


def verdict(part: str, name: str, before: float, now: float) -> str:
    gain = (now - before) * (1 if name.startswith((*HIGHER_IS_BETTER, "success")) else -1)
    absolute, relative = TIMING_NOISE if part == "time" else NOISE
    return "" if abs(gain) <= max(absolute, relative * before) else "better" if gain > 0 else "WORSE"


PARTS = [name for name in vars(Gate) if not name.startswith("_")]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--replays", type=int, default=1)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--detail", action="store_true")
    parser.add_argument("--freeze", action="store_true")
    given = parser.parse_args()
    baseline, rows = json.loads(BASELINE.read_text()), []
    with tempfile.TemporaryDirectory() as folder, one_thread():
        tracks = [partial(tracked_askew, replay) for replay in range(given.replays)]
        gates = [Gate(given.shared, given.keep or Path(folder), given.detail, track) for track in tracks]
        for part in given.parts:
            replays = [getattr(gate, part)() for gate in gates]
            figures = {name: round(float(np.mean([each[name] for each in replays])), 3) for name in replays[0]}
            if given.freeze:
                baseline[part] = figures
                BASELINE.write_text(json.dumps(baseline, indent=2) + "\n")
            before = baseline[part]
            rows += [
                (part, name, before[name], now, verdict(part, name, before[name], now)) for name, now in figures.items()
            ]
    table("The tracker beside release 0.2.0", ("part", "figure", "0.2.0", "now", ""), rows)
    sys.exit(any(row[-1] == "WORSE" for row in rows))


if __name__ == "__main__":
    main()
