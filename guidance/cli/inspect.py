"""guidance inspect"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from guidance.cli.options import Axes, Units
from guidance.errors import printable

app = typer.Typer()


@app.command(epilog="Example: guidance inspect run.dcm --json")
def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A run, centrelines, a mask, a CT, or a folder of one.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    units: Units = None,
    axes: Axes = None,
) -> None:
    """Say what a file is, what will be used from it, and what is missing."""
    from guidance.formats.inspection import describe

    facts = describe(file, units=units, axes=axes)
    print(json.dumps(facts) if as_json else "\n".join(_lines(facts)))


def _lines(facts: dict[str, Any]) -> list[str]:
    lines = []
    for key, value in facts.items():
        if key == "geometry":
            lines += [f"{name:<20} {'missing' if item is None else _text(item)}" for name, item in value.items()]
        elif key == "runs":
            lines += [line for run in value for line in ("", *_lines(run))]
        elif key not in ("notes", "missing") and _text(value):
            lines.append(f"{key:<20} {_text(value)}")
    return lines + [f"note: {note}" for note in facts["notes"]]


def _text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(filter(None, map(_text, value)))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else printable(str(value))
