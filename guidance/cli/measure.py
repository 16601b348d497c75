"""guidance measure"""

from pathlib import Path
from typing import Annotated

import typer

from guidance.cli.options import Axes, Centrelines, Units
from guidance.cli.progress import note
from guidance.errors import Refusal, about
from guidance.formats.output import check_suffix, png, refuse_to_overwrite, write_whole

app = typer.Typer()

ASSUMED = "The scale is assumed: it rests on the C-arm's geometry, and on the heart being at the isocentre."


@app.command(epilog="Example: guidance measure patient.vtp --branch LAD --plot lad.png")
def measure(
    patient: Centrelines,
    branch: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this branch. Repeatable.", show_default="all")
    ] = None,
    least_percent: Annotated[float, typer.Option(help="The mildest stenosis to list.")] = 25.0,
    plot: Annotated[Path | None, typer.Option(metavar="F.png", help="Draw the diameter curves.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the lesions and the curves as JSON.")] = False,
    units: Units = None,
    axes: Axes = None,
) -> None:
    """List the stenoses and occlusions of a tree that has radii, with their diameters and lengths."""
    if not 10 <= least_percent <= 100:
        raise Refusal("--least-percent must be from 10 to 100")
    check_suffix(plot, ".png")
    refuse_to_overwrite([plot], [patient])

    from guidance.formats.centrelines import read_centrelines
    from guidance.planning import measuring
    from guidance.wire.records import to_json

    tree = read_centrelines(patient, units=units, axes=axes, divided=True, report=note)
    with about(patient):
        names = {tree.branches[tree.find(name)].name for name in branch or ()} or {b.name for b in tree.branches}
    curves, findings = measuring.measure(tree, least_percent, names)
    if not curves:
        raise Refusal(f"{patient}: it gives no radii, so there is nothing to measure; prepare it from a mask or a CT")
    if unmeasured := sorted(names - {curve.name for curve in curves}):
        note(f"{patient}: it gives no radii for {', '.join(unmeasured)}")
    caption = ASSUMED * tree.from_angiograms
    if plot:
        from guidance.planning.plot import plot as draw

        lesioned = {found.branch for found in findings}
        shown = [c for c in curves if branch or c.name in lesioned | {"LM", "LAD", "LCX", "RCA"}] or curves
        write_whole(plot, png(draw(shown, findings, caption)))
    if caption:
        note(f"{patient}: {caption}")
    if as_json:
        print(to_json({"lesions": findings, "scale_assumed": tree.from_angiograms, "branches": curves}).decode())
    else:
        print(*map(str, findings) if findings else [f"no narrowing of {least_percent:g}% or more"], sep="\n")
