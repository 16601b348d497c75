import asyncio
import json
import os
import re
import signal
import sys
from pathlib import Path
from pkgutil import resolve_name
from subprocess import PIPE

import aiohttp
import pytest

from benchmarks.service.processes import HTTP, ZMQ
from benchmarks.service.standin import noise_frames
from guidance.errors import Refusal
from guidance.formats.centrelines import write_centrelines
from guidance.pipeline.choices import anchored
from guidance.server.config import TRACKER_MAKERS, RoomConfig, configure, laid_over, read_rooms
from guidance.server.supervisor import supervise
from tests.server.rig import Spy, eventually, room_with, small_tree


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"source": "zmq://0.0.0.0:1"}, "CURVE"),
        ({"publish": "zmq://[::]:1"}, "CURVE"),
        ({"source": "igtl-listen://0.0.0.0:1"}, r"\[igtl\] allow"),
        ({"publish": "http://0.0.0.0:1", "http": {"token_file": "t"}}, "https://"),
        ({"publish": "https://0.0.0.0:1", "http": {"certificate": "c", "key": "k"}}, "token_file"),
        ({"publish": "mqtt://broker.invalid/a", "mqtt": {"password_file": "p"}}, "mqtts://"),
        ({"source": "mqtt://localhost/a"}, "one of zmq"),
        ({"sorce": ZMQ}, "sorce"),
        ({"room": "../up"}, "room"),
        ({"grabber": {"size_px": [100, 100], "masks": [[90, 0, 20, 5]]}}, "not inside"),
    ],
)
def test_an_unsafe_or_mistaken_configuration_is_refused_before_any_socket_exists(values, cause):
    with pytest.raises(Refusal, match=cause):
        configure(values)


async def test_rooms_inherit_the_top_level_and_may_not_share_an_address(tmp_path):
    (path := tmp_path / "rooms.toml").write_text(
        'publish = "mqtt://127.0.0.1:1/lab"\n[mqtt]\nca = "ca.pem"\n[rooms.a]\nmqtt.user = "a"\n[rooms.b]\n'
    )
    rooms = [anchored(configure(values), tmp_path) for values in read_rooms(path)[1].values()]
    assert [(room.room, room.mqtt.user, room.mqtt.ca) for room in rooms] == [
        ("a", "a", tmp_path / "ca.pem"),
        ("b", None, tmp_path / "ca.pem"),
    ]
    with pytest.raises(Refusal, match="more than one room"):
        await supervise(path, rooms)


def test_a_motion_priors_files_are_beside_the_configuration(tmp_path):
    config = anchored(configure({"motion_prior": "conditional:hearts.npz,heart.ply@75"}), tmp_path)
    assert config.paths == [tmp_path / "hearts.npz", tmp_path / "heart.ply"]
    assert config.motion_prior.ct_time == 0.75


def test_a_bone_option_joins_the_bones_table_and_keeps_its_own_folder(tmp_path):
    typed = {"bones": {"start": ["today.txt"]}, "record": Path("a.mcap")}
    config = anchored(configure(laid_over({"bones": {"mesh": "femur.stl"}}, typed)), tmp_path, but=typed)
    assert (config.bones.paths, config.record) == ([tmp_path / "femur.stl", Path("today.txt")], Path("a.mcap"))


async def test_the_stream_outranks_a_geometry_file_and_the_log_says_so_once(tmp_path, caplog):
    (tmp_path / "c-arm.json").write_text('{"primary_deg": 10, "secondary_deg": 25, "rotation_deg": 90}')
    async with room_with(spy := Spy(), geometry=tmp_path / "c-arm.json") as room:
        for frame in noise_frames(3):
            room.submit(frame)
    assert (spy.tracked[-1][0].geometry.primary_deg, spy.tracked[-1][0].geometry.rotation_deg) == (-30, 90)
    assert [message for message in caplog.messages if "--geometry" in message] == [
        "the frames state a primary_deg of -30.0, which is used in place of --geometry's 10.0"
    ]


async def test_a_room_that_is_killed_restarts_with_its_patient_while_the_other_runs_on(tmp_path):
    write_centrelines(small_tree(), tmp_path / "tree.vtp")
    (tmp_path / "rooms.toml").write_text(
        f'source = "{ZMQ}"\npublish = "{HTTP}"\nstate = "state"\n[rooms.a]\nrecord = "a.mcap"\n[rooms.b]\n'
    )
    command = [sys.executable, "-m", "guidance", "serve", "--config", tmp_path / "rooms.toml"]
    supervisor = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=PIPE)

    async def next_room():
        line = (await supervisor.stdout.readline()).decode()
        name, pid, url = re.match(r"room (\w+), process (\d+), is ready.* (http\S+)", line).groups()
        return name, (int(pid), url)

    try:
        rooms = dict([await next_room(), await next_room()])
        assert (await supervisor.stdout.readline()).startswith(b"ready")
        async with aiohttp.ClientSession(raise_for_status=True) as web:
            await web.post(f"{rooms['a'][1]}/patient?name=t.vtp&label=KEPT", data=(tmp_path / "tree.vtp").read_bytes())
            before = await (await web.get(f"{rooms['a'][1]}/status")).json()
            await eventually(lambda: b"KEPT" in b"".join(p.read_bytes() for p in (tmp_path / "state").glob("a.case")))
            os.kill(rooms["a"][0], signal.SIGKILL)
            name, (_, url) = await next_room()
            after = await (await web.get(f"{url}/status")).json()
            await web.get(f"{rooms['b'][1]}/healthz")
    finally:
        supervisor.terminate()
        _, logged = await supervisor.communicate()
    assert (name, after["anatomy"], after["recording"], supervisor.returncode) == ("a", before["anatomy"], True, 0)
    assert before["anatomy"]
    assert (tmp_path / "a-2.mcap").exists()
    assert not list((tmp_path / "state").iterdir())
    assert {json.loads(line)["room"] for line in logged.splitlines()} == {"a", "b", "supervisor"}


@pytest.mark.parametrize(("table", "maker"), TRACKER_MAKERS.items())
def test_each_other_anatomy_has_its_table_and_the_maker_of_its_tracker(table, maker):
    assert table in RoomConfig.model_fields and callable(resolve_name(maker))
