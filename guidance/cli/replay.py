"""guidance replay"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from guidance.cli.options import run_options
from guidance.cli.progress import bar, note
from guidance.cli.watch import ClientKey, ServerKey

if TYPE_CHECKING:
    from guidance.pipeline.choices import Choices

app = typer.Typer()

FAULT_HELP = "drops, duplicates, reordering, clock-jump, half-message, stall, burst or resize. Repeatable."


@app.command(epilog="Example: guidance replay run.dcm --to zmq://127.0.0.1:5555")
@run_options()
def replay(
    choices: "Choices",
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Cines, videos, folders or recordings.")],
    to: Annotated[
        str, typer.Option(metavar="URL", help="zmq:// or igtl:// to dial a room; igtl-listen:// to wait for one.")
    ],
    speed: Annotated[float, typer.Option(min=0, metavar="X", help="Times real time; 0 is unpaced.")] = 1.0,
    loop: Annotated[bool, typer.Option("--loop", help="Start again at the end, until stopped.")] = False,
    fault: Annotated[list[str] | None, typer.Option(metavar="NAME", help=f"Misbehave: {FAULT_HELP}")] = None,
    server_key: ServerKey = None,
    client_key: ClientKey = None,
) -> None:
    """Be a C-arm: play files to a room at their own timing."""
    import itertools
    import signal
    import threading

    from guidance.client import Credentials
    from guidance.formats.runs import read_runs
    from guidance.server.signals import STOP_SIGNALS
    from guidance.wire.urls import SOURCE_SCHEMES, Url
    from simulators.carm import play
    from simulators.faults import with_faults

    url = Url.parse(to, SOURCE_SCHEMES)
    played = read_runs(
        runs,
        fps=choices.fps,
        biplane=choices.biplane,
        geometry=choices.read_geometries(),
        ignore_ids=choices.ignore_patient_ids,
        report=note,
    )
    script = with_faults(itertools.chain.from_iterable(itertools.repeat(played)) if loop else played, fault or [])

    stop = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stop.set())
    with bar(f"Playing to {url}", None if loop else played.frames) as advance:
        sent = play(script, url, speed, stop, Credentials(server_key, client_key), advance)
    note(f"sent {sent} frames to {url}")
