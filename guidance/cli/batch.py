"""guidance batch"""

import json
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from guidance.cli.options import tracking_options
from guidance.cli.progress import counted, note
from guidance.errors import Refusal
from guidance.formats.output import write_whole

if TYPE_CHECKING:
    from guidance.archive.receipts import Outcome
    from guidance.pipeline.choices import Choices

app = typer.Typer()


@app.command(epilog="Example: guidance batch archive/ --out results/")
@tracking_options(without=("patient", "roadmaps", "start_at"))
def batch(
    choices: "Choices",
    studies: Annotated[
        Path, typer.Argument(help="A folder of studies: subfolders with X-ray runs and at most one centreline file.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets STUDY.jsonl for each study, and summary.json.")],
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run on.")] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Local processes. By default, one for each core.")
    ] = None,
) -> None:
    """Track an archive of studies. Run it again to resume: what has not changed is kept."""
    from guidance.archive.batch import find_studies, track_studies

    if scheduler and workers:
        raise Refusal("--workers counts local processes; with --scheduler, start the workers on the cluster")
    start_s, folders, outcomes = time.perf_counter(), find_studies(studies, out), []
    for outcome in counted(track_studies(folders, out, choices, scheduler, workers), "Studies", len(folders)):
        outcomes.append(outcome)
        for remark in [outcome.cause] if outcome.cause else outcome.notes:
            note(f"{outcome.study}: {remark}")
    outcomes.sort(key=lambda outcome: outcome.study)
    summary = {"version": 1, "studies": [outcome.model_dump() for outcome in outcomes]}
    write_whole(out / "summary.json", json.dumps(summary, indent=1).encode())
    _print_table(outcomes, time.perf_counter() - start_s)
    if any(outcome.result == "failed" for outcome in outcomes):
        raise typer.Exit(1)


def _print_table(outcomes: "list[Outcome]", seconds: float) -> None:
    width = max(len("study"), *(len(outcome.study) for outcome in outcomes))
    print(f"{'study':{width}}  result     anatomy    frames   drawn  reliable  seconds")
    for one in outcomes:
        figures = f"{one.anatomy or '':9} {one.frames:7} {one.drawn:7} {one.reliable:9} {one.seconds:8.1f}"
        print(f"{one.study:{width}}  {one.result:9}  {one.cause or figures}")
    counts = Counter(outcome.result for outcome in outcomes)
    print(f"{counts['tracked']} tracked, {counts['unchanged']} unchanged, {counts['failed']} failed in {seconds:.0f} s")
