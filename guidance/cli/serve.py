"""guidance serve"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from guidance.cli.options import bone_options, described, tracking_options
from guidance.errors import Refusal

if TYPE_CHECKING:
    from guidance.pipeline.choices import Choices
    from guidance.server.config import RoomConfig

app = typer.Typer()


def _option(metavar: str, description: str) -> Any:
    return described(metavar, description, "Service")


@app.command()
@tracking_options(without=("fps", "smooth", "biplane", "ignore_patient_ids", "geometry"))
@bone_options()
def serve(
    choices: "Choices",
    bones: dict[str, Any],
    source: Annotated[
        list[str] | None, _option("URL", "Where frames come from: zmq://, igtl-listen:// or igtl:// HOST:PORT.")
    ] = None,
    publish: Annotated[
        list[str] | None, _option("URL", "Where records go: the same, http:// or mqtt://HOST:PORT/PREFIX. Repeatable.")
    ] = None,
    geometry: Annotated[
        list[Path] | None, described("FILE", "JSON for what the frames do not state. Repeat for each view.", "X-ray")
    ] = None,
    record: Annotated[Path | None, _option("FILE", "Record everything to a new MCAP file, or into a folder.")] = None,
    state: Annotated[Path | None, _option("DIR", "Keep the case here, to take it up again after a crash.")] = None,
    config: Annotated[Path | None, _option("FILE", "TOML with any of these, credentials, a grabber or rooms.")] = None,
    room: Annotated[str | None, _option("NAME", "This room's name; of a file with several, run it alone.")] = None,
    supervised: Annotated[bool, typer.Option(hidden=True)] = False,
    restarted: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Take live frames and publish overlays until stopped.

    Example: guidance serve --patient coronaries.vtp --source zmq://127.0.0.1:5555 --publish http://127.0.0.1:8080
    """
    import asyncio

    from guidance.server.signals import exit_at_once_on_signal, signal_when_input_ends

    exit_at_once_on_signal()
    if supervised:
        signal_when_input_ends()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # reaches a BLAS that is loaded late too, and starts no idle threads

    from guidance.pipeline.choices import anchored
    from guidance.server.config import configure, laid_over, read_rooms
    from guidance.server.logs import logging_for

    typed = {name: getattr(choices, name) for name in choices.model_fields_set}
    typed |= _given(
        source=source, publish=publish, geometry=geometry, record=record, state=state, room=room, bones=bones
    )
    common, rooms = read_rooms(config) if config else ({}, {})

    def configured(values: dict[str, Any]) -> "RoomConfig":
        result = configure(laid_over(values, typed), str(config or "options"))
        if not (result.source and result.publish):
            raise Refusal(f"{result.room} needs a --source and a --publish; see guidance serve --help")
        return anchored(result, config.parent, but=typed) if config else result

    if config and rooms and not room:
        from guidance.server.supervisor import supervise

        if typed:
            raise Refusal(f"{config}: it has several rooms, so put {min(typed)} in it, or choose one with --room")
        with logging_for("supervisor"):
            asyncio.run(supervise(config, [configured(values) for values in rooms.values()]))
    elif rooms and room not in rooms:
        raise Refusal(f"{config}: it has no room {room}; its rooms are {', '.join(rooms)}")
    else:
        _serve_one(configured(rooms[room] if room and rooms else common), restarted)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}


def _serve_one(config: "RoomConfig", restarted: bool) -> None:
    import asyncio
    import logging

    from guidance.server import service
    from guidance.server.logs import logging_for

    with logging_for(config.room):
        try:
            asyncio.run(service.serve(config, restarted))
        except service.Stuck as stuck:
            logging.getLogger(__name__).error("%s; stopping", stuck)
            raise typer.Exit(1) from None
