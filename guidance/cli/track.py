"""guidance track"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from guidance.cli.options import described, tracking_options
from guidance.cli.progress import bar, note
from guidance.errors import Refusal

if TYPE_CHECKING:
    from guidance.pipeline.choices import Choices

app = typer.Typer()


def _result(metavar: str, description: str) -> Any:
    return described(metavar, description, "Results")


@app.command(epilog="Example: guidance track run.dcm --patient coronaries.vtp --out results.jsonl --report report.html")
@tracking_options()
def track(
    choices: "Choices",
    runs: Annotated[
        list[Path],
        typer.Argument(help="One patient's X-ray runs in the order taken, or a recording."),
    ],
    out: Annotated[Path | None, _result("F.jsonl", "The records that a live server would publish, one a line.")] = None,
    video: Annotated[Path | None, _result("F.mp4", "The frames with their overlays.")] = None,
    report: Annotated[Path | None, _result("F.html", "One self-contained page, with a player and plots.")] = None,
    table: Annotated[Path | None, _result("F.csv", "A row for each frame.")] = None,
    points: Annotated[Path | None, _result("F.csv", "A row for each point drawn.")] = None,
    capture: Annotated[Path | None, _result("F.dcm", "A DICOM secondary capture in the runs' study.")] = None,
    save_roadmaps: Annotated[
        Path | None, _result("F.roadmaps", "With no CT, each view's roadmap, for --roadmaps.")
    ] = None,
) -> None:
    """Track recorded runs, frame by frame as if they were live."""
    from guidance.exports.results import open_results
    from guidance.exports.summary import Summary
    from guidance.pipeline.compiling import FirstRun
    from guidance.pipeline.offline import Study

    wanted = (out, video, report, table, points, capture)
    if save_roadmaps and choices.patient:
        raise Refusal(f"{save_roadmaps}: with --patient no roadmap is learnt, so there is none to save")
    # Taken for a flag, the option would be followed by the name of a run.
    if save_roadmaps and (save_roadmaps.suffix.lower() != ".roadmaps" or save_roadmaps in wanted):
        raise Refusal(f"{save_roadmaps}: --save-roadmaps takes a name of its own, which ends in .roadmaps")
    if not (any(wanted) or save_roadmaps):
        raise Refusal("name a file for the results, such as --out results.jsonl")
    study, summary = Study(runs, choices, note), Summary()
    title = runs[0].resolve().name + (f" and {len(runs) - 1} more" if len(runs) > 1 else "")
    with (
        FirstRun(note, "coronaries").listening(),
        open_results(*wanted, title=title, runs=study.paths, inputs=[*runs, *choices.paths]) as results,
        bar("Tracking", study.frames) as advance,
    ):
        for step in study:
            results.add(step)
            if step.record["type"] == "overlay":
                summary.add(step.record, step.solve_ms)
                advance()
        if not summary.frames:
            raise Refusal(f"{runs[0]}: it holds no frame that can be tracked")
    if save_roadmaps:
        study.save_roadmaps(save_roadmaps)
    note("; ".join(f"{name.lower()}: {value}" for name, value in summary.facts()))
