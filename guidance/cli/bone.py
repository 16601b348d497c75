"""guidance bone track"""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from guidance.cli.options import bone_options, described
from guidance.errors import Refusal

app = typer.Typer(name="bone", help="Shape and motion of bones from calibrated X-ray views.", no_args_is_help=True)


class _PairedViews(TyperCommand):
    """Typer has no repeated option with two values, so `--view A B` is read as `--view A --view B`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = [part for word in args for part in (word.split("=", 1) if word.startswith("--view=") else [word])]
        for at in reversed([at for at, word in enumerate(words) if word == "--view"]):
            if len(pair := words[at + 1 : at + 3]) < 2 or any(word.startswith("--") for word in pair):
                raise Refusal("each --view takes two paths: a camera file, and then its frames")
            words.insert(at + 2, "--view")
        return super().parse_args(ctx, words)


@app.command(
    cls=_PairedViews,
    epilog="Example: guidance bone track --view a.json a/ --view b.json b/ --model femur.npz --out result",
)
@bone_options(without=("camera",))
def track(
    bones: dict[str, Any],
    view: Annotated[list[str], described("CAMERA FRAMES", "A camera file and its frames. One for each view.", "X-ray")],
    out: Annotated[Path, described("DIR", "The folder for surface.ply, poses.csv and the measures.", "Results")],
    fps: Annotated[float | None, described("N", "Frames a second, in place of the files' own timing.", "X-ray")] = None,
    video: Annotated[Path | None, described("FILE.mp4", "The frames with the outlines on them.", "Results")] = None,
    report: Annotated[Path | None, described("FILE.html", "One page, with plots of the kinematics.", "Results")] = None,
) -> None:
    """Recover each bone's surface, and its pose in every frame. With two views, no start is needed."""
    from contextlib import ExitStack

    import numpy as np

    from guidance.cli.progress import bar, counted, note
    from guidance.estimation.loss import BELIEVED
    from guidance.exports.results import open_results
    from guidance.pipeline.bones.choices import BoneChoices
    from guidance.pipeline.bones.outputs import Outputs
    from guidance.pipeline.bones.trial import Trial
    from guidance.pipeline.compiling import FirstRun

    choices = BoneChoices.parse(bones | {"camera": view[::2]})
    runs = [Path(frames) for frames in view[1::2]]
    trial = Trial(choices, runs, fps, note)
    outputs = Outputs(trial, out)
    with (
        ExitStack() as files,
        open_results(video=video, report=report, title=out.name, runs=runs, inputs=choices.paths) as results,
    ):
        with FirstRun(note, "bones").listening(), bar("Tracking", 2 * len(trial)) as advance:
            tracked = trial.track(advance)
        series = outputs.stage(tracked, files)
        steps = counted(trial.steps(tracked), "Drawing", len(trial) + 1) if video or report else ()
        for frame, step in enumerate(steps, -1):  # the anatomy comes first
            now = {name: None if np.isnan(values[frame]) else float(values[frame]) for name, values in series.items()}
            results.add(step, now)
    for found in tracked.tracks:
        reliable = int((found.reliabilities >= BELIEVED).sum())
        print(f"{found.bone.name}: found in {len(found.placed)} of {len(trial)} frames, and reliable in {reliable}")
