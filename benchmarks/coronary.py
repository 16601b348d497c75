"""Accuracy on the rendered cases and the real two-view case, and what each part of the model is worth."""

import json
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.common import main, table
from guidance.coronary import smoother
from guidance.coronary.model import motion
from guidance.coronary.model.motion import MotionModel
from guidance.formats.centrelines import read_centrelines
from guidance.formats.runs import read_runs
from guidance.geometry.tree import Tree
from guidance.messages import Frame, LoadPatient, Message
from guidance.pipeline.offline import steps
from guidance.pipeline.session import Session
from guidance.records import Record
from guidance.wire.records import to_json

Edit = Callable[[Frame], Frame | None]


def tracked(tree: Tree, runs: Iterable[Path], out: Path, edit: Edit = lambda frame: frame) -> list[Record]:
    def messages() -> Iterator[Message]:
        yield LoadPatient(tree)
        for message in read_runs(list(runs), report=lambda _: None):
            if edited := edit(message) if isinstance(message, Frame) else message:
                yield edited

    records = [step.record for step in steps(Session(), messages())]
    out.write_bytes(b"\n".join(map(to_json, records)))
    return records


def _unlearnable_heartbeat() -> ExitStack:
    """The built-in beat, held fixed."""
    stack, prior = ExitStack(), MotionModel._prior

    def fixed(model: MotionModel, *arguments: object) -> tuple[np.ndarray, np.ndarray]:
        mean, covariance = prior(model, *arguments)
        beating = slice(model.starts[motion.SYSTOLE], model.starts[motion.BREATHING])
        covariance[beating] *= 0.01
        covariance[:, beating] *= 0.01
        return mean, covariance

    stack.enter_context(patch.object(MotionModel, "_prior", fixed))
    return stack


def run(shared: Path | None) -> None:
    if shared is None:
        print("\nThe coronary benchmark needs the path of the cases.")
        return
    sys.path.insert(0, str(shared / "tools"))
    scorer, two_view = import_module("score_coronary"), import_module("score_two_view")
    cases = sorted(path.parent for path in (shared / "cases/coronary").glob("*/truth.npz"))
    trees = {case: read_centrelines(case / "coronaries.vtp", report=lambda _: None) for case in cases}
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "result.jsonl")

        def scores(edit: Edit = lambda frame: frame) -> dict[str, dict[str, float]]:
            found = {}
            for case in cases:
                tracked(trees[case], sorted(case.glob("run*.dcm")), out, edit)
                found[case.name] = scorer.score(case, out)
            return found

        whole = scores()
        names = [*scorer.FIGURES, "success"]
        kinds = {kind: {n: s for n, s in whole.items() if n.endswith(kind)} for kind in sorted({n[3:] for n in whole})}
        rows = [
            (kind, *(scorer.summarise(part).get(name, "") for name in names))
            for kind, part in (kinds | {"all": whole}).items()
        ]
        table("Rendered cases", ("kind", *names), rows)

        real = shared / "data/coronary/two-view"
        vessels_mm, rows = json.loads((real / "vessels.json").read_text()), []
        for name, reference in json.loads((real / "reference.json").read_text()).items():
            tracked(read_centrelines(real / "coronaries.vtp"), [real / name], out)
            figures = two_view.score(reference, vessels_mm, out)
            others = max(
                record.get("reliability", 0) for tree in trees.values() for record in tracked(tree, [real / name], out)
            )
            rows.append((name, figures["centreline"], figures["confident"], float(others)))
        table(
            "Real two-view case",
            ("run", "centreline", "confident", f"most reliability with {len(trees)} other trees"),
            rows,
        )

        variants = {"the whole model": whole, "no R-wave marks": scores(lambda frame: replace(frame, r_wave=False))}
        with patch.multiple(smoother, WINDOW_FRAMES=1, FIRST_BEAT_FRAMES=1):
            variants["a window of one frame (a filter)"] = scores()
        with _unlearnable_heartbeat():
            variants["the heartbeat not learnt"] = scores()
        names = ["centreline", "worst", "target", "hidden", "dry", "confident"]
        rows = [(label, *(scorer.summarise(found)[name] for name in names)) for label, found in variants.items()]
        table("What each part is worth", ("variant", *names), rows)

        rows = []
        for case in (case for case in cases if case.name.endswith("biplane")):
            truth, row = dict(np.load(case / "truth.npz")), [case.name]
            wet = (truth["contrast"] > 0.5).mean(axis=1) >= 0.6
            for edit in (lambda frame: frame, lambda frame: None if frame.view else replace(frame, views=1)):
                tracked(trees[case], sorted(case.glob("run*.dcm")), out, edit)
                errors = scorer.errors(truth, [json.loads(line) for line in out.read_text().splitlines()])[:2]
                squares = [np.where(truth["in_view"][0], error[0] ** 2, np.nan) for error in errors]
                row += [float(np.median(np.sqrt(np.nanmean(square[wet], axis=1)))) for square in squares]
            rows.append(row)
        table(
            "The first view of a biplane case",
            ("case", "centreline", "target", "alone: centreline", "alone: target"),
            rows,
        )


if __name__ == "__main__":
    main(run)
