"""guidance prepare"""

from pathlib import Path
from typing import Annotated

import typer

from guidance.cli.options import Axes, Units
from guidance.cli.progress import bar, note
from guidance.errors import Refusal
from guidance.formats.output import refuse_to_overwrite

app = typer.Typer()

EXAMPLES = """Examples:

guidance prepare mask.nii.gz --out patient.vtp

guidance prepare ct-folder --points lad.mrk.json --points rca.mrk.json --out patient.vtp"""


@app.command(epilog=EXAMPLES)
def prepare(
    source: Annotated[Path, typer.Argument(metavar="MASK_OR_CT_OR_CENTRELINES", help="A file, or a folder.")],
    out: Annotated[Path, typer.Option(metavar="F.vtp", help="The tree, for --patient.")],
    label: Annotated[
        list[int] | None, typer.Option(metavar="N", help="The mask's label for the arteries, if not 1. Repeatable.")
    ] = None,
    points: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Points clicked along the CT's vessels, each from its ostium. Repeatable."),
    ] = None,
    preview: Annotated[
        Path | None, typer.Option(metavar="F.png", help="The picture to check. By default it is beside --out.")
    ] = None,
    units: Units = None,
    axes: Axes = None,
) -> None:
    """Make a patient's coronary tree from a mask, a contrast CT, or another tool's centrelines."""
    preview = preview or out.with_name(f"{out.stem}-preview.png")
    for path, suffix in ((out, ".vtp"), (preview, ".png")):
        if path.suffix.lower() != suffix:
            raise Refusal(f"{path}: its name must end in {suffix}")
    refuse_to_overwrite([out, preview], [source, *(points or ())])

    import cv2

    from guidance.coronary.preparation.preview import preview as draw
    from guidance.formats.centrelines import write_centrelines
    from guidance.formats.output import atomic_path
    from guidance.pipeline import preparing

    with bar("Preparing"):
        found = preparing.prepare(source, labels=label or (), points=points or (), units=units, axes=axes, report=note)
        with atomic_path(preview) as partial:
            partial.write_bytes(cv2.imencode(".png", draw(found.tree, found.source))[1].tobytes())
            write_centrelines(found.tree, out)
    print(*found.summary(), f"wrote {out}; check it against {preview}", sep="\n")
