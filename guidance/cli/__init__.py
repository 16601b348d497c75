"""The command line: a file for each command, which imports what is heavy only when it runs."""

import sys
from importlib import import_module

import typer

from guidance.errors import Refusal, one_line

COMMANDS = (
    "demo",
    "serve",
    "replay",
    "watch",
    "track",
    "batch",
    "inspect",
    "vessels",
    "prepare",
    "reconstruct",
    "views",
    "model",
    "bone",
)


def build() -> typer.Typer:
    app = typer.Typer(
        help="CT anatomy on live X-ray, with a reliability that can be believed.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for command in COMMANDS:
        app.add_typer(import_module(f"{__name__}.{command}").app)
    return app


def main() -> None:
    try:
        build()()
    except (Refusal, OSError) as error:
        print(f"guidance: {one_line(error)}", file=sys.stderr)
        sys.exit(2)
