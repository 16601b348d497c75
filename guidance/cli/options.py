"""The options that `track`, `serve` and `batch` share. Each fills the field of `Choices` that has its name."""

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

Command = Callable[..., None]


def _flag(flag: str, metavar: str | None, description: str, panel: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=description, rich_help_panel=panel, show_default=False)


def _option(kind: Any, flag: str, metavar: str | None, description: str, panel: str) -> Any:
    return Annotated[kind | None, _flag(flag, metavar, description, panel)]


Units = Annotated[str | None, _flag("--units", "mm|cm|m", "The centrelines' unit, if not as the file says.", "Patient")]
Axes = Annotated[str | None, _flag("--axes", "lps|ras", "The centrelines' axes, if not as the file says.", "Patient")]

OPTIONS = {
    "patient": _option(
        Path,
        "--patient",
        "FILE",
        "The CT's centrelines. Without them, the roadmap comes from the injection.",
        "Patient",
    ),
    "units": Units,
    "axes": Axes,
    "ignore_patient_ids": _option(
        bool, "--ignore-patient-ids", None, "Go on although the files' patient IDs differ.", "Patient"
    ),
    "geometry": _option(
        list[Path],
        "--geometry",
        "FILE",
        "JSON that overrides the frames' geometry. Repeat it for each RUN or live view.",
        "X-ray",
    ),
    "fps": _option(float, "--fps", "N", "Frames a second, in place of the files' own timing.", "X-ray"),
    "biplane": _option(bool, "--biplane", None, "Take the files in pairs, as the two views of one run.", "X-ray"),
    "tree": _option(str, "--tree", "left|right|both", "Which tree is injected. By default it is found.", "Tracking"),
    "start_at": _option(str, "--start-at", "COLUMN,ROW", "Search near this pixel for the ostium.", "Tracking"),
    "motion_prior": _option(
        str,
        "--motion-prior",
        "PRIOR",
        "built-in (default), static, own:HEART_CYCLE, mean:MODEL, predicted:MODEL,HEART, statistical:MODEL or "
        "conditional:MODEL,HEART; see docs/models.md.",
        "Tracking",
    ),
    "ahead_ms": _option(float, "--ahead-ms", "MS", "Predict each overlay this far ahead of its frame.", "Tracking"),
    "moving_tree": _option(bool, "--moving-tree", None, "Add the moving 3D tree to each overlay.", "Tracking"),
}


def tracking_options(without: Sequence[str] = ()) -> Callable[[Command], Command]:
    """Give a command these options in place of its `choices` parameter, which then receives them as one `Choices`."""
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in OPTIONS.items()
        if name not in without
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_choices(**arguments: Any) -> None:
            from guidance.pipeline.choices import Choices

            given = {parameter.name: arguments.pop(parameter.name) for parameter in shared}
            choices = Choices.parse({name: value for name, value in given.items() if value is not None})
            command(**arguments, choices=choices)

        own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "choices"]
        with_choices.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
        with_choices.__annotations__ = {parameter.name: parameter.annotation for parameter in own + shared}
        return with_choices

    return decorate
