from dataclasses import replace

import cv2
import numpy as np
import pytest

from guidance.errors import Refusal
from guidance.messages import LoadPatient, NewRun, SetGeometry
from guidance.pipeline.grabber import Grabber
from guidance.pipeline.screening import VIEW_CHANGED
from guidance.pipeline.session import Session
from simulators.coronary import scenario
from tests.server.rig import Spy


class Numbering(Spy):
    def track(self, views):
        return super().track(views) | {"cardiac_phase": len(self.tracked)}


@pytest.fixture(scope="module")
def runs():
    return [list(scenario(seed, size_px=256, seconds=2).frames())[:24] for seed in (0, 1)]


def as_video(session, frames, start_s=0.0, fps=60, **changes):
    timed = (replace(frame, index=n, time_s=start_s + n / fps, **changes) for n, frame in enumerate(frames))
    return [session.handle(frame)[-1] for frame in timed]


@pytest.mark.parametrize("capture_noise", [0, 0.5, 1, 2])
def test_7_5_frames_a_second_in_60_hz_video_are_each_tracked_once(runs, capture_noise):
    random = np.random.default_rng(0)
    noisy = [
        replace(frame, pixels=np.rint(random.normal(frame.pixels, capture_noise)).clip(0, 255).astype("u1"))
        for frame in runs[0][:12:2]
        for _ in range(8)
    ]
    overlays = as_video(Session(tracker=(tracker := Numbering())), noisy)
    assert [views[0].index for views in tracker.tracked] == list(range(0, 48, 8))
    assert [each["live"] for each in overlays] == [n % 8 == 0 for n in range(48)]
    assert [each["cardiac_phase"] for each in overlays] == [1 + n // 8 for n in range(48)]


CAPTURES = {
    "white noise": lambda pixels, noise: pixels + 1.5 * noise,
    "noise smeared along lines": lambda pixels, noise: pixels + 1.7 * cv2.blur(noise, (3, 1)),
    "lines that flicker": lambda pixels, noise: pixels + 0.7 * (noise + noise[:, :1]),
    "brightness that drifts": lambda pixels, noise: pixels * (1 + 0.01 * noise[0, 0]) + noise[0, 1] + noise,
}


@pytest.mark.parametrize("smoothing_px", [0.1, 1.5])
@pytest.mark.parametrize("capture", CAPTURES)
def test_a_noisy_capture_hides_neither_a_held_image_nor_a_loop_nor_a_smooth_live_run(runs, capture, smoothing_px):
    random = np.random.default_rng(0)

    def captured(frame):
        shown = cv2.GaussianBlur(frame.pixels.astype("f4"), (0, 0), smoothing_px)
        pixels = CAPTURES[capture](shown, random.normal(size=shown.shape))
        return replace(frame, pixels=np.rint(pixels).clip(0, 255).astype("u1"))

    frames = runs[0][:8] + runs[0][7:8] * 10 + runs[0][:8]
    overlays = as_video(Session(tracker=Spy()), map(captured, frames))
    assert [each["live"] for each in overlays] == [True] * 8 + [False] * 18


@pytest.mark.parametrize(("quantum_noise", "blur_px"), [(4, 0.1), (1, 1.0)])
def test_a_motionless_scene_is_live_by_its_quantum_noise(runs, quantum_noise, blur_px):
    random, scene = np.random.default_rng(0), cv2.GaussianBlur(runs[0][20].pixels.astype("f4"), (0, 0), 1.5)
    noises = [cv2.GaussianBlur(random.normal(size=scene.shape), (0, 0), blur_px) for _ in range(8)]
    exposures = [np.rint(scene + quantum_noise * noise / noise.std()).clip(0, 255).astype("u1") for noise in noises]
    overlays = as_video(Session(tracker=Spy()), [replace(runs[0][0], pixels=pixels) for pixels in exposures])
    assert all(each["live"] for each in overlays)


def test_a_dark_screen_is_not_live_for_its_capture_noise(runs):
    screens = np.rint(np.random.default_rng(0).normal(16, 1.5, (3, 256, 256))).astype("u1")
    overlays = as_video(Session(tracker=Spy()), [replace(runs[0][0], pixels=pixels) for pixels in screens])
    assert not any(each["live"] or each["views"] for each in overlays)


def test_one_thin_moving_line_on_an_even_ground_is_live(runs):
    pictures = [cv2.line(np.full((256, 256), 200, "u1"), (0, 40 + 2 * n), (255, 200), 150, 2) for n in range(4)]
    overlays = as_video(Session(tracker=Spy()), [replace(runs[0][0], pixels=pixels) for pixels in pictures])
    assert all(each["live"] for each in overlays)


def test_a_hot_column_reaches_no_tracker_and_makes_no_frame_a_repeat(runs):
    frames = [replace(frame, pixels=frame.pixels.astype("u2")) for frame in runs[0][:5]]
    for frame in frames:
        frame.pixels[:, 25] = 65535
    overlays = as_video(Session(tracker=(tracker := Spy())), frames)
    assert all(each["live"] for each in overlays)
    assert max(views[0].pixels.max() for views in tracker.tracked) <= 255


def test_a_replayed_loop_shows_its_own_overlays_and_the_next_exposure_begins_a_run(runs):
    frames = runs[0]
    overlays = as_video(Session(tracker=(tracker := Numbering())), frames[:10] * 3 + frames[10:11], fps=15)
    assert [each["live"] for each in overlays] == [True] * 10 + [False] * 20 + [True]
    assert [each["cardiac_phase"] for each in overlays] == [*range(1, 11)] * 3 + [11]
    assert tracker.noticed.count(NewRun()) == 2


def test_the_same_file_on_a_new_connection_is_live_again(runs):
    session = Session(tracker=Spy())
    for _ in range(2):
        session.handle(NewRun())
        assert all(each["live"] for each in as_video(session, runs[0][:3]))


@pytest.mark.parametrize("reconnects", [False, True])
def test_the_last_patients_held_image_is_not_live_for_the_next(runs, reconnects, monkeypatch):
    monkeypatch.setattr(Session, "_coronary", lambda *_: Spy())
    session, held = Session(), runs[0][2:3] * 3
    as_video(session, runs[0][:2] + held)
    for message in (LoadPatient(None), LoadPatient(None), *[NewRun()] * reconnects):
        session.handle(message)
    overlays = as_video(session, held + runs[1][:1], start_s=0.2)
    assert [(each["live"], len(each["views"])) for each in overlays] == [(False, 0)] * 3 + [(True, 1)]


def test_one_held_plane_is_marked_and_the_other_is_tracked(runs):
    session = Session(tracker=(tracker := Spy()))
    for frame in runs[0][:2]:
        session.handle(replace(frame, views=2))
        overlay = session.handle(replace(frame, pixels=runs[1][0].pixels, view=1, views=2))[-1]
    assert [view.live for view in tracker.tracked[1]] == [True, False]
    assert not overlay["live"]


def test_a_changed_view_is_withdrawn_until_geometry_comes_or_the_old_view_returns(runs):
    session, old = Session(tracker=Spy()), {"geometry": runs[0][0].geometry, "geometry_carried": True, "fps": 15}
    assert {each["state"] for each in as_video(session, runs[0][:20], **old)} == {"tracking"}
    moved = as_video(session, runs[1][:5], start_s=10, **old)
    assert {(each["state"], each["reason"], len(each["views"])) for each in moved} == {("lost", VIEW_CHANGED, 0)}
    assert as_video(session, runs[0][20:], start_s=20, **old)[0]["state"] == "tracking"

    assert as_video(session, runs[1][5:6], start_s=30, **old)[0]["state"] == "lost"
    session.handle(SetGeometry(runs[1][0].geometry))
    assert {each["state"] for each in as_video(session, runs[1][6:], start_s=30.1, **old)} == {"tracking"}


def test_geometry_stated_over_a_held_image_vouches_for_the_next_exposure(runs):
    session, old = Session(tracker=Spy()), {"geometry": runs[0][0].geometry, "fps": 15}
    as_video(session, runs[0][:10], **old, geometry_carried=True)
    as_video(session, runs[0][9:10], start_s=0.7, **old)
    overlays = as_video(session, runs[1], start_s=0.8, **old, geometry_carried=True)
    assert {each["state"] for each in overlays} == {"tracking"}


def test_a_limb_that_has_moved_between_runs_is_not_a_change_of_view(runs):
    tracker = Spy()
    tracker.anatomy["solid"] = True
    session, fixed = Session(tracker=tracker), {"geometry": runs[0][0].geometry, "geometry_carried": True}
    as_video(session, runs[0][:8], **fixed)
    assert as_video(session, runs[1][:1], start_s=10, **fixed)[0]["state"] == "tracking"


def test_a_pan_is_not_a_change_of_view():
    frames = scenario(2, "pan", size_px=256).frames()
    overlays = as_video(Session(tracker=Spy()), frames, fps=15, geometry_carried=True)
    assert {each["state"] for each in overlays} == {"tracking"}


def test_a_grabber_crops_masks_and_flips():
    monitor = np.tile(np.arange(100, dtype="u1"), (80, 1))
    monitor[10:14, 15:30] = 255  # burnt-in text, partly outside the crop
    grabber = Grabber(size_px=(100, 80), crop=(20, 8, 64, 70), masks=[(12, 9, 20, 6), (0, 0, 5, 5)], flip_columns=True)
    image = grabber.cut(monitor)
    assert image.shape == (70, 64)
    assert image.max() < 100
    assert np.array_equal(image[10:], monitor[18:78, 20:84][:, ::-1])
    with pytest.raises(Refusal, match="wrong places"):
        grabber.cut(np.zeros((160, 200), "u1"))
