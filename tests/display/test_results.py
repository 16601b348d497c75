"""`guidance track`, and what it writes, read back by the programs that users would open it with."""

import csv
import json
import tracemalloc
from base64 import b64encode
from dataclasses import replace

import av
import cv2
import numpy as np
import pydicom
import pytest
from typer.testing import CliRunner

from guidance import cli
from guidance.display.drawing import fuse
from guidance.display.greys import greys
from guidance.errors import Refusal
from guidance.exports.results import open_results
from guidance.formats.centrelines import write_centrelines
from guidance.formats.recording import Recording
from guidance.formats.runs import open_run
from guidance.messages import NewRun
from guidance.pipeline.offline import steps, track
from guidance.pipeline.session import Session
from simulators.coronary import scenario
from tests.display.rig import VESSEL, Puppet, Theatre, frame_at, picture, vessel_px
from tests.display.screen import ink, photograph, says, until

FORMULA = '=HYPERLINK("x")</script><b>'


def guidance(*arguments):
    result = CliRunner().invoke(cli.build(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def write_run(path, frames, study="1.2.3"):
    run, geometry = pydicom.Dataset(), frames[0].geometry
    run.SOPClassUID, run.SOPInstanceUID = pydicom.uid.XRayAngiographicImageStorage, pydicom.uid.generate_uid()
    run.SpecificCharacterSet, run.PatientName, run.PatientID = "ISO_IR 100", "Müller^Test", "42"
    run.StudyInstanceUID, run.Modality, run.FrameTime = study, "XA", "66.667"
    run.PositionerPrimaryAngle, run.PositionerSecondaryAngle = geometry.primary_deg, geometry.secondary_deg
    run.DistanceSourceToDetector = geometry.source_detector_mm
    run.DistanceSourceToPatient = geometry.source_isocentre_mm
    run.ImagerPixelSpacing = [round(pitch, 4) for pitch in geometry.pixel_mm]
    run.set_pixel_data(np.array([frame.pixels for frame in frames]), "MONOCHROME2", 8)
    run.save_as(path, enforce_file_format=True)
    return path


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder, staged = tmp_path_factory.mktemp("case"), scenario(2, side="left", seconds=2.0)
    write_centrelines(staged.ct, folder / "ct.vtp")
    frames = list(staged.frames())
    return write_run(folder / "run.dcm", frames), folder / "ct.vtp", frames


def play(results, frames, name="LAD"):
    for step in steps(Session(tracker=Puppet(name)), frames):
        results.add(step, {FORMULA: float(step.record.get("frame", 0))})


def rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_track_writes_every_result_and_is_causal(case, tmp_path):
    run, patient, frames = case
    out, table, capture = (tmp_path / "new folder" / name for name in ("r.jsonl", "r.csv", "r.dcm"))
    guidance("track", run, "--patient", patient, "--out", out, "--table", table, "--capture", capture)
    anatomy, *overlays = map(json.loads, out.read_text().splitlines())
    assert anatomy["type"] == "anatomy" and [overlay["frame"] for overlay in overlays] == list(range(30))
    assert overlays[-1]["state"] == "tracking"
    assert [float(row["reliability"]) for row in rows(table)] == [overlay["reliability"] for overlay in overlays]

    shorter = list(track(write_run(tmp_path / "short.dcm", frames[:26]), patient))[-1]
    drawn = shorter["views"][0]["branches"][0]["points_px"]
    np.testing.assert_allclose(drawn, overlays[25]["views"][0]["branches"][0]["points_px"], atol=1e-4)

    source, saved = pydicom.dcmread(run), pydicom.dcmread(capture)
    assert (saved.StudyInstanceUID, saved.PatientName, saved.PatientID) == ("1.2.3", "Müller^Test", "42")
    assert saved.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID != saved.SOPInstanceUID
    assert saved.NumberOfFrames == len(saved.FrameTimeVector) == 30
    last = pydicom.pixels.pixel_array(capture, index=29)
    assert last.shape == (768, 768, 3) and ink(last[100:].astype(int)).sum() > 500


def test_track_reproduces_a_recording(case, tmp_path):
    _, patient, frames = case
    with Theatre(patient=patient, record=tmp_path / "live.mcap", ahead_ms=40, filming=False) as theatre:
        theatre.play(frames)
    live = [record for record in Recording(tmp_path / "live.mcap").records() if record["type"] == "overlay"]
    guidance("track", tmp_path / "live.mcap", "--out", tmp_path / "again.jsonl")
    again = map(json.loads, (tmp_path / "again.jsonl").read_text().splitlines())
    assert [record for record in again if record["type"] == "overlay"] == live
    assert live[-1]["views"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("{run} --out {run}", "one of the inputs"),
        ("{run} --patient {patient} --report {patient}", "one of the inputs"),
        ("{run} --out {out} --table {out}", "two of the results"),
        ("{run}", "--out"),
        ("{run} missing.dcm --out {out}", "missing.dcm"),
        ("{run} --out {out} --start-at 12", "--start-at: give a column and a row"),
        ("{run} --out {out} --tree middle", "--tree"),
        ("{run} --out {out} --ahead-ms nan", "--ahead-ms"),
        ("{run} {other} --out {out} --capture {out}.dcm", "another study"),
        ("{run} {tiny} --out {out} --video {out}.mp4 --report {out}.html", "tiny.dcm: frame 0"),
    ],
)
def test_refusal_names_its_cause_and_leaves_the_last_results(case, tmp_path, arguments, cause):
    frames = case[2][:2]
    paths = {
        "run": write_run(tmp_path / "run.dcm", frames),
        "other": write_run(tmp_path / "other.dcm", frames, study="4.5"),
        "tiny": write_run(tmp_path / "tiny.dcm", [replace(frame, pixels=frame.pixels[:20]) for frame in frames]),
        "patient": case[1],
        "out": tmp_path / "out",
    }
    paths["out"].write_text("yesterday's")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(Refusal, match=cause):
        guidance("track", *(word.format(**paths) for word in arguments.split()))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_video_is_av1_at_the_frames_own_times_through_a_change_of_size(tmp_path):
    first = [replace(frame_at(index), time_s=index / 7.5) for index in (0, 1, 3)]
    larger = replace(frame_at(4), pixels=np.pad(picture(4), ((0, 111), (0, 3))).astype(np.uint16) * 16)
    with open_results(video=tmp_path / "r.mp4") as results:
        play(results, [*first, NewRun(), larger])
    with av.open(tmp_path / "r.mp4") as video:
        frames = list(video.decode(video=0))
        assert (video.streams.video[0].codec.canonical_name, frames[0].format.name) == ("av1", "yuv420p")
    assert [frame.time for frame in frames] == pytest.approx([0, 1 / 7.5, 3 / 7.5, 3 / 7.5 + 0.5], abs=1e-3)
    column, row = np.rint((vessel_px(1)[20:] + 0.5) * 1.5 - 0.5).astype(int).T
    assert ink(frames[1].to_ndarray(format="rgb24").astype(int))[row, column].all()


@pytest.mark.parametrize("count", [1, 32])
def test_a_browser_plays_the_video_to_its_end_and_seeks_in_it(page, tmp_path, count):
    with open_results(video=tmp_path / "r.mp4") as results:
        play(results, [replace(frame_at(index), time_s=index / 30) for index in range(count)])
    assert len(list(open_run(tmp_path / "r.mp4").frames())) == count
    script = """async ([source, time]) => {
        const video = Object.assign(document.createElement("video"), {muted: true, src: source});
        const event = (name) => new Promise((done, fail) => { video[name] = done; video.onerror = fail; });
        await Promise.all([event("onended"), document.body.appendChild(video).play()]);
        video.currentTime = time;
        await event("onseeked");
        const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight).getContext("2d");
        canvas.drawImage(video, 0, 0);
        return [video.duration, [...canvas.getImageData(0, 400, video.videoWidth, 1).data]];
    }"""
    source = f"data:video/mp4;base64,{b64encode((tmp_path / 'r.mp4').read_bytes()).decode()}"
    duration_s, row = page.evaluate(script, [source, (count - 0.5) / 30])
    with av.open(tmp_path / "r.mp4") as video:
        *_, last = video.decode(video=0)
    assert duration_s == pytest.approx(max(count, 2) / 30, abs=0.002)
    assert np.abs(np.reshape(row, (-1, 4))[:, :3] - last.to_ndarray(format="rgb24")[400]).mean() < 2


def test_a_capture_takes_no_more_memory_for_a_longer_run(tmp_path):
    run, peaks = write_run(tmp_path / "run.dcm", [frame_at(0)]), []
    for count in (3, 3, 40):
        frames = [frame_at(index) for index in range(count)]
        solved = list(steps(Session(tracker=Puppet()), frames))
        tracemalloc.start()
        with open_results(capture=tmp_path / "r.dcm", runs=[run]) as results:
            for step in solved:
                results.add(step)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < (tmp_path / "r.dcm").stat().st_size / 10
    assert len(pydicom.dcmread(tmp_path / "r.dcm").pixel_array) == 40


@pytest.mark.parametrize("scale", [1, 1.5])
def test_fused_line_is_centred_on_the_vessel_and_lets_it_show_through(scale):
    _, overlay = Session(tracker=Puppet()).handle(frame_at(0))
    fused = fuse(picture(), overlay, None, caption=False, scale=scale).astype(int)
    colour = np.ptp(fused, axis=2)
    columns = np.arange(round(80 * scale), round(440 * scale))
    middles = (np.arange(len(fused)) @ colour[:, columns]) / colour[:, columns].sum(axis=0)
    assert abs(np.mean(middles - np.interp(columns, *((vessel_px() + 0.5) * scale - 0.5).T))) < 0.25
    assert fused[..., 0].min() >= 0.4 * VESSEL


def test_deep_pixels_do_not_flash_when_their_brightest_passes_a_power_of_two():
    shown = [greys(np.linspace(100, top, 256**2).reshape(256, 256).astype(np.uint16)) for top in range(2000, 2200, 20)]
    assert np.ptp([image.mean() for image in shown]) < 3 and shown[0].mean() > 100


def test_tables_keep_names_as_text(tmp_path):
    with open_results(table=tmp_path / "frames.csv", points=tmp_path / "points.csv") as results:
        play(results, [frame_at(0), frame_at(1)], FORMULA)
    frames, points = rows(tmp_path / "frames.csv"), rows(tmp_path / "points.csv")
    assert [(row[f"'{FORMULA}"], row["hidden_reliability"], row["primary_deg"]) for row in frames] == [
        ("0.0", "", "-30.0"),
        ("1.0", "", "-30.0"),
    ]
    assert {row["name"] for row in points} == {f"'{FORMULA}"}
    drawn = [[float(row["column_px"]), float(row["row_px"])] for row in points if row["frame"] == "1"]
    np.testing.assert_allclose(drawn, vessel_px(1), atol=1e-3)


def test_report_needs_no_other_file_scrubs_and_keeps_names_as_text(page, tmp_path):
    with open_results(report=tmp_path / "r.html", title=FORMULA + "$styles") as results:
        play(results, map(frame_at, range(12)), FORMULA)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "r.html").as_uri())
    says(page, "h1", "Tracking")
    assert page.inner_text(".title") == FORMULA + "$styles"
    assert page.locator(".plot h2").all_inner_texts() == [
        "Reliability (%)",
        "Cardiac phase",
        FORMULA,
        "Time per frame (ms)",
    ]

    page.locator("#scrub").fill("10")
    says(page, ".corner.frame", "frame 10")
    page.keyboard.press("4")
    photo = photograph(page)
    assert ink(photo).sum() > 500 and np.median(photo[ink(photo)][:, 0]) < 60
    page.locator(".u-over").first.click(position={"x": 1, "y": 5})
    says(page, ".corner.frame", "frame 0")
    page.get_by_role("button", name="Play").click()
    until(page, "scrub.value > 2")
    assert [url for url in requests if not url.startswith("data:") and url != page.url] == []


