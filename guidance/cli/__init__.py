"""The command line: a file for each command, which imports what is heavy only when it runs."""

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import Annotated, Any

import typer

from guidance import __version__
from guidance.errors import Refusal, one_line

COMMANDS = (
    "demo",
    "simulate",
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
    "measure",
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
    app.callback()(_common_options)
    for command in COMMANDS:
        app.add_typer(import_module(f"{__name__}.{command}").app)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"guidance {__version__}")
        raise typer.Exit


def _common_options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def _with_plain_help(command: Any) -> Any:
    """Some releases of Typer list a flag as if it took a value."""
    for parameter in command.get_params(typer.Context(command)):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for each in getattr(command, "commands", {}).values():
        _with_plain_help(each)
    return command


def main() -> None:
    atexit.register(gc.freeze)  # or Python spends a third of a second taking the libraries apart
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows has only the letters of one code page
    try:
        _with_plain_help(typer.main.get_command(build()))()
    except (Refusal, OSError) as error:
        print(f"guidance: {one_line(error)}", file=sys.stderr)
        sys.exit(2)
