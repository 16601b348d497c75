"""Options that several commands share. Each fills the field of `Choices` or `BoneChoices` that has its name."""

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

Command = Callable[..., None]


def described(metavar: str | None, description: str, panel: str, *flags: str) -> Any:
    """An option, listed under a heading of the help. Its flag is its parameter's name, unless one is given."""
    return typer.Option(*flags, metavar=metavar, help=description, rich_help_panel=panel, show_default=False)


Table = dict[str, tuple[Any, str | None, str, str]]  # by name: its type, metavar, description and panel

TRACKING: Table = {
    "patient": (Path, "FILE", "The CT's centrelines. Without them, the roadmap comes from the injection.", "Patient"),
    "roadmaps": (Path, "FILE", "Roadmaps that were saved from this patient's earlier runs.", "Patient"),
    "units": (str, "mm|cm|m", "The centrelines' unit, if not as the file says.", "Patient"),
    "axes": (str, "lps|ras", "The centrelines' axes, if not as the file says.", "Patient"),
    "ignore_patient_ids": (bool, None, "Go on although the files' patient IDs differ.", "Patient"),
    "geometry": (list[Path], "FILE", "JSON that overrides the frames' geometry. Repeat it for each RUN.", "X-ray"),
    "fps": (float, "N", "Frames a second, in place of the files' own timing.", "X-ray"),
    "biplane": (bool, None, "Take the files in pairs, as the two views of one run.", "X-ray"),
    "tree": (str, "left|right|graft|both", "Which tree is injected. By default it is found.", "Tracking"),
    "start_at": (str, "COLUMN,ROW", "Search near this pixel for the ostium.", "Tracking"),
    "motion_prior": (
        str,
        "PRIOR",
        "built-in (default), static, own:HEART_CYCLE, mean:MODEL, predicted:MODEL,HEART, statistical:MODEL or "
        "conditional:MODEL,HEART; see docs/models.md.",
        "Tracking",
    ),
    "ahead_ms": (float, "MS", "Predict each overlay this far ahead of its frame.", "Tracking"),
    "smooth": (bool, None, "Use later frames too: every filled frame gets an overlay, with one anatomy.", "Tracking"),
    "moving_tree": (bool, None, "Add the 3D tree to each overlay, in LPS millimetres about the isocentre.", "Tracking"),
}

BONES: Table = {
    "mesh": (list[str], "[NAME=]FILE", "A known shape: a CT bone or an implant. Repeatable.", "Bones"),
    "model": (list[str], "[NAME=]FILE", "A shape model, from model build. Repeatable.", "Bones"),
    "start": (list[str], "[NAME=]FILE", "A rough 4x4 for the first frame, or key frames: .jts, .tra, .csv.", "Bones"),
    "mesh_axes": (str, "LPS|RAS", "The meshes' axes, where they do not say.", "Bones"),
    "camera": (list[Path], "FILE", "A calibrated camera. One for each view.", "X-ray"),
    "undistort": (list[Path], "FILE", "XMALab's undistortion table. One for each view.", "X-ray"),
    "world_units": (str, "mm|cm|m", "The unit of the cameras and starts; mm by default.", "X-ray"),
    "bright_bone": (bool, None, "Bone is white, not dark.", "X-ray"),
}


def _option(table: Table, name: str) -> Any:
    return described(*table[name][1:], "--" + name.replace("_", "-"))


Units = Annotated[str | None, _option(TRACKING, "units")]
Axes = Annotated[str | None, _option(TRACKING, "axes")]
Centrelines = Annotated[Path, typer.Argument(metavar="CENTRELINES", help="The patient's centrelines.")]


def tracking_options(without: Sequence[str] = ()) -> Callable[[Command], Command]:
    """Give a command these options in place of its `choices` parameter, which then receives them as one `Choices`."""

    def parse(given: dict[str, Any]) -> Any:
        from guidance.pipeline.choices import Choices

        return Choices.parse(given)

    return _gathered("choices", TRACKING, without, parse)


def run_options() -> Callable[[Command], Command]:
    """Of the tracking options, only those that say how runs are read."""
    return tracking_options(without=list(TRACKING.keys() - {"geometry", "fps", "biplane", "ignore_patient_ids"}))


def bone_options(without: Sequence[str] = ()) -> Callable[[Command], Command]:
    """Give a command these options in place of its `bones` parameter, which then receives a map of those given."""
    return _gathered("bones", BONES, without, dict)


def _gathered(
    into: str, table: Table, without: Sequence[str], make: Callable[[dict[str, Any]], Any]
) -> Callable[[Command], Command]:
    shared = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, _option(table, name)]
        )
        for name, (kind, *_) in table.items()
        if name not in without
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathering(**arguments: Any) -> None:
            values = {parameter.name: arguments.pop(parameter.name) for parameter in shared}
            command(**arguments, **{into: make({name: value for name, value in values.items() if value is not None})})

        own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != into]
        gathering.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
        gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in own + shared}
        return gathering

    return decorate