def test_report_opens_on_the_fullest_frame_says_what_it_shows_and_plots_only_what_is_known(page, tmp_path):
    session, breaths_mm = Session(tracker=(puppet := Puppet())), [1, 2, 3, None, None, None, None, 1, 2, 3]
    with open_results(report=tmp_path / "r.html") as results:
        for index, breath_mm in enumerate(breaths_mm):
            puppet.says = {"respiration_mm": breath_mm, "reliability": 0.17 if index == 9 else 0.97}
            frame = frame_at(index, thickness=5 if index in (2, 9) else 1)
            for step in steps(session, [NewRun(), frame] if index == 5 else [frame]):
                results.add(step, {"left_tibia_flexion_deg": 10.0})
    page.goto((tmp_path / "r.html").as_uri())
    says(page, ".corner.frame", "frame 2")
    assert "CT\nused" in page.inner_text("#facts") and "Shown by contrast" in page.inner_text(".legend")
    assert "Left tibia: flexion (°)" in page.locator(".plot h2").all_inner_texts()
    for width in (1180, 1360, 1420, 1480):
        page.set_viewport_size({"width": width, "height": 820})
        page.wait_for_timeout(100)
        png = page.locator(".plot", has_text="Breathing").locator(".u-over").screenshot()
        drawn = (cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE) > 190).any(axis=0)
        start, gap = drawn[: len(drawn) // 10], drawn[len(drawn) // 5 : -len(drawn) // 5]
        assert start.mean() > 0.8 and not gap.any()
    page.locator("#scrub").fill("9")
    says(page, ".plot output", "17%")
    assert page.locator(".plot output span").first.evaluate("(value) => value.style.color") == "rgb(255, 180, 40)"
    page.keyboard.press("?")
    says(page, "dialog[open]", "step back")


def test_views_lists_angles_for_a_named_branch(case):
    lines = guidance("views", case[1], "--branch", "lad", "--from-mm", 10, "--to-mm", 30).stdout.splitlines()
    assert len(lines) == 6 and all(line.startswith(("LAO", "RAO")) for line in lines[1:])
    best = json.loads(guidance("views", case[1], "--branch", "LAD", "--to-mm", 30, "--json").stdout)["best"][0]
    assert best["foreshortening"] < 0.15
    with pytest.raises(Refusal, match=r"no branches are called ramus.*LAD"):
        guidance("views", case[1], "--branch", "ramus")
