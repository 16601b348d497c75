"""guidance reconstruct"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from guidance.cli.options import run_options
from guidance.cli.prepare import Out, Preview, checked_preview, write_checked
from guidance.cli.progress import bar, note

if TYPE_CHECKING:
    from guidance.pipeline.choices import Choices

app = typer.Typer()


@app.command(epilog="Example: guidance reconstruct view-1.dcm view-2.dcm view-3.dcm --out patient.vtp")
@run_options()
def reconstruct(
    choices: "Choices",
    runs: Annotated[list[Path], typer.Argument(help="Injections of one or both trees, each from two or more angles.")],
    out: Out,
    preview: Preview = None,
) -> None:
    """Make a patient's coronary tree in 3D from the angiograms themselves, with no CT."""
    preview = checked_preview(out, preview, [*runs, *choices.paths])

    from guidance.coronary.reconstruction.preview import preview as draw
    from guidance.pipeline.compiling import FirstRun
    from guidance.pipeline.reconstructing import reconstruct_runs

    with FirstRun(note).listening(), bar("Reconstructing") as advance:
        made = reconstruct_runs(runs, choices, note, advance)
        write_checked(made.found.tree, out, draw(made.found, made.frames), preview)
    print(*made.summary(), f"wrote {out}; check it against {preview}", sep="\n")
