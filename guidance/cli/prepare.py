"""guidance prepare"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from guidance.cli.options import Axes, Units
from guidance.cli.progress import bar, note
from guidance.formats.output import atomic_path, check_suffix, png, refuse_to_overwrite

if TYPE_CHECKING:
    from guidance.arrays import Pixels
    from guidance.geometry.tree import Tree

app = typer.Typer()

EXAMPLES = """Examples:

guidance prepare mask.nii.gz --out patient.vtp

guidance prepare ct-folder --points lad.mrk.json --points rca.mrk.json --out patient.vtp

guidance prepare patient.vtp --rename D2=LAD --join "branch 1=RCA:end" --out corrected.vtp"""

Out = Annotated[Path, typer.Option(metavar="F.vtp", help="The tree, for --patient.")]
Preview = Annotated[
    Path | None, typer.Option(metavar="F.png", help="The picture to check. By default it is beside --out.")
]


def _correction(metavar: str, text: str) -> Any:
    panel = "Corrections, each repeatable. A PLACE is NAME, NAME:MM, NAME:end or X,Y,Z"
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel)


def checked_preview(out: Path, preview: Path | None, inputs: list[Path]) -> Path:
    """Where the picture goes. Refuses names that are wrong, before any work is done."""
    preview = preview or out.with_name(f"{out.stem}-preview.png")
    check_suffix(out, ".vtp")
    check_suffix(preview, ".png")
    refuse_to_overwrite([out, preview], inputs)
    return preview


def write_checked(tree: "Tree", out: Path, picture: "Pixels", preview: Path) -> None:
    """The tree and the picture to check it by: both, or neither."""
    from guidance.formats.centrelines import write_centrelines

    with atomic_path(preview) as partial:
        partial.write_bytes(png(picture))
        write_centrelines(tree, out)


@app.command(epilog=EXAMPLES)
def prepare(
    source: Annotated[Path, typer.Argument(metavar="MASK_OR_CT_OR_CENTRELINES", help="A file, or a folder.")],
    out: Out,
    label: Annotated[
        list[int] | None, typer.Option(metavar="N", help="The mask's label for the arteries, if not 1. Repeatable.")
    ] = None,
    points: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Points clicked along the CT's vessels, each from its ostium. Repeatable."),
    ] = None,
    ct: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The CT that the mask or centrelines came from, for calcium.")
    ] = None,
    cut: Annotated[list[str] | None, _correction("PLACE", "Remove what lies beyond it.")] = None,
    join: Annotated[list[str] | None, _correction("PLACE=PARENT", "Feed the vessel there from the parent.")] = None,
    ostium: Annotated[list[str] | None, _correction("PLACE", "Root its tree there.")] = None,
    rename: Annotated[list[str] | None, _correction("OLD=NEW", "Rename a branch.")] = None,
    preview: Preview = None,
    units: Units = None,
    axes: Axes = None,
) -> None:
    """Make a patient's coronary tree from a mask, a contrast CT, or another tool's centrelines."""
    preview = checked_preview(out, preview, [source, *(points or ()), *filter(None, [ct])])

    from guidance.pipeline import preparing
    from guidance.planning.editing import Edits
    from guidance.planning.preparation.preview import preview as draw

    with bar("Preparing"):
        edits = Edits(cut or (), join or (), ostium or (), rename or ())
        found = preparing.prepare(
            source, labels=label or (), points=points or (), ct=ct, edits=edits, units=units, axes=axes, report=note
        )
        write_checked(found.tree, out, draw(found.tree, found.source), preview)
    print(*found.summary(), f"wrote {out}; check it against {preview}", sep="\n")
