"""From a patient's runs to a 3D tree: reads them, chooses their frames and traces those."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from guidance.arrays import Pixels
from guidance.coronary.reconstruction.phases import Cine, frames_to_offer
from guidance.coronary.reconstruction.solving import Reconstruction, reconstruct
from guidance.coronary.reconstruction.views import View, features_of
from guidance.errors import Refusal
from guidance.formats.patient_id import hash_id
from guidance.formats.reading import Report, log_note, refusing
from guidance.formats.runs import Replayed, read_runs
from guidance.formats.runs.run import Run
from guidance.geometry.camera import Camera
from guidance.pipeline.choices import Choices
from guidance.pipeline.preparing import Prepared
from guidance.pipeline.threads import one_thread

MAX_RUNS = 24  # a diagnostic study has about eight
SOLVING_FRAMES = 80  # matching a run takes about as long as reading this many frames


@dataclass(frozen=True, eq=False)
class Reconstructed:
    found: Reconstruction
    frames: dict[str, Pixels]  # the one that was chosen, of each run that was used

    def summary(self) -> list[str]:
        """A line for each run and for each tree, and what to be wary of."""
        tree, agreements = self.found.tree, self.found.agreements
        lines = [
            f"{name}: frame {a.view.frame}; it shows {a.shown:.0%} of the {a.side} tree, {a.rms_mm:.1f} mm RMS off, "
            f"and the tree explains {a.explained:.0%} of it; corrected by {a.turned_deg:.1f}° and {a.shifted_mm:.0f} mm"
            for name, a in agreements.items()
        ]
        lines += [f"{name}: left out, because {cause}" for name, cause in self.found.left_out.items()]
        views = np.concatenate([branch.views for branch in tree.branches if branch.views is not None])
        lines += [
            *Prepared(tree).summary(),
            f"{np.mean(views < 2):.0%} of the length is not confirmed by a second view",
        ]
        return lines + [
            f"the {side} tree rests on two views, which agree even where branches are paired wrongly; add a third"
            for side, count in Counter(a.side for a in agreements.values()).items()
            if count == 2
        ]


def reconstruct_runs(
    paths: Sequence[Path | str],
    choices: Choices | None = None,
    report: Report = log_note,
    advance: Callable[..., None] = lambda steps=1, total=None: None,
) -> Reconstructed:
    """`advance(steps, total)` is told of the progress."""
    groups = _opened(paths, choices or Choices(), report)
    runs = [run for group in groups for run in group]
    names = _names(runs)
    advance(0, sum(map(len, runs)) + SOLVING_FRAMES * len(runs))
    views: dict[str, list[View]] = {}
    frames: dict[tuple[str, int], Pixels] = {}
    with one_thread():
        for exposure, group in enumerate(groups):
            cines = [_watched(run, advance) for run in group]
            chosen = frames_to_offer(cines, group[0].times_s, [index for run in group for index in run.r_waves])
            for run, cine in zip(group, cines, strict=True):
                decoded = islice(run.frames(), max(chosen) + 1)
                frames |= {(names[run], index): frame.pixels for index, frame in enumerate(decoded) if index in chosen}
                cameras = {index: _camera(run, index) for index in chosen}
                views[names[run]] = [
                    View(cine.traced(features_of(frames[names[run], index], camera)), camera, index, exposure)
                    for index, camera in cameras.items()
                ]
        found = reconstruct(views, lambda: advance(SOLVING_FRAMES))
    if patient_id := next((run.patient_id for run in runs if run.patient_id), None):
        found = replace(found, tree=replace(found.tree, patient_hash=hash_id(patient_id)))
    return Reconstructed(found, {name: frames[name, each.view.frame] for name, each in found.agreements.items()})


def _opened(paths: Sequence[Path | str], choices: Choices, report: Report) -> list[tuple[Run, ...]]:
    """Each run's planes. What can be refused is refused before a frame is decoded."""
    opened = read_runs(
        paths,
        fps=choices.fps,
        biplane=choices.biplane,
        geometry=choices.read_geometries(),
        ignore_ids=choices.ignore_patient_ids,
        report=report,
    )
    groups = []
    for group in opened.groups:
        if isinstance(group, Replayed):
            raise Refusal(
                f"{group.recording.path}: it is a recording; a tree is reconstructed from the runs' own files"
            )
        for run in group:
            _camera(run, 0)
        groups.append(group)
    if not 2 <= (count := sum(map(len, groups))) <= MAX_RUNS:
        raise Refusal(f"{paths[0]}: a tree is reconstructed from 2 to {MAX_RUNS} runs, not {count}")
    return groups


def _names(runs: Sequence[Run]) -> dict[Run, str]:
    """A file may hold two planes, or be given twice."""
    files = Counter(run.path for run in runs)
    return {
        run: f"{run.path} (view {number})" if files[run.path] > 1 else str(run.path)
        for number, run in enumerate(runs, 1)
    }


def _camera(run: Run, index: int) -> Camera:
    with refusing(run.path, run.format):
        return run.camera(min(index, len(run.geometries) - 1))


def _watched(run: Run, advance: Callable[..., None]) -> Cine:
    cine = Cine()
    for index, frame in enumerate(run.frames()):
        cine.add(features_of(frame.pixels, _camera(run, index)))
        advance()
    return cine
