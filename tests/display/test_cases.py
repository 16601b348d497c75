"""A change of patient, warnings and refusals, as two displays of one room show them."""

from dataclasses import replace

import numpy as np
import pytest

from guidance.display.case import Details
from guidance.formats.recording import Recording
from guidance.geometry.carm import Geometry
from guidance.messages import Frame, LoadPatient, Reset
from guidance.server.checkpoint import Checkpoint, Saved
from tests.display.rig import MARKUP, Puppet, Theatre, frame_at
from tests.display.screen import INKED, says, until
from tests.formats.making import coronaries
from tests.server.rig import centrelines, moved, small_tree


@pytest.fixture
def other(new_page):
    return new_page()


def attend(theatre, *pages):
    for page in pages:
        page.goto(theatre.url)
        until(page, "!!document.querySelector('#label').textContent")


def drop(page, name, content):
    page.evaluate(
        """([name, text]) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([text], name));
            document.ondrop({ dataTransfer, preventDefault() {} });
        }""",
        [name, content.decode()],
    )


def click(page, words):
    page.get_by_role("button", name=words, exact=True).click()


def label(page, text):
    page.click("#label")
    page.fill("#label-text", text)
    click(page, "Set label")
    says(page, "#label", text)


def table(tree):
    rows = (f"{x},{y},{z},{branch.name}" for branch in tree.branches for x, y, z in branch.points_mm)
    return "\n".join(["x,y,z,branch", *rows]).encode()


def test_a_case_ends_whole_on_both_displays_while_the_source_holds_its_last_picture(page, other, tmp_path):
    with Theatre(recordings=tmp_path) as theatre:
        attend(theatre, page, other)
        label(page, MARKUP)
        click(page, "Record")
        says(page, "#toast", f"Recording to {tmp_path}")
        drop(page, "first.csv", table(small_tree()))
        says(page, "#question", MARKUP)
        click(page, "Same patient")
        says(other, "#ct", "first.csv")
        assert other.inner_text("#label") == MARKUP
        theatre.frame_at = lambda *_: frame_at(0)
        says(other, "h1", "Not live")
        click(other, "Hide")
        other.click("#label")

        click(page, "Patient")
        page.click("#clear")
        says(page, "#question", MARKUP)
        click(page, "End case")
        for each in (page, other):
            says(each, "#notice", "Waiting for a new exposure")
            assert not each.locator("dialog[open]").count() and each.inner_text("#label") == "Label this case"
            assert each.locator(".picture, .overlay-hidden, #recording:visible, #ct:visible").count() == 0

        click(other, "Patient")
        other.click("#clear")
        click(page, "Record")
        page.locator("#recording").wait_for()
        drop(page, "second.csv", table(small_tree(9)))
        page.locator("#labelling").wait_for()
        page.keyboard.press("Escape")
        says(other, "#toast", "CT loaded: second.csv")
        assert not other.locator("dialog[open]").count()
        other.keyboard.press("ArrowLeft")
        assert other.locator(".picture").count() == 0

        theatre.frame_at = frame_at
        says(other, ".corner.frame", "Run 0")
    files = [list(Recording(path).messages()) for path in sorted(tmp_path.iterdir(), key=lambda p: p.stat().st_mtime)]
    assert [sum(isinstance(each, LoadPatient) and bool(each.tree) for each in file) for file in files] == [0, 1, 1]
    pictures = [each.pixels for each in files[-1] if isinstance(each, Frame)]
    assert pictures and not any(np.array_equal(pixels, frame_at(0).pixels) for pixels in pictures)


def test_a_display_that_has_not_heard_of_the_change_cannot_label_the_next_case(page):
    with Theatre(Puppet(), filming=False) as theatre:
        page.add_init_script("""
            const { set } = Object.getOwnPropertyDescriptor(WebSocket.prototype, "onmessage");
            Object.defineProperty(WebSocket.prototype, "onmessage", { set(hear) {
                set.call(this, hear && ((event) => hear(window.deaf ? { data: "{}" } : event)));
            } });""")
        attend(theatre, page)
        page.click("#label")
        page.evaluate("window.deaf = true")
        theatre.command("clear_patient")
        page.fill("#label-text", "Roe")
        click(page, "Set label")
        says(page, "#toast", "has ended")
        assert theatre.room.details.label == ""


