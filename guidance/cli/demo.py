"""guidance demo"""

import os
import sys
from collections.abc import Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from guidance.cli.progress import note

if TYPE_CHECKING:
    from guidance.arrays import Floats
    from guidance.records import Anatomy
    from guidance.tracker import Tracker
    from simulators.demo import KneeCase

TRACKER_FIRST_S = 0.012  # rendering the next frame would take turns at the GIL with tracking this one

app = typer.Typer()


class Case(StrEnum):
    CORONARY = "coronary"
    KNEE = "knee"


@app.command(epilog="Example: guidance demo --seconds 30")
def demo(
    seconds: Annotated[float | None, typer.Option(min=0, help="Stop after this long.", show_default="Ctrl-C")] = None,
    case: Annotated[Case, typer.Option(help="What is on the table.")] = Case.CORONARY,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The page's port.", show_default="a free one")] = 0,
    publish: Annotated[list[str] | None, typer.Option(metavar="URL", help="Also publish here, as serve does.")] = None,
    browser: Annotated[bool, typer.Option(help="Open the page, if there is a terminal and a screen.")] = True,
) -> None:
    """Run a simulated C-arm, the server and the display. It needs no files."""
    note("starting")
    import asyncio

    from guidance.server.signals import exit_at_once_on_signal

    exit_at_once_on_signal()
    from guidance.pipeline.compiling import FirstRun

    first_run = FirstRun(note, "bones") if case is Case.KNEE else FirstRun(note, "coronaries", "phantom")
    with first_run.listening():
        asyncio.run(_perform(case, [f"http://127.0.0.1:{port}", *(publish or [])], seconds, browser))


async def _perform(case: Case, publish: list[str], seconds: float | None, browser: bool) -> None:
    import asyncio
    import threading
    import webbrowser

    from guidance.messages import Frame, LoadPatient
    from guidance.server.config import configure
    from guidance.server.http import HttpPort
    from guidance.server.room import Room
    from guidance.server.signals import until_signalled
    from guidance.wire.commands import parse_command
    from simulators.carm import play
    from simulators.demo import KneeCase, OcclusionCase

    script = KneeCase() if case is Case.KNEE else OcclusionCase()
    opening, tracker = ([LoadPatient(script.ct)], None) if isinstance(script, OcclusionCase) else ([], _knee(script))
    next(message for message in script.messages() if isinstance(message, Frame))  # compiles the renderer
    config = configure({"source": "zmq://127.0.0.1:0", "publish": publish, "moving_tree": True})
    async with Room(config, opening, tracker) as room:
        loop, stop = asyncio.get_running_loop(), threading.Event()
        feed = next(endpoint.feed for endpoint in room.endpoints if isinstance(endpoint, HttpPort))
        await room.command(parse_command({"command": "label", "text": script.label}))
        feed.narrate("")
        if isinstance(script, OcclusionCase) and room.anatomy:
            entry, named = _nearest(room.anatomy, script.target_mm), {"anatomy": room.anatomy["id"]}
            await room.command(parse_command({"command": "mark_target", **named, **entry}))
            await room.command(parse_command({"command": "plan_stent", **named, "marks": [entry]}))
        states: list[str] = []

        def narrate(frame: Frame) -> None:
            state = room.status().get("state")
            feed.narrate(script.narration(frame, state))
            if state and states[-1:] != [state]:
                states.append(state)
                print(f"{frame.time_s:6.1f} s  {state}", flush=True)

        def messages() -> Iterator[Any]:
            for message in script.messages():
                yield message
                if isinstance(message, Frame) and message.view == message.views - 1:
                    stop.wait(TRACKER_FIRST_S)
                    loop.call_soon_threadsafe(narrate, message)

        signalled = until_signalled()
        print(
            f"ready: a simulated C-arm is sending to {room.sources[0]}; the display is at {room.published[0]}",
            flush=True,
        )
        if browser and _has_screen():
            threading.Thread(target=webbrowser.open, args=[str(room.published[0])], daemon=True).start()
        playing = asyncio.create_task(asyncio.to_thread(play, messages(), room.sources[0], speed=1.0, stop=stop))
        try:
            await asyncio.wait([playing, signalled], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            stop.set()
            signalled.cancel()
            await playing
        print(f"{room.status()['frames']} frames came, and {room.status()['skipped']} were skipped")


def _nearest(anatomy: "Anatomy", point_mm: "Floats") -> dict[str, Any]:
    gaps_mm2 = [((branch["points_mm"] - point_mm) ** 2).sum(axis=1) for branch in anatomy["branches"]]
    branch = min(range(len(gaps_mm2)), key=lambda index: gaps_mm2[index].min())
    return {"branch": branch, "point": int(gaps_mm2[branch].argmin())}


def _knee(script: "KneeCase") -> "Tracker":
    from guidance.bone.shape import Bone
    from guidance.bone.tracker import BoneTracker
    from guidance.pipeline.bones.live import warm_up

    bones = [Bone.known(name, mesh) for name, mesh in script.knee.meshes.items()]
    warm_up(bones)
    return BoneTracker(bones, starts=list(script.knee.poses(0).values()))


def _has_screen() -> bool:
    """Without one, `webbrowser` would start a text browser in this terminal."""
    return sys.stdout.isatty() and (sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)))
