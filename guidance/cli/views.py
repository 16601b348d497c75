"""guidance views"""

from typing import Annotated

import typer

from guidance.cli.options import Axes, Centrelines, Units
from guidance.cli.progress import note
from guidance.errors import Refusal, about

app = typer.Typer()


@app.command(epilog="Example: guidance views coronaries.vtp --branch LAD --from-mm 20 --to-mm 45")
def views(
    patient: Centrelines,
    branch: Annotated[
        str | None, typer.Option(metavar="NAME", help="A branch's name, or its index in the anatomy.")
    ] = None,
    bifurcation: Annotated[
        str | None, typer.Option(metavar="NAME", help="In place of --branch: LM, or the side branch of any fork.")
    ] = None,
    from_mm: Annotated[float, typer.Option(help="Where the stretch starts, along the branch.")] = 0.0,
    to_mm: Annotated[float, typer.Option(help="Where it ends.", show_default="the branch's end")] = float("inf"),
    reach_deg: Annotated[
        tuple[float, float], typer.Option(metavar="PRIMARY SECONDARY", help="How far the C-arm turns each way.")
    ] = (90.0, 44.0),
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole map as JSON.")] = False,
    units: Units = None,
    axes: Axes = None,
) -> None:
    """List the C-arm angles that show a stretch of artery, or a fork, with the least foreshortening and overlap."""
    if bool(branch) == bool(bifurcation) or (bifurcation and (from_mm, to_mm) != (0, float("inf"))):
        raise Refusal("give either --branch, with --from-mm and --to-mm if you wish, or --bifurcation")

    from guidance.formats.centrelines import read_centrelines
    from guidance.planning.viewpoints import bifurcation_map, view_map
    from guidance.wire.records import to_json

    tree = read_centrelines(patient, units=units, axes=axes, divided=bool(bifurcation), report=note)
    with about(patient):
        index = tree.find(branch or bifurcation or "")
        if bifurcation:
            rated = bifurcation_map(tree, index, reach_deg=reach_deg)
        else:
            rated = view_map(tree, index, from_mm, to_mm, reach_deg=reach_deg)
    if as_json:
        print(to_json(rated).decode())
        return
    print(f"{'view':<18}{'foreshortening':>16}{'overlap':>10}")
    for view in rated.best:
        print(f"{view.name:<18}{view.foreshortening:>16.0%}{view.overlap:>10.0%}")
