"""Marking, measuring and correcting in a real browser, with the real tracker, on a desktop and on a tablet."""

from dataclasses import replace

import numpy as np
import pytest

from guidance.exports.results import open_results
from guidance.geometry.curves import arc_length
from guidance.messages import LoadPatient
from guidance.pipeline.offline import Study
from simulators.coronary import scenario
from tests.display.rig import MARKUP, Puppet, Theatre, vessel_px
from tests.display.screen import photograph, says, until, watch
from tests.display.test_layout import CLIPPED, SCREENS


@pytest.fixture(scope="module")
def injection():
    case = scenario(2, "plain", size_px=256, seconds=2.4, side="left")
    branches = (replace(branch, name=f"{MARKUP} {index}") for index, branch in enumerate(case.ct.branches))
    return replace(case.ct, branches=tuple(branches)), list(case.frames())


def dragged(page, start, stop, finger):
    if not finger:
        page.mouse.move(*start)
        page.mouse.down()
        page.mouse.move(*stop, steps=2)
        return page.mouse.up()
    touch = page.context.new_cdp_session(page)
    for kind, points in (("touchStart", [start]), ("touchMove", [stop]), ("touchEnd", [])):
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y} for x, y in points]})


def on_screen(page, point_px):
    box = page.locator(".picture").bounding_box()
    return ((point_px + 0.5) * box["width"] / 256 + [box["x"], box["y"]]).tolist()


@pytest.mark.parametrize("screen", [(1920, 1080), (820, 1180)], ids=["desktop", "tablet"])
def test_an_operator_marks_measures_corrects_and_undoes_and_the_recording_replays_it(page, injection, screen, tmp_path):
    (tree, frames), tablet = injection, screen[0] < screen[1]
    finger = tablet and page.context.browser.browser_type.name == "chromium"
    tap = page.touchscreen.tap if finger else page.mouse.click
    page.set_viewport_size({"width": screen[0], "height": screen[1]})
    with Theatre(filming=False, record=tmp_path / "case.mcap") as theatre:
        theatre.call(lambda: theatre.room.submit(LoadPatient(tree)))
        page.goto(theatre.url)
        coming = iter(frames)

        def filmed():
            """The overlay of a new frame, which the page has frozen."""
            for frame in coming:
                theatre.play([frame])
                if frame.index > 20:
                    page.keyboard.press("Space")
                    page.wait_for_timeout(150)
                    if page.inner_text(".corner.frame").endswith(f" {frame.index}"):
                        return theatre.room.endpoints[0].feed._instant.overlay
                    page.keyboard.press("Escape")

        says(page, "#source", "CT")
        lines = {each["branch"]: each["points_px"] for each in filmed()["views"][0]["branches"]}
        main, twig = max(lines, key=lambda index: len(lines[index])), max(lines)
        if page.locator(".planning").is_hidden():
            page.keyboard.press("v")
        page.wait_for_timeout(100)
        tap(*on_screen(page, lines[main][-40]))
        page.click("#mark")
        page.click("#plan")
        says(page, ".stent h2", f"Stent in {MARKUP} {main}")
        (before,) = theatre.room.details.marked.values()
        assert before["target"]["branch"] == main
        box = page.locator(".landing").last.bounding_box()
        start = box["x"] + box["width"] / 2, box["y"] + 40
        dragged(page, start, (start[0] + 40, start[1]), finger)
        until(page, "!document.querySelector('.stent .figures').innerText.includes('–')")
        (after,) = theatre.room.details.marked.values()
        assert 3 < after["stent"]["length_mm"] - before["stent"]["length_mm"] < 9
        figures = [float(text) for text in page.locator(".stent output").all_inner_texts()]
        names = ("length_mm", "proximal_mm", "distal_mm", "minimum_mm")
        assert figures == pytest.approx([after["stent"][name] for name in names], abs=0.11)
        photo, corner = photograph(page), page.locator(".viewport").bounding_box()
        yellow = np.argwhere((photo[..., :2].min(axis=2) - photo[..., 2]) > 80)[:, ::-1] + [corner["x"], corner["y"]]
        distal = on_screen(page, lines[main][round(after["stent"]["marks"][1]["point"])])
        assert np.linalg.norm(yellow - distal, axis=1).min() < 15

        page.get_by_role("button", name="Correct").click()
        tap(*on_screen(page, lines[twig][-3]))
        page.get_by_role("button", name=f"Delete {MARKUP} {twig}").click()
        says(page, "#corrected", "deleted")
        assert twig not in [each["branch"] for each in filmed()["views"][0]["branches"]]
        page.click("#undo-last")
        page.locator("#corrected").wait_for(state="hidden")
        lines = {each["branch"]: each["points_px"] for each in filmed()["views"][0]["branches"]}

        page.keyboard.press("c")
        page.wait_for_timeout(100)
        dragged(page, on_screen(page, lines[twig][-3]), on_screen(page, lines[twig][-3] + [8, 0]), finger)
        says(page, "#corrected", "moved")
        filmed()
        page.keyboard.press("c")
        page.click("#again")
        says(page, "#corrected", "again")
        assert theatre.room.details.corrections == ("DragPoint", "StartAgain")
        live = filmed()

    with open_results(report=tmp_path / "report.html") as results:
        for step in Study([tmp_path / "case.mcap"]):
            results.add(step)
    assert step.record["stent"] == live["stent"] == after["stent"]
    for replayed, published in zip(step.record["views"][0]["branches"], live["views"][0]["branches"], strict=True):
        np.testing.assert_array_equal(replayed["points_px"], published["points_px"])
    page.goto((tmp_path / "report.html").as_uri())
    says(page, ".stent .length", f"{after['stent']['length_mm']:.1f}")


