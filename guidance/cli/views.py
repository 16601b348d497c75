"""guidance views"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from guidance.cli.options import Axes, Units
from guidance.cli.progress import note
from guidance.errors import Refusal

if TYPE_CHECKING:
    from guidance.geometry.tree import Tree

app = typer.Typer()


@app.command(epilog="Example: guidance views coronaries.vtp --branch LAD --from-mm 20 --to-mm 45")
def views(
    patient: Annotated[Path, typer.Argument(metavar="CENTRELINES", help="The patient's centrelines.")],
    branch: Annotated[str, typer.Option(metavar="NAME", help="A branch's name, or its index in the anatomy.")],
    from_mm: Annotated[float, typer.Option(help="Where the stretch starts, along the branch.")] = 0.0,
    to_mm: Annotated[float, typer.Option(help="Where it ends.", show_default="the branch's end")] = float("inf"),
    reach_deg: Annotated[
        tuple[float, float], typer.Option(metavar="PRIMARY SECONDARY", help="How far the C-arm turns each way.")
    ] = (90.0, 44.0),
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole map as JSON.")] = False,
    units: Units = None,
    axes: Axes = None,
) -> None:
    """List the C-arm angles that show a stretch of artery with the least foreshortening and overlap."""
    from guidance.pipeline.choices import Choices
    from guidance.planning.viewpoints import view_map
    from guidance.wire.records import to_json

    tree = Choices.parse({"patient": patient, "units": units, "axes": axes}).load_patient(note).tree
    assert tree is not None
    rated = view_map(tree, _index(tree, branch, patient), from_mm, to_mm, reach_deg=reach_deg)
    if as_json:
        print(to_json(rated).decode())
        return
    print(f"{'view':<18}{'foreshortening':>16}{'overlap':>10}")
    for view in rated.best:
        print(f"{view.name:<18}{view.foreshortening:>16.0%}{view.overlap:>10.0%}")


def _index(tree: "Tree", wanted: str, path: Path) -> int:
    names = [branch.name for branch in tree.branches]
    found = [index for index, name in enumerate(names) if name.casefold() == wanted.casefold()]
    found = found or [index for index in range(len(names)) if str(index) == wanted]
    if len(found) != 1:
        listed = ", ".join(f"{index} {name}" for index, name in enumerate(names))
        raise Refusal(f"{path}: {len(found) or 'no'} branches are called {wanted}; give a name or an index of {listed}")
    return found[0]
