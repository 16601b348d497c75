"""Wires and catheters: on the phantom through a whole session, and on drawn maps where a case must be exact."""

from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from guidance.coronary.intervention.devices import Devices
from guidance.messages import LoadPatient
from guidance.pipeline.session import Session
from guidance.vessels.features import Features
from simulators.coronary import Injection, scenario

CELL_MM = 0.5


def test_a_wire_that_advances_without_contrast_is_followed_down_its_vessel():
    case = scenario(4, "plain", side="left", seconds=6.5)
    wiring = {"guide_wire": True, "wiring_s": (4.0, 7.0), "fluoroscopy_from_s": np.inf}
    run = replace(case.runs[0], injections=(Injection(0.2, 2.2, "left"),), **wiring)
    session, misses_mm = Session(), []
    (anatomy,) = session.handle(LoadPatient(case.ct))
    for message, truth in replace(case, runs=(run,)).play():
        for overlay in session.handle(message):
            wires = [each for each in overlay["devices"] if each["kind"] == "wire"]
            passed = case.patient.wired(run, truth.time_s - run.start_s)
            assert len(wires) <= (len(passed) > 1)
            if truth.time_s - run.start_s > 5 and wires:
                tip_px, along_mm = truth.points_px[0, passed[-1]], np.diff(case.ct.points_mm[passed], axis=0)
                on_tree_mm = anatomy["branches"][wires[0]["branch"]]["points_mm"][round(wires[0]["point"])]
                misses_mm.append(
                    (
                        np.linalg.norm(wires[0]["tip_px"] - tip_px) * truth.pixel_mm[0, passed[-1]],
                        abs(wires[0]["along_mm"] - np.linalg.norm(along_mm, axis=1).sum()),
                        np.linalg.norm(on_tree_mm - case.ct.points_mm[passed[-1]]),
                    )
                )
    assert len(misses_mm) > 18 and (np.median(misses_mm, axis=0) < (1, 2, 2)).all()
    (catheter,) = (each for each in overlay["devices"] if each["kind"] == "catheter")
    assert np.linalg.norm(catheter["tip_px"] - truth.points_px[0, passed[0]]) * truth.pixel_mm[0, 0] < 5


def line_mm(*corners):
    steps = [np.linspace(a, b, round(np.hypot(*np.subtract(a, b))), endpoint=False) for a, b in pairwise(corners)]
    return np.vstack([*steps, corners[-1]])


# The diagonal bows away from the LAD and then crosses it, at (60, 70).
LAD, DIAGONAL = line_mm((60, 10), (60, 110)), line_mm((60, 25), (75, 45), (60, 70), (45, 95))


def followed(*wires_mm, frames=8, state="coasting"):
    """The devices in the last of some frames that show these lines."""
    shadow = np.zeros((256, 256), np.uint8)
    cv2.polylines(shadow, [np.int32(16 * wire / CELL_MM) for wire in wires_mm], False, 255, 1, cv2.LINE_AA, 4)
    shadow = cv2.GaussianBlur(shadow.astype(np.float32) / 255, (0, 0), 0.7)
    images = [0.3 * shadow, np.minimum(2 * shadow, 0.9), 0 * shadow]
    for image in images:
        image.flags.writeable = False
    maps = SimpleNamespace(wire=images[1], catheter=images[2], lumen=images[2])
    features = Features(shadow.shape, images[0], maps, None)
    vars(features)["tips"] = np.zeros((0, 3))
    view = SimpleNamespace(features=features, cell_mm=CELL_MM, pixel_mm=CELL_MM)
    lines = {"LAD": (None, LAD), "D1": (0, DIAGONAL)}
    branches = [
        {"name": name, "parent": parent, "points_mm": np.c_[line, 0.75 * line[:, 1]]}
        for name, (parent, line) in lines.items()
    ]
    drawn = [
        {"branch": index, "points_px": line / CELL_MM, "error95_mm": np.ones(len(line))}
        for index, (_, line) in enumerate(lines.values())
    ]
    estimate, devices = {"state": state, "views": [{"pixel_mm": CELL_MM, "branches": drawn}]}, Devices()
    return [devices.seen([view], 1 / 15, estimate, {"id": "drawn", "branches": branches}) for _ in range(frames)][-1]


def test_at_a_crossing_the_body_says_which_branch_the_tip_is_in_and_the_distance_is_in_space():
    (straight,) = followed(LAD[:61])
    (bowed,) = followed(line_mm((60, 10), (60, 25), (75, 45), (60, 70)))
    assert (straight["branch"], bowed["branch"]) == (0, 1)
    assert straight["along_mm"] == pytest.approx(60 * 1.25, abs=1)
    for wire in (straight, bowed):
        assert np.multiply(wire["tip_px"], CELL_MM) == pytest.approx((60, 70), abs=0.7)


def test_two_wires_are_told_apart_though_they_share_their_way_in():
    wires = followed(LAD[:91], line_mm((60, 10), (60, 25), (75, 45), (69, 55)))
    assert [wire["branch"] for wire in wires] == [0, 1]


@pytest.mark.parametrize("beyond_mm", [(55, 60), (35, 55)], ids=["beside the vessel", "far from any"])
def test_a_wire_that_leaves_its_vessel_is_in_none_within_half_a_second(beyond_mm):
    (wire,) = followed(line_mm((60, 10), (60, 45), beyond_mm), frames=7)
    assert (wire["branch"], wire["along_mm"], wire["off_mm"]) == (None, None, None)
    assert np.multiply(wire["tip_px"], CELL_MM) == pytest.approx(beyond_mm, abs=1)
    assert wire["outside"]["along_mm"] == pytest.approx(35 * 1.25, abs=6) and wire["outside"]["off_mm"] > 4


def test_a_lead_that_crosses_the_tree_is_no_wire_and_one_seen_by_its_tip_alone_has_to_last():
    assert not followed(line_mm((10, 80), (110, 100)), frames=30)
    assert not followed(LAD[70:], frames=3)
    assert followed(LAD[70:], frames=20)[0]["branch"] == 0
