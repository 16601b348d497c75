"""guidance watch"""

from pathlib import Path
from typing import Annotated, Any

import typer

from guidance.cli.progress import note
from guidance.errors import printable

app = typer.Typer()

ServerKey = Annotated[Path | None, typer.Option(metavar="FILE", help="ZeroMQ: the server's public CURVE key.")]
ClientKey = Annotated[Path | None, typer.Option(metavar="FILE", help="ZeroMQ: this client's secret CURVE key.")]


@app.command(epilog="Example: guidance watch zmq://127.0.0.1:5556")
def watch(
    url: Annotated[str, typer.Argument(help="Where a room publishes: zmq://, igtl://, mqtt:// or mqtts://.")],
    json: Annotated[bool, typer.Option("--json", help="Print whole records, one a line.")] = False,
    count: Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after this many overlays.")] = None,
    server_key: ServerKey = None,
    client_key: ClientKey = None,
    user: Annotated[str | None, typer.Option(help="MQTT: the user. The password is $GUIDANCE_MQTT_PASSWORD.")] = None,
    ca: Annotated[Path | None, typer.Option(metavar="FILE", help="MQTT: the broker's authority.")] = None,
) -> None:
    """Print what a room publishes."""
    import asyncio
    import contextlib
    import os

    from guidance.client import SILENT_S, Credentials, records
    from guidance.server.signals import until_signalled
    from guidance.wire.records import to_json

    stream = records(url, Credentials(server_key, client_key, user, os.environ.get("GUIDANCE_MQTT_PASSWORD"), ca))

    async def print_all() -> None:
        overlays = 0
        last_lines: dict[str, str] = {}
        waiting = asyncio.get_running_loop().call_later(SILENT_S, note, f"nothing from {url} yet; waiting")
        async with contextlib.aclosing(stream):
            async for record in stream:
                waiting.cancel()
                line = to_json(record).decode() if json else describe(record)
                if json or line != last_lines.get(record["type"]):
                    print(line, flush=True)
                last_lines[record["type"]] = line
                overlays += record["type"] == "overlay"
                if overlays == count:
                    return

    async def run() -> None:
        tasks = asyncio.create_task(print_all()), until_signalled()
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    asyncio.run(run())


def describe(record: dict[str, Any]) -> str:
    match record["type"]:
        case "anatomy":
            words = [f"{record['id']} from {record['source']}", f"{len(record['branches'])} branches"]
        case "overlay":
            words = [f"run {record['run']}", f"frame {record['frame']:4d}", f"{record['state']:9}"]
            words += [f"reliability {record['reliability']:.2f}", "" if record["live"] else "NOT LIVE"]
            words.append(record.get("reason") or "")
        case _:
            words = ["offline" if not record["online"] else "receiving" if record["receiving"] else "no frames"]
            words += ["recording" if record.get("recording") else "", record.get("problem") or ""]
    return printable("  ".join([f"{record['type']:7}", *filter(None, words)]))
