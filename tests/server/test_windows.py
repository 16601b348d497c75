"""The commands, in processes that lack what Windows lacks."""

import asyncio
import os
import re
import subprocess
import sys
from subprocess import PIPE

import aiohttp

from benchmarks.service.processes import HTTP, ROOT, ZMQ, Mosquitto
from benchmarks.service.standin import noise_frames
from guidance.client import Credentials
from guidance.wire.urls import Url
from tests.server.rig import Pusher, centrelines, eventually, listening, small_tree

TAKE_AWAY = """
import asyncio, os, signal, sys
for name in "add_reader add_writer remove_reader remove_writer add_signal_handler remove_signal_handler".split():
    setattr(asyncio.SelectorEventLoop, name, getattr(asyncio.AbstractEventLoop, name))
del os.nice, os.execve, os.sched_getaffinity
sys.modules["resource"] = None
"""


async def test_a_supervised_room_takes_frames_and_a_patient_publishes_and_stops_cleanly(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(TAKE_AWAY)
    subprocess.check_call([ROOT / "deploy/make-secrets.sh", tmp_path])  # noqa: ASYNC221
    keys = Credentials(tmp_path / "server.key", tmp_path / "clients/c-arm.key_secret")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path, ROOT)))}

    async def start(*words):
        return await asyncio.create_subprocess_exec(
            sys.executable, "-m", "guidance", *map(str, words), stdout=PIPE, stderr=PIPE, env=environment
        )

    with Mosquitto(tmp_path) as broker:
        mqtt = f"mqtt://127.0.0.1:{broker.port}/lab"
        (tmp_path / "rooms.toml").write_text(
            f'[rooms.a]\nsource = "{ZMQ}"\npublish = ["{ZMQ}", "{HTTP}", "{mqtt}"]\n'
            'zmq = {key = "server.key_secret", clients = "clients"}\n'
        )
        running = [await start("serve", "--config", tmp_path / "rooms.toml")]
        try:
            source, zmq, http, _ = re.findall(r"\w+://[^\s;]+", (await running[0].stdout.readline()).decode())
            running.append(await start("watch", zmq, "--server-key", keys.server_key, "--client-key", keys.client_key))
            running.append(await start("watch", mqtt))
            async with aiohttp.ClientSession(raise_for_status=True) as web, listening(mqtt) as heard:
                await web.post(f"{http}/patient?name=t.vtp", data=centrelines(tmp_path, small_tree()))
                with Pusher(Url.parse(source), keys) as pusher:
                    for frame in noise_frames(100):
                        await pusher.send(frame)
                        if heard.of("overlay"):
                            break
                        await asyncio.sleep(0.1)
                assert heard.of("overlay") and heard.of("anatomy")[-1]["source"] == "ct"
                for watch in running[1:]:
                    assert await watch.stdout.readline()
                running[0].terminate()
                await eventually(lambda: not heard.of("status")[-1]["online"])
                await eventually(lambda: not heard.of("anatomy")[-1]["branches"])  # which a last will would not do
                await running[0].wait()
        finally:
            for process in running:
                if process.returncode is None:
                    process.terminate()
            logged = [(await process.communicate())[1] for process in running]
    assert [process.returncode for process in running] == [0, 0, 0] and b"Traceback" not in b"".join(logged)
