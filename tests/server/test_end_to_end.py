"""The real tracker behind the real commands, with the manual's three examples."""

import asyncio
import json
import re
import sys
from subprocess import PIPE

import cv2
import pytest

from benchmarks.service.processes import ROOT, ZMQ, Mosquitto, free_port, serving
from guidance.formats.centrelines import write_centrelines
from guidance.formats.recording import Recording
from simulators.coronary import scenario
from simulators.coronary.scoring import score_frame
from tests.server.rig import eventually, listening


async def start(*arguments):
    return await asyncio.create_subprocess_exec(sys.executable, *map(str, arguments), stdout=PIPE, stderr=PIPE)


async def finish(*arguments, code=0):
    process = await start(*arguments)
    printed, complained = await process.communicate()
    assert process.returncode == code, complained.decode()
    return printed.decode(), complained.decode()


@pytest.mark.timeout(900)  # may be the first to compile the tracker
async def test_a_run_over_each_protocol_gives_live_overlays_that_its_recording_reproduces(tmp_path):
    made = scenario(0, seconds=3)
    played = [(frame, truth) for frame, truth in made.play() if truth]
    (run := tmp_path / "run").mkdir()
    for frame, _ in played:
        cv2.imwrite(str(run / f"{frame.index:03}.png"), frame.pixels)
    write_centrelines(made.ct, tmp_path / "ct.vtp")
    (tmp_path / "geometry.json").write_text(json.dumps(played[0][0].geometry.as_map()))
    port, record = free_port(), tmp_path / "case.mcap"
    igtl = f"igtl-listen://127.0.0.1:{port}"

    with (
        Mosquitto(tmp_path) as broker,
        serving(
            *("--patient", tmp_path / "ct.vtp", "--geometry", tmp_path / "geometry.json", "--record", record),
            *("--source", ZMQ, "--source", igtl, "--publish", ZMQ, "--publish", igtl),
            *("--publish", f"mqtt://127.0.0.1:{broker.port}/lab"),
        ) as room,
    ):
        display = await start(ROOT / "examples/subscribe_display.py", room.published[0])
        watch = await start("-m", "guidance", "watch", room.published[0])
        try:
            await asyncio.gather(display.stdout.readline(), watch.stdout.readline())
            async with listening(room.published[2]) as heard:
                await finish("-m", "guidance", "replay", run, "--to", room.sources[0], "--speed", 0.5)
                last = await heard.overlay(len(played) - 1)
                from_pyigtl, _ = await finish(ROOT / "examples/connect_carm.py", run, port)
                await eventually(lambda: not heard.of("status")[-1]["receiving"])
        finally:
            display.terminate()
            watch.terminate()
            drawn, watched = (await display.communicate())[0].decode(), (await watch.communicate())[0].decode()

    assert (room.process.returncode, watch.returncode) == (0, 0)
    assert last["state"] == "tracking"
    assert score_frame(last, played[-1][1], made).centreline_mm < 1.5
    assert re.search(r"tracking, [\d.]+, \d{3,} points", from_pyigtl)
    assert "draw " in drawn
    assert "tracking" in watched
    live = sum(1 for _ in Recording(record).records(["overlay"]))
    reproduced, _ = await finish(ROOT / "examples/replay_recording.py", record)
    assert reproduced.startswith(f"{live} of {live} ")


async def test_serve_refuses_in_one_line(tmp_path):
    _, said = await finish(
        *("-m", "guidance", "serve", "--source", ZMQ, "--publish", ZMQ, "--patient", tmp_path / "missing.vtp"), code=2
    )
    assert "missing.vtp" in said
    assert len(said.splitlines()) == 1
