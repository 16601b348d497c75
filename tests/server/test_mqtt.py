import contextlib
import subprocess

import pytest

from benchmarks.service.processes import ZMQ, Mosquitto, standing_in
from benchmarks.service.standin import noise_frames
from guidance.client import Credentials, records
from guidance.errors import Refusal
from guidance.messages import LoadPatient
from tests.server.rig import Spy, certificate, eventually, listening, obey, room_with, small_tree


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as running:
        running.url = f"mqtt://127.0.0.1:{running.port}/lab/1"
        yield running


async def streamed_until_heard(room, heard):
    frames = noise_frames(10**6)
    return (await eventually(lambda: heard.of("overlay") or room.submit(next(frames))))[0]


async def retained(url):
    async with listening(url) as heard:
        await eventually(lambda: heard.of("anatomy"))
        return heard.of("anatomy")[0], heard.of("status")[0]


async def test_a_broker_that_is_killed_and_restarted_gets_everything_again(broker):
    async with room_with(spy := Spy(), publish=[broker.url, ZMQ]) as room:
        async with listening(broker.url) as heard:
            overlay = await streamed_until_heard(room, heard)
        assert overlay["views"][0]["branches"][0]["points_px"] == spy.drawn[0]["points_px"].tolist()

        broker.kill()
        async with listening(room.published[1]) as heard:
            await streamed_until_heard(room, heard)
        broker.start()
        async with listening(broker.url) as heard:
            await streamed_until_heard(room, heard)
        anatomy, status = await retained(broker.url)
        assert (anatomy["id"], status["online"]) == ("stand-in", True)
    anatomy, status = await retained(broker.url)
    assert (anatomy["branches"], status["online"], status["receiving"]) == ([], False, False)


async def test_the_last_will_withdraws_the_overlay_of_a_room_that_dies(broker):
    with standing_in({"source": ZMQ, "publish": broker.url}) as served:
        async with listening(broker.url) as heard:
            served.process.kill()
            await eventually(lambda: not heard.of("status")[-1]["online"])
    assert heard.of("status")[-1]["receiving"] is False


async def test_a_cleared_patient_is_not_retained(broker):
    async with room_with(None, publish=broker.url) as room, listening(broker.url) as heard:
        room.submit(LoadPatient(small_tree()))
        await eventually(lambda: any(anatomy["branches"] for anatomy in heard.of("anatomy")))
        await obey(room, "clear_patient")
        await eventually(lambda: not heard.of("anatomy")[-1]["branches"])
        assert (await retained(broker.url))[0]["branches"] == []


async def test_tls_and_a_password(tmp_path):
    authority, key = certificate(tmp_path)
    subprocess.check_call(["mosquitto_passwd", "-c", "-b", tmp_path / "users", "lab", "sesame"])  # noqa: ASYNC221
    (tmp_path / "password").write_text("sesame\n")
    with Mosquitto(tmp_path, f"certfile {authority}\nkeyfile {key}\npassword_file {tmp_path / 'users'}") as broker:
        url = f"mqtts://127.0.0.1:{broker.port}/lab"
        access = {"user": "lab", "password_file": tmp_path / "password", "ca": authority}
        login = Credentials(user="lab", password="sesame", ca=authority)
        async with room_with(Spy(), publish=url, mqtt=access) as room, listening(url, login) as heard:
            await streamed_until_heard(room, heard)
        with pytest.raises(Refusal, match="refuses this user"):
            async with contextlib.aclosing(
                records(url, Credentials(user="lab", password="no", ca=authority))
            ) as stream:
                await anext(stream)
