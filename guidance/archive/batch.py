"""Tracks every study of an archive, whatever happens to any one of them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, as_completed
from pathlib import Path

from guidance.archive.receipts import Outcome
from guidance.archive.study import results_path, track_study
from guidance.archive.workers import executor
from guidance.errors import Refusal, one_line, printable
from guidance.formats.motion import read_trained
from guidance.formats.reading import natural_key
from guidance.pipeline.choices import Choices, anchored
from guidance.pipeline.threads import usable_cores


def find_studies(archive: Path, out: Path) -> list[Path]:
    """Its subfolders, as absolute paths, so that workers elsewhere find them."""
    results = out.resolve()
    folders = [path for path in archive.resolve().iterdir() if path.is_dir() and not path.name.startswith(".")]
    if any(folder.resolve() in results.parents for folder in folders):
        raise Refusal(f"{out}: it lies inside one of the studies; keep the results apart")
    studies = sorted((folder for folder in folders if folder.resolve() != results), key=natural_key)
    if not studies:
        raise Refusal(
            f"{archive}: it has no subfolders, and each study must be one; for one study use `guidance track`"
        )
    return studies


def track_studies(
    studies: Sequence[Path], out: Path, choices: Choices, scheduler: str | None = None, workers: int | None = None
) -> Iterator[Outcome]:
    """An outcome for each study, as it finishes."""
    _check_for_all(choices)
    choices = anchored(choices, Path.cwd())
    out = out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    yield from _share_out(list(studies), out, choices, scheduler, workers or usable_cores())


def _check_for_all(choices: Choices) -> None:
    """So that a bad option is refused once, and does not fail every study."""
    choices.read_geometries()
    if prior := choices.motion_prior:
        if prior.is_for_one_patient:
            raise Refusal(f"{prior.paths[-1]}: it is one patient's heart; use static, mean:MODEL or statistical:MODEL")
        if prior.paths:
            read_trained(prior.paths[0])


def _share_out(left: list[Path], out: Path, choices: Choices, scheduler: str | None, workers: int) -> Iterator[Outcome]:
    while left:
        unfinished = set()
        with executor(scheduler, min(workers, len(left))) as pool:
            jobs = {pool.submit(track_study, folder, out, choices): folder for folder in left}
            for job in as_completed(jobs):
                try:
                    yield job.result()
                except BrokenExecutor:
                    unfinished.add(jobs[job])
                except Exception as error:
                    yield _failed(jobs[job], out, _cause(error))
        # Dask replaces a dead worker itself, but one that dies here takes the whole pool with it. The studies that
        # were running are the first of the unfinished; each is tried alone, so that only the culprit fails.
        alone, left = len(left) == 1, [folder for folder in left if folder in unfinished]
        if alone and left:
            yield _failed(left.pop(), out, "its worker died, perhaps for want of memory")
        for folder in left[:workers]:
            yield from _share_out([folder], out, choices, scheduler, 1)
        left = left[workers:]


def _cause(error: Exception) -> str:
    if isinstance(error, CancelledError):
        return "the scheduler was lost"
    return one_line(error) if isinstance(error, Refusal | OSError) else f"{type(error).__name__}: {one_line(error)}"


def _failed(folder: Path, out: Path, cause: str) -> Outcome:
    results = results_path(folder, out)
    if results.is_file():  # from other inputs: it must neither pass for this run's nor be lost
        results.replace(results.with_suffix(".jsonl.stale"))
    return Outcome(study=printable(folder.name), result="failed", cause=cause)
