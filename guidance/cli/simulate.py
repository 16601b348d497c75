"""guidance simulate"""

from pathlib import Path
from typing import Annotated

import typer

from guidance.cli.progress import note
from guidance.errors import Refusal

app = typer.Typer()


@app.command(epilog="Example: guidance simulate --out case --kind occlusion")
def simulate(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    patient: Annotated[Path | None, typer.Option(metavar="FILE", help="Your centrelines, not a grown tree.")] = None,
    geometry: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="The view; two for biplane.")] = None,
    kind: Annotated[str, typer.Option(help="What happens: plain, occlusion, fade, pan, biplane...")] = "plain",
    side: Annotated[str | None, typer.Option(metavar="left|right", help="The injected tree.")] = None,
    seed: Annotated[int, typer.Option(help="Another seed gives another patient.")] = 0,
    seconds: Annotated[float | None, typer.Option(help="The length of the run.")] = None,
    fps: Annotated[float, typer.Option(help="Frames a second.")] = 15,
    size_px: Annotated[int, typer.Option(help="The side of a frame.")] = 512,
) -> None:
    """Write a simulated case: a CT's mask and centrelines, a DICOM run, and where the vessels really were."""
    import numpy as np

    from guidance.formats.geometry import read_geometry
    from guidance.formats.output import new_folder
    from guidance.library.cine import filmed, staged
    from guidance.library.tree import Tree
    from simulators.coronary.files import write_study
    from simulators.ct import label_mask
    from simulators.hearts.files import write_volume

    tree, views = Tree.read(patient) if patient else None, list(map(read_geometry, geometry or ())) or None
    for path, view in zip(geometry or (), views or (), strict=True):
        if unwritten := [
            key for key in ("rotation_deg", "flip_columns", "flip_rows", "centre_px") if getattr(view, key)
        ]:
            raise Refusal(f"{path}: the DICOM run would not hold its {unwritten[0]}; leave that out")
    case = staged(tree, views, kind=kind, seed=seed, seconds=seconds, fps=fps, size_px=size_px, side=side)
    with new_folder(out) as folder:
        write_study(case, folder)
        truth = filmed(case, ())  # for the points of coronaries.vtp
        np.savez(folder / "truth.npz", points_px=truth.points_px, points_mm=truth.points_mm, contrast=truth.contrast)
        if not tree:
            mask = label_mask(case.ct, (0.5, 0.5, 0.5))
            write_volume(folder / "mask.nii.gz", mask.values, mask.lps_from_voxel)
    note(f"{out}: {', '.join(sorted(path.name for path in out.iterdir()))}")
