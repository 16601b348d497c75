"""A study with no CT: the 3D tree that it makes for itself, and its roadmaps in a checkpoint or a file."""

from dataclasses import replace
from functools import cache

import aiohttp
import numpy as np
import pytest
from scipy.spatial import KDTree

from benchmarks.reconstruction import gaps_mm
from benchmarks.service.processes import ZMQ
from guidance.errors import Refusal
from guidance.formats.recording import Recording
from guidance.formats.roadmaps import read_roadmaps, roadmaps_file
from guidance.geometry.tree import Branch, Tree
from guidance.messages import Reset, Restore
from guidance.pipeline.offline import track
from guidance.pipeline.session import Session
from simulators.coronary import scenario
from tests.server.rig import eventually, listening, obey, room_with


@cache
def runs(seed=2):
    """Frames with their truth: two injections, then fluoroscopy at a new angle, and at the first again."""
    case = scenario(seed, size_px=256, seconds=2.4, side="left")
    first = case.runs[0]
    views = [
        first.views[0].model_copy(update={"primary_deg": a, "secondary_deg": b})
        for a, b in ((-30, -25), (5, 35), (-25, 20))
    ]
    wet, dry = first, replace(first, seconds=1.2, injections=())
    script = [
        replace(run, start_s=10.0 * index, views=(view,))
        for index, (run, view) in enumerate(zip((wet, wet, dry, dry), (*views, views[0]), strict=True))
    ]
    played = [(frame, truth) for frame, truth in replace(case, runs=tuple(script)).play() if truth]
    return [[pair for pair in played if pair[1].run == run] for run in range(4)]


def last_overlay(session, run):
    return [session.handle(frame)[-1] for frame, _ in run][-1]


def error_mm(overlay, truth):
    drawn_px = np.vstack([branch["points_px"] for branch in overlay["views"][0]["branches"]])
    true = truth.reachable & truth.in_view[0]
    return np.median(KDTree(drawn_px).query(truth.points_px[0, true])[0] * truth.pixel_mm[0, true])


@cache
def two_views():
    session = Session()
    last_overlay(session, runs()[0])
    assert not session.errands()
    last_overlay(session, runs()[1])
    return session.learnt()


def check_that_a_loaded_tree_waits_for_a_view_of_its_patient(path, tree_id):
    def trees_offered(session, frames):
        anatomies = [each for frame in frames for each in session.handle(frame) if each["type"] == "anatomy"]
        return {each.get("reconstruction", each)["id"] for each in anatomies}

    session, restarted = Session(), Session()
    assert not session.handle(read_roadmaps(path))
    assert tree_id not in trees_offered(session, scenario(5, size_px=256, seconds=0.4).frames())
    assert not restarted.handle(Restore(session.learnt()))
    assert tree_id in trees_offered(restarted, [frame for frame, _ in runs()[3][:2]])
    assert Session().handle(Restore(restarted.learnt()))[0]["id"] == tree_id


@pytest.mark.timeout(900)  # may be the first to compile the reconstruction
async def test_a_room_makes_a_3d_tree_from_two_views_and_its_recording_reproduces_the_overlays(tmp_path):
    record = tmp_path / "case.mcap"
    async with (
        room_with(None, publish=[ZMQ, "http://127.0.0.1:0"], record=record) as room,
        listening(room.published[0]) as heard,
        aiohttp.ClientSession(str(room.published[1])) as web,
    ):

        async def play(run):
            for frame, _ in run:
                room.submit(frame)
                await room.learnt()  # so that no frame is skipped
            return await heard.overlay(run[-1][0].index, run[-1][1].run)

        assert (await web.get("/roadmaps")).status == 409
        await play(runs()[0] + runs()[1])
        await eventually(lambda: room.anatomy["source"] == "reconstruction", within_s=600)
        made, truth = room.anatomy, runs()[1][-1][1]
        tree = Tree(tuple(Branch(each["name"], each["points_mm"]) for each in made["branches"]))
        assert np.median(gaps_mm(truth.points_mm[truth.reachable], tree)) < 3

        await play(runs()[2])
        elsewhere = [each for each in heard.of("overlay") if each["run"] == 2 and each["views"]]
        assert {(each["state"], each["anatomy"]) for each in elsewhere} == {("coasting", made["id"])}
        assert all(error_mm(each, runs()[2][each["frame"]][1]) < 6 and each["reliability"] < 0.9 for each in elsewhere)
        back = await play(runs()[3])
        assert (room.anatomy["source"], room.anatomy["reconstruction"]["id"]) == ("angiogram", made["id"])
        assert [view["present"] for view in back["stored_views"]] == [True, False]
        assert (await (await web.get("/viewpoints?branch=0&from_mm=10&to_mm=30")).json())["best"]

        (tmp_path / "study.roadmaps").write_bytes(await (await web.get("/roadmaps")).read())
        await obey(room, "stop_recording")
    check_that_a_loaded_tree_waits_for_a_view_of_its_patient(tmp_path / "study.roadmaps", made["id"])
    again = [each for each in track(record) if each["type"] == "overlay"]
    for live, replayed in zip(Recording(record).records(["overlay"]), again, strict=True):
        assert (live["anatomy"], live["reliability"]) == (replayed["anatomy"], replayed["reliability"])


def test_saved_roadmaps_are_drawn_without_contrast_on_the_same_patient_alone(tmp_path):
    (path := tmp_path / "study.roadmaps").write_bytes(roadmaps_file(two_views()))
    session = Session()
    session.handle(read_roadmaps(path))
    overlay = last_overlay(session, runs()[3])
    assert overlay["state"] == "coasting" and error_mm(overlay, runs()[3][-1][1]) < 2
    session.handle(Reset())
    assert not session.learnt()

    session.handle(read_roadmaps(path))
    stranger = scenario(5, size_px=256, seconds=0.4)
    at_first_view = replace(stranger.runs[0], views=(runs()[3][0][0].geometry,))
    assert not last_overlay(session, [(f, None) for f in replace(stranger, runs=(at_first_view,)).frames()])["views"]


def test_a_file_that_is_cut_changed_or_of_a_later_release_is_refused_by_name(tmp_path):
    whole = roadmaps_file(two_views())
    for content, cause in (
        (whole[:-9], "damaged"),
        (whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:], "damaged"),
        (whole[1:], "not a file of roadmaps"),
        (roadmaps_file(two_views() | {"roadmaps": 2}), "later"),
        (roadmaps_file(two_views() | {"views": [{}]}), "damaged"),
    ):
        (tmp_path / "bad.roadmaps").write_bytes(content)
        with pytest.raises(Refusal, match=rf"bad\.roadmaps: .*{cause}"):
            read_roadmaps(tmp_path / "bad.roadmaps")
    with pytest.raises(Refusal, match="damaged"):
        Session().handle(Restore({"roadmaps": 1}))
