"""The real study's six runs with no CT: each alone, and all in a row, with their geometry and without."""

import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.common import main, table
from guidance.pipeline.offline import track
from guidance.wire.records import to_json


def _scores(study: Path, views: Sequence[str], with_geometry: bool) -> Iterator[list[float]]:
    """Found, whole and stray for each view, and its confident frames that draw an earlier view's roadmap."""
    scorer, traces = import_module("score_study"), json.loads((study / "traces.json").read_text())
    geometry = [study / f"{view}.json" for view in views if with_geometry]
    records = list(track([study / f"{view}.mp4" for view in views], geometry=geometry))
    flat = {record["id"] for record in records if record["type"] == "anatomy" and record["source"] == "angiogram"}
    earlier: set[str | None] = set()
    with tempfile.TemporaryDirectory() as folder:
        for run, view in enumerate(views):
            own = [record for record in records if record.get("run", run) == run]
            (path := Path(folder, "result.jsonl")).write_bytes(b"\n".join(map(to_json, own)))
            overlays = [record for record in own if record["type"] == "overlay"]
            foreign = sum(each["reliability"] >= 0.9 and each["anatomy"] in earlier & flat for each in overlays)
            earlier |= {each["anatomy"] for each in overlays}
            yield [*scorer.score("roadmap", view, traces[view], study, path).values(), foreign]


def run(shared: Path | None) -> None:
    if shared is None:
        print("\nThe study's benchmark needs the path of the cases.")
        return
    sys.path.insert(0, str(shared / "tools"))
    study, rows = shared / "data/coronary/study", []
    views = list(json.loads((study / "traces.json").read_text()))
    for name, groups, with_geometry in (
        ("alone, no geometry", [[view] for view in views], False),
        ("in a row, no geometry", [views], False),
        ("in a row", [views], True),
    ):
        scores = np.array([score for group in groups for score in _scores(study, group, with_geometry)])
        rows.append([name, *scores[:, :3].mean(axis=0), scores[:, 2].max(), int(scores[:, 3].sum())])
    table("A study without CT", ["", "found", "whole", "stray", "worst view", "confident of another view"], rows)


if __name__ == "__main__":
    main(run)
