"""No upload can stop guidance, and each is answered in plain words."""

import asyncio

import aiohttp
import msgpack
import numpy as np
import pytest
import zmq.auth

from benchmarks.service.processes import HTTP, ZMQ
from benchmarks.service.standin import noise_frames
from guidance.client import ANONYMOUS, Credentials
from guidance.errors import Refusal
from guidance.formats.recording import Recording
from guidance.geometry.tree import Branch, Tree
from guidance.messages import Frame
from guidance.server import dispatch, uploads
from guidance.wire.commands import PolyDataUpload, Upload, parse_command
from guidance.wire.igtl import contents
from tests.formats.making import coronaries
from tests.server.rig import Pusher, centrelines, eventually, listening, moved, obey, room_with, small_tree


@pytest.fixture
def read(monkeypatch):
    """Uploads take until this is set."""
    finished = asyncio.Event()

    async def slowly(upload):
        await finished.wait()
        return await uploads.read_upload(upload)

    monkeypatch.setattr(dispatch, "read_upload", slowly)
    return finished


async def test_guidance_goes_on_during_an_upload_which_cannot_outlive_its_case(tmp_path, read):
    upload = Upload(name="a.vtp", content=centrelines(tmp_path, small_tree()))
    async with room_with(None) as room, listening(room.published[0]) as heard:
        loading = [room.command(upload) for _ in range(4)]
        with pytest.raises(Refusal, match="already waiting"):
            room.command(upload)
        frames = noise_frames(10**4, (128, 128))
        await eventually(lambda: room.submit(next(frames)) or heard.of("overlay"))
        await obey(room, "clear_patient")
        read.set()
        assert "has ended" in await loading[0]
        assert not room.details.ct_loads


@pytest.mark.parametrize("curve", [False, True])
async def test_what_follows_an_upload_on_its_connection_is_the_new_patients(tmp_path, read, curve):
    public, secret = zmq.auth.create_certificates(tmp_path, "both")
    access, keys = ({"key": secret, "clients": tmp_path}, Credentials(public, secret)) if curve else (None, ANONYMOUS)
    (folder := tmp_path / "recordings").mkdir()
    old, passed_over, new = noise_frames(3, (128, 128))
    async with room_with(None, record=folder / "a.mcap", zmq=access) as room:
        with Pusher(room.sources[0], keys) as pusher:
            upload = [msgpack.packb({"command": "load_patient", "name": "b.vtp"}), centrelines(tmp_path, small_tree())]
            await pusher.send(old, upload, [msgpack.packb({"command": "label", "text": "Doe"})], passed_over, new)
            await eventually(lambda: room.status()["skipped"])
            read.set()
            await eventually(lambda: room.status()["commands"] == 2)
        assert (room.details.label, room.details.ct_name) == ("Doe", "b.vtp")
    files = (Recording(folder / name).messages() for name in ("a.mcap", "a-2.mcap"))
    assert [[each.index for each in file if isinstance(each, Frame)] for file in files] == [[0], [2]]


@pytest.mark.parametrize(("limit", "value"), [("MAX_CPU_S", 1), ("MAX_WAIT_S", 0.01)])
async def test_a_reader_that_takes_too_long_is_ended_and_leaves_no_file(tmp_path, monkeypatch, limit, value):
    (site := tmp_path / "site").mkdir()
    (temporary := tmp_path / "temporary").mkdir()
    (site / "sitecustomize.py").write_text(
        "import guidance.formats.centrelines as c\nc.READERS['.pth'] = lambda _: any(iter(int, 1))"
    )
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    monkeypatch.setattr(uploads, limit, value)
    with pytest.raises(Refusal, match="too much time or memory"):
        await uploads.read_upload(Upload(name="a.pth", content=b"<path/>"))
    assert not list(temporary.iterdir())


async def test_a_refusal_goes_to_the_sender_alone_in_plain_words_with_the_files_name(tmp_path, caplog):
    good = centrelines(tmp_path, small_tree())
    boughs = [Branch("", np.linspace([20, 0, 0], [index, 150, 0], 99), 0) for index in range(200)]
    refused = {
        "Roe.vtp": (good[: len(good) // 2], "it cannot be read as centrelines; it may be damaged or cut short"),
        "Roe.nii.gz": (b"mask", "it is not a centreline file"),
        "Roe large.vtp": (bytes(33 * 2**20), "it has 33 MB, and centrelines may have at most 32 MB"),
        "Roe bushy.vtp": (centrelines(tmp_path, Tree((*small_tree().branches, *boughs))), "its vessels are 3"),
    }
    async with (
        room_with(None, publish=[HTTP, ZMQ]) as room,
        listening(room.published[1]) as heard,
        aiohttp.ClientSession() as web,
    ):
        for name, (content, cause) in refused.items():
            answer = await (await web.post(f"{room.published[0]}/patient", params={"name": name}, data=content)).json()
            assert answer["error"].startswith(f"{name}: {cause}")
    assert not any(status["problem"] for status in heard.of("status")) and "Roe" not in caplog.text


@pytest.mark.parametrize("how", ["file", "polydata", "command line"])
async def test_a_tree_that_is_turned_round_is_doubted_until_it_is_turned(tmp_path, how):
    right = coronaries()
    content = centrelines(tmp_path, moved(right, [-1, -1, 1]))
    async with room_with(None, patient=tmp_path / "tree.vtp" if how == "command line" else None) as room:
        if how == "file":
            await room.command(Upload(name="a.vtp", content=content))
        elif how == "polydata":
            lengths = [len(branch.points_mm) for branch in right.branches]
            await room.command(PolyDataUpload(name="", content=contents.polydata(right.points_mm, lengths, {})))
        case = room.status()["case"]
        assert room.status()["warning"] == "the tree looks turned round, as when RAS and LPS are mixed up"
        await obey(room, "answer_warning", remedy=True)
        assert (room.status()["warning"], room.status()["case"]) == (None, case)
        ostia_mm = [branch["points_mm"][0] for branch in room.anatomy["branches"]]
        assert np.linalg.norm(ostia_mm - right.branches[0].points_mm[0], axis=1).min() < 1
        assert "no warning" in await room.command(parse_command({"command": "answer_warning", "remedy": True}))