def test_a_wires_figures_and_its_alarms_fit_every_screen_beside_a_stent(page):
    puppet = Puppet(MARKUP)
    placed = {"branch": 0, "point": 20.0, "along_mm": 18.2, "along95_mm": 1.6, "off_mm": 0.4, "off95_mm": 1.5}
    wire = {"kind": "wire", "view": 0, "tip_px": (130.0, 100.0), "outside": None}
    puppet.says = {"devices": [wire | placed]}
    with Theatre(puppet) as theatre:
        watch(page, theatre)
        theatre.command("mark_target", anatomy="puppet", branch=0, point=60)
        theatre.command("plan_stent", anatomy="puppet", marks=[{"branch": 0, "point": 60}])
        to_go_mm = arc_length(puppet.anatomy["branches"][0]["points_mm"][20:61])[-1]
        says(page, ".wire", f"Wire in {MARKUP}From the ostium18±2 mmTo the target{to_go_mm:.0f}mm")
        left = {"branch": 0, "point": 9.0, "along_mm": 9.0, "off_mm": 4.8}
        puppet.says = {"devices": [wire | dict.fromkeys(placed) | {"outside": left}]}
        says(page, ".wire[data-tone=lost]", "Wire outside")
        page.keyboard.press("Space")
        theatre.filming = False
        page.keyboard.press("v")
        for width, height in SCREENS:
            page.set_viewport_size({"width": width, "height": height})
            assert page.evaluate(CLIPPED) == [], (width, height)
            assert page.locator(".strip").bounding_box()["height"] >= 100


def test_a_target_marked_on_a_frozen_picture_of_an_earlier_roadmap_is_found_on_the_present_one(page):
    puppet = Puppet()
    puppet.anatomy["source"] = "angiogram"
    with Theatre(puppet) as theatre:
        watch(page, theatre)
        page.keyboard.press("Space")
        says(page, "h1", "Frozen")
        branches = [branch | {"points_mm": branch["points_mm"] + 5} for branch in puppet.anatomy["branches"]]
        puppet.anatomy = puppet.anatomy | {"id": "later", "branches": branches}
        page.keyboard.press("v")
        page.wait_for_timeout(400)
        frame, box = int(page.inner_text(".corner.frame").split()[-1]), page.locator(".picture").bounding_box()
        page.mouse.click(*((vessel_px(frame)[50] + 0.5) * box["width"] / 512 + [box["x"], box["y"]]))
        page.click("#mark")
        page.locator("#unmark").wait_for()
        points = {name: marked["target"]["point"] for name, marked in theatre.room.details.marked.items()}
        assert points == pytest.approx({"puppet": 50, "later": 50}, abs=1)
