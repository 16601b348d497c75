"""`guidance model build`."""

from pathlib import Path
from typing import Annotated

import typer


def build(
    meshes: Annotated[list[Path], typer.Argument(metavar="MESH...", help="STL, PLY, OBJ or VTK files, or folders.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The model to write.")],
    axes: Annotated[
        str | None, typer.Option(metavar="LPS|RAS", help="The meshes' axes, where they do not say.")
    ] = None,
) -> None:
    """Build a bone's shape model from meshes of either side, cut at any length and not in correspondence.

    Example: guidance model build femurs/*.ply --out femur.npz
    """
    from guidance.cli.progress import bar, note
    from guidance.pipeline.bones.building import build_model

    with bar("Building") as advance:
        build_model(meshes, out, axes, note, advance)