def test_questions_about_a_file_are_asked_where_it_was_dropped_and_a_warning_stays_until_answered(page, other):
    with Theatre(filming=False) as theatre:
        attend(theatre, page, other)
        label(page, "Roe")
        drop(page, "notes.vtp", b"not centrelines")
        says(page, "#toast", "notes.vtp: it cannot be read")
        assert other.inner_text("#toast") == ""
        drop(page, "ct.csv", table(moved(coronaries(), [-0.1, -0.1, 0.1])))
        says(page, "#question", "looks like centimetres")
        click(page, "Centimetres")
        says(page, "#warning", "ct.csv: the tree looks turned round")
        turned = theatre.room.status()["anatomy"]
        attend(theatre, other)
        click(other, "Turn the tree")
        page.locator("#warning").wait_for(state="hidden")
        assert theatre.room.status()["anatomy"] != turned and page.inner_text("#label") == "Roe"


def test_an_x_ray_that_lacks_distances_is_shown_with_what_is_missing(page, tmp_path):
    centrelines(tmp_path, small_tree())
    with Theatre(patient=tmp_path / "tree.vtp", filming=False) as theatre:
        lacking = Geometry(primary_deg=-30, secondary_deg=25, pixel_mm=(0.3, 0.3))
        theatre.frame_at, theatre.filming = lambda *which: replace(frame_at(*which), geometry=lacking), True
        attend(theatre, page)
        says(page, "#notice", "does not state the source–detector distance or the source–isocentre distance")
        assert page.evaluate(INKED) == [False] and "_mm" not in page.inner_text("body")


def test_a_server_that_dies_is_noticed_while_frozen_and_what_was_lost_is_said(page, tmp_path):
    with Theatre(Puppet(), recordings=tmp_path) as theatre:
        attend(theatre, page)
        click(page, "Record")
        says(page, "h1", "Tracking")
        click(page, "Plan")
        page.select_option("#branch", index=1)
        click(page, "Freeze")
        page.locator("#recording").wait_for()
    says(page, "#notice", "Frozen, not live · no connection")
    says(page, "#unrecorded", "may have stopped recording")
    assert page.locator("#recording").is_hidden()
    page.click("#mark")
    says(page, "#toast", "the server does not answer")
    with Theatre(Puppet(), port=theatre.port):
        says(page, "#lost", "Its pictures and target are gone")
        says(page, "#unrecorded", f"What was recorded is in {tmp_path}")


def test_an_interrupted_case_is_offered_by_name_and_comes_back_with_its_label(page, tmp_path):
    Checkpoint(tmp_path, "room", [Reset()]).prepare(Saved((Reset(),), Details(label=MARKUP)))()
    with Theatre(Puppet(), filming=False, state=tmp_path) as theatre:
        attend(theatre, page)
        says(page, "#offer", MARKUP)
        click(page, "Resume it")
        says(page, "#label", MARKUP)
        page.locator("#offer").wait_for(state="hidden")


def test_the_label_is_confirmed_after_a_pause_and_the_traces_stop_with_the_x_rays(page, monkeypatch):
    puppet = Puppet()
    puppet.says = {"heart_rate_bpm": 64}
    with Theatre(puppet) as theatre:
        attend(theatre, page)
        label(page, "Roe")
        says(page, "#heart-rate", "64")
        theatre.frame_at = lambda *_: frame_at(0)
        with monkeypatch.context() as patch:
            patch.setattr("guidance.server.case.LONG_PAUSE_S", 0.5)
            says(page, "#confirmation:visible", "Roe")
        says(page, "#heart-rate", "–")
        page.click("#confirm")
        page.locator("#confirmation").wait_for(state="hidden")
