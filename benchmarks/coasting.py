"""How far the overlay is from the vessels when they cannot be seen: on real runs, and with real ECG and breathing."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.common import main, table
from benchmarks.erasing import erased
from benchmarks.roadmap import capped_rms, gaps_px, messages_of, overlays_of, real_runs
from benchmarks.scoring import scored
from guidance.arrays import Floats
from guidance.coronary.roadmap.mapper import Mapper
from guidance.coronary.roadmap.trimming import Trimmer
from guidance.messages import Frame, Message
from guidance.pipeline.offline import Step, steps
from guidance.pipeline.session import Session
from simulators.coronary import scenario
from simulators.coronary.physiology import Physiology
from simulators.coronary.scoring import summarise

LEARNING_S = 1.1  # the least for which a real run is followed before its vessels are hidden
HIDDEN_S = (0.5, 1.5)  # the least and the most
FAINTEST = 0.85  # the reliability below which the reference is no longer one


def run(shared: Path | None) -> None:
    if shared is None:
        print("\nThe coasting benchmark needs the path of the real runs and traces.")
        return
    found = {path.name: rows for path in real_runs(shared) if len(rows := _hide_last_beats(path))}
    header = [
        "run",
        "frames",
        "coasting mm",
        "frozen mm",
        "share within 2 mm",
        "reliability",
        "misleading",
        "withdrawn",
    ]
    found["all frames"] = np.vstack(list(found.values()))
    table(
        "Real runs with the vessels erased from their last beats", header, (_summary(*each) for each in found.items())
    )
    header = ["signals sent", "dry mm", "covered", "misleading"]
    table("Phantoms driven by a real ECG and breathing trace, 25 s without contrast", header, _real_traces(shared))


def _summary(name: str, rows: Floats) -> tuple[object, ...]:
    error_mm, frozen_mm, reliability = rows.T
    drawn, misleading = reliability > 0, int(((reliability >= 0.9) & (error_mm > 3)).sum())
    means = (float(values[drawn].mean()) for values in (error_mm, frozen_mm, error_mm < 2, reliability))
    return name, len(rows), *means, misleading, int((~drawn).sum())


def _hide_last_beats(path: Path) -> Floats:
    """For each hidden frame, if the run is long enough: the error, that of a frozen overlay, and the reliability."""
    messages = list(messages_of(path))
    followed = [step.record["time_s"] for step in overlays_of(messages) if step.record["state"] == "tracking"]
    hide_s = max(followed[0] + LEARNING_S, followed[-1] - HIDDEN_S[1])
    if followed[-1] - hide_s < HIDDEN_S[0]:
        return np.zeros((0, 3))
    first = next(at for at, each in enumerate(messages) if isinstance(each, Frame) and each.time_s >= hide_s)
    last, *shown = _reference(messages, first)
    pixel_mm = last.record["views"][0]["pixel_mm"]
    dry = [each for each in messages if isinstance(each, Frame)][1].pixels
    hidden = {
        frame.index: replace(frame, pixels=erased(frame.pixels, dry, [_points_px(step)], pixel_mm, frame.index))
        for step in shown
        for frame in step.views
    }
    edited = (hidden.get(each.index, each) if isinstance(each, Frame) else each for each in messages)
    coasted, rows = {step.record["frame"]: step.record for step in overlays_of(edited)}, []
    for step in (step for step in shown if step.record["reliability"] >= FAINTEST):
        points_px, blind = _points_px(step), coasted[step.record["frame"]]
        points_px = points_px[((points_px > 0) & (points_px < dry.shape[::-1])).all(axis=1)]
        errors_mm = (capped_rms(gaps_px(points_px, overlay) * pixel_mm) for overlay in (blind, last.record))
        rows.append([*errors_mm, blind["reliability"]])
    return np.reshape(rows, (-1, 3))


def _reference(messages: list[Message], first: int) -> list[Step]:
    """The last frame before `first`, and the same roadmap followed on the untouched frames from there on."""
    session = Session()
    last = [step for step in steps(session, messages[:first]) if step.views][-1]
    with patch.object(Mapper, "watch"), patch.object(Trimmer, "hear"):
        return [last, *(step for step in steps(session, messages[first:]) if step.views and step.record["views"])]


def _points_px(step: Step) -> Floats:
    return np.vstack([branch["points_px"] for branch in step.record["views"][0]["branches"]])


def _real_traces(shared: Path) -> Iterator[tuple[object, ...]]:
    times_s, ecg, breath = np.loadtxt(shared / "data/coronary/signals/ecg-resp.csv", delimiter=",", skiprows=1).T
    for name, ecg_sent, breath_sent in (("none", False, False), ("ECG", True, False), ("both", True, True)):
        figures = []
        for seed in range(4):
            physiology = Physiology.from_traces(times_s - 2 - 7 * seed, ecg, breath)
            made = replace(scenario(seed, "fade", seconds=30), physiology=physiology, r_wave=False)
            figures.append(
                summarise([score for *_, score in scored(replace(made, ecg=ecg_sent, respiration=breath_sent))])
            )
        yield name, *(float(np.mean([each[key] for each in figures])) for key in ("dry", "covered", "misleading"))


if __name__ == "__main__":
    main(run)
