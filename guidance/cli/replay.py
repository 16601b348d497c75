"""guidance replay"""

from pathlib import Path
from typing import Annotated

import typer

from guidance.cli.watch import ClientKey, ServerKey

app = typer.Typer()

FAULT_HELP = "drops, duplicates, reordering, clock-jump, half-message, stall, burst or resize. Repeatable."


@app.command()
def replay(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Cines, videos, folders or recordings.")],
    to: Annotated[
        str, typer.Option(metavar="URL", help="zmq:// or igtl:// to dial a room; igtl-listen:// to wait for one.")
    ],
    speed: Annotated[float, typer.Option(min=0, metavar="X", help="Times real time; 0 is unpaced.")] = 1.0,
    loop: Annotated[bool, typer.Option("--loop", help="Start again at the end, until stopped.")] = False,
    geometry: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="JSON that overrides the files' geometry.")
    ] = None,
    fps: Annotated[float | None, typer.Option(metavar="N", help="In place of the files' own timing.")] = None,
    biplane: Annotated[bool, typer.Option("--biplane", help="Take the files in pairs, as two views.")] = False,
    ignore_patient_ids: Annotated[
        bool, typer.Option("--ignore-patient-ids", help="Go on although the files' patient IDs differ.")
    ] = False,
    fault: Annotated[list[str] | None, typer.Option(metavar="NAME", help=f"Misbehave: {FAULT_HELP}")] = None,
    server_key: ServerKey = None,
    client_key: ClientKey = None,
) -> None:
    """Be a C-arm: play files to a room at their own timing.

    Example: guidance replay run.dcm --to zmq://127.0.0.1:5555
    """
    import itertools
    import signal
    import threading

    from guidance.cli.progress import bar, note
    from guidance.client import Credentials
    from guidance.formats.geometry import read_geometry
    from guidance.formats.runs import read_runs
    from guidance.server.signals import STOP_SIGNALS
    from guidance.wire.urls import SOURCE_SCHEMES, Url
    from simulators.carm import play
    from simulators.faults import with_faults

    url = Url.parse(to, SOURCE_SCHEMES)
    geometries = [read_geometry(path) for path in geometry or []]
    played = read_runs(runs, fps=fps, biplane=biplane, geometry=geometries, ignore_ids=ignore_patient_ids, report=note)
    script = with_faults(itertools.chain.from_iterable(itertools.repeat(played)) if loop else played, fault or [])

    stop = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stop.set())
    with bar(f"Playing to {url}", None if loop else played.frames) as advance:
        sent = play(script, url, speed, stop, Credentials(server_key, client_key), advance)
    note(f"sent {sent} frames to {url}")
