"""The live page in a real browser, against a real room."""

import numpy as np
import pytest

from guidance.messages import ChooseTree, Reset, StartAt
from tests.display.rig import BACKGROUND, MARKUP, VESSEL, Puppet, Theatre, frame_at, vessel_px
from tests.display.screen import INKED, darkness, ink, middles, photograph, says, until, watch

STEADIED = """async (found) => {
    const tips = new (await import("./static/catheter.js")).SteadyTips();
    return found.map((seen, frame) => {
        const views = [{ branches: [{ branch: 0, points_px: [[10 * frame, 0]] }] }];
        const devices = seen ? [{ kind: "catheter", view: 0, tip_px: [10 * frame + 5, 0] }] : [];
        return tips.steadied({ views, devices }).devices[0]?.tip_px[0] ?? null;
    });
}"""


@pytest.fixture
def puppet():
    return Puppet(MARKUP)


@pytest.fixture
def theatre(puppet):
    with Theatre(puppet) as theatre:
        yield theatre


def freeze(page, *keys):
    page.keyboard.press("Space")
    says(page, "h1", "Frozen")
    for key in keys:
        page.keyboard.press(key)


def has_touch(page):
    return page.context.browser.browser_type.name == "chromium"


def offsets_px(page, plane=0):
    """On the screen, from the vessel to the line that is drawn over it."""
    page.keyboard.press("h")
    vessel = darkness(photograph(page, plane))
    page.keyboard.press("h")
    offsets = middles(np.ptp(photograph(page, plane), axis=2).clip(10) - 10) - middles(vessel)
    whole = (vessel[[0, -1]] < 0.2).all(axis=0)  # where the screen's edge cuts the vessel, its middle is elsewhere
    return offsets[np.isfinite(offsets) & whole]


def test_overlay_lies_on_the_vessel_at_two_zooms_and_two_window_sizes(page, theatre):
    watch(page, theatre)
    freeze(page, "4")
    for width, height in ((1180, 820), (1920, 1080)):
        page.set_viewport_size({"width": width, "height": height})
        for keys in (["0"], ["+"] * 4 + ["Shift+ArrowUp", "Shift+ArrowUp", "Shift+ArrowRight"]):
            for key in keys:
                page.keyboard.press(key)
            offsets = offsets_px(page)
            assert len(offsets) > 500
            # Half a pixel of the X-ray, the usual slip, is 0.9 to 3 pixels of these screens.
            assert abs(np.median(offsets)) < 0.5
            assert np.percentile(abs(offsets), 95) < 2.5


def test_live_overlay_belongs_to_the_frame_under_it_on_both_planes(page, puppet):
    with Theatre(puppet, views=2) as theatre:
        watch(page, theatre)
        page.keyboard.press("4")
        checked = 0
        for plane in (0, 1) * 20:
            photo = photograph(page, plane)
            if ink(photo).sum() > 300:  # on a busy machine it may have been withdrawn
                # The vessel jumps by 30 pixels a frame, and shows through the line as a darker green.
                assert np.median(photo[ink(photo)][:, 0]) < 0.4 * (VESSEL + BACKGROUND) / 2 + 20
                checked += 1
            if checked == 4:
                break
        assert checked == 4


def test_overlay_goes_with_the_server_and_returns_with_it(page, puppet):
    with Theatre(puppet) as theatre:
        watch(page, theatre)
        until(page, f"({INKED})()[0]")
    says(page, "#notice", "Overlay withdrawn")
    says(page, "h1", "Offline")
    assert not ink(photograph(page)).any()
    with Theatre(puppet, port=theatre.port):
        says(page, "h1", "Tracking")
        until(page, f"({INKED})()[0]")


def test_page_withdraws_the_overlay_by_itself_when_the_server_hangs(page, theatre):
    watch(page, theatre)
    # Timers fire in the order in which they fall due, so this holds however slow the machine is.
    page.evaluate(f"""() => {{
        let timer;
        new MutationObserver(() => {{
            clearTimeout(timer);
            timer = setTimeout(() => (window.inkedLate = ({INKED})()[0]), 501);
        }}).observe(document.querySelector(".corner.frame"), {{ childList: true }});
    }}""")
    page.wait_for_timeout(300)
    with theatre.hung():
        page.evaluate("window.inkedLate = undefined")
        says(page, "#notice", "Overlay withdrawn")
        page.wait_for_timeout(600)
        assert page.evaluate(INKED) == [False]
        assert not page.evaluate("window.inkedLate")
    says(page, "h1", "Tracking")


def test_browser_that_stalls_never_shows_the_frames_it_missed(page, theatre):
    watch(page, theatre)
    page.evaluate("""() => new Promise((resolve) => {
        const caption = document.querySelector(".corner.frame");
        const number = () => Number(caption.textContent.split(" ").at(-1));
        for (const end = performance.now() + 1500; performance.now() < end; );
        window.before = number();
        new MutationObserver(() => resolve(window.after ??= number())).observe(caption, { childList: true });
    })""")
    before, after = page.evaluate("[before, after]")
    assert theatre.sent_s[after] - theatre.sent_s[before] > 1.0


def test_states_differ_in_word_shape_and_colour(page, theatre, puppet):
    watch(page, theatre)
    look = """[document.querySelector(".headline path").getAttribute("d"),
        getComputedStyle(document.querySelector("h1")).color]"""
    cases = {
        "Tracking": {"reason": "one"},
        "Coasting": {"state": "coasting", "reason": "two"},
        "Searching": {"state": "searching", "reason": "three"},
        "Lost": {"state": "lost", "reason": "four"},
        "Low": {"reliability": 0.899, "hidden_reliability": 0.42, "reason": MARKUP},
    }
    looks = []
    for word, puppet.says in cases.items():
        says(page, ".reason", puppet.says["reason"])
        showing = f"document.querySelector('.readout').innerText.includes('{word}') && (window.look = {look})"
        until(page, showing)
        looks.append(page.evaluate("look"))
    assert [len(set(kind)) for kind in zip(*looks, strict=True)] == [5, 5]
    freeze(page)
    assert page.locator(".gauge output").all_inner_texts() == ["89", "42"]


def test_no_pile_of_layers_hides_a_wire_and_the_unseen_stretch_looks_different(page, theatre, puppet):
    puppet.seen = np.arange(120) < 60
    theatre.frame_at = lambda *which: frame_at(*which, thickness=1)
    watch(page, theatre)
    page.wait_for_timeout(300)
    freeze(page, "2", "3", "+", "h")
    bare = photograph(page)
    page.keyboard.press("h")
    covered = photograph(page)
    page.evaluate("document.querySelector('.picture').style.filter = 'brightness(0)'")
    on_black = photograph(page)
    wire = darkness(bare) > 0.3
    assert on_black.any(axis=2)[wire].all()
    assert np.median((covered - on_black)[wire] / bare[wire]) > 0.38

    left, right = (half[ink(half)].mean(axis=0) for half in (covered[:, :300], covered[:, -300:]))
    assert left[1] > left[0] + 30 and right[0] > right[1] + 20


def test_freeze_steps_back_through_frames_and_window_changes_the_greys(page, theatre):
    watch(page, theatre)
    page.wait_for_timeout(800)
    freeze(page)
    newest = page.inner_text(".corner.frame")
    page.keyboard.press("ArrowLeft")
    says(page, "#notice", "1 back")
    until(page, f"document.querySelector('.corner.frame').textContent !== '{newest}'")
    assert int(page.inner_text(".corner.frame").split()[-1]) < int(newest.split()[-1])

    for key in "}" * 5 + "[":
        page.keyboard.press(key)
    level, width = 0.53, 0.7
    assert np.median(photograph(page)) == pytest.approx(255 * (((BACKGROUND + 3.5) / 255 - level) / width + 0.5), abs=3)
    page.keyboard.press("Escape")
    says(page, "h1", "Tracking")


def test_two_fingers_zoom(page, theatre):
    if not has_touch(page):
        pytest.skip("Playwright has no fingers in Firefox")
    watch(page, theatre)
    touch = page.context.new_cdp_session(page)
    for kind, gap in (("touchStart", 50), ("touchMove", 75), ("touchMove", 100)):
        fingers = [{"x": 700 + side * gap, "y": 400, "id": side + 1} for side in (-1, 1)]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    says(page, ".adjustments", "Zoom 2.0×")


def test_target_and_best_views_of_a_picked_stretch(page, theatre):
    watch(page, theatre)
    freeze(page, "v", "4")
    assert page.locator("#branch option").all_inner_texts()[1] == MARKUP
    page.select_option("#branch", index=1)
    says(page, "#best button", "°")
    page.click("#mark")
    page.locator("#unmark").wait_for()

    photo, box = photograph(page), page.locator(".picture").bounding_box()
    ring = np.argwhere((photo[..., 0] - photo[..., 2] > 80) & (photo[..., 1] - photo[..., 2] > 80)).mean(axis=0)[::-1]
    corner = page.locator(".viewport").bounding_box()
    frame = int(page.locator(".corner.frame").text_content().split()[-1])
    expected = (vessel_px(frame)[60] + 0.5) * box["width"] / 512 + [box["x"] - corner["x"], box["y"] - corner["y"]]
    assert ring + 0.5 == pytest.approx(expected, abs=1.5)


def test_a_catheters_tip_is_marked_on_its_own_plane_and_left_uncovered(page, puppet):
    puppet.says = {"devices": [{"kind": "catheter", "view": 1, "tip_px": (100.0, 330.0), "tip95_mm": 3.0}]}
    with Theatre(puppet, views=2) as theatre:
        watch(page, theatre)
        page.keyboard.press("1")
        page.keyboard.press("4")
        until(page, f"({INKED})()[1]")
        freeze(page)
        assert page.evaluate(INKED) == [False, True] and page.locator(".wire").count() == 0
        marked = photograph(page, 1)
        page.keyboard.press("h")
        changed = np.argwhere(abs(marked - photograph(page, 1)).max(axis=2) > 10)[:, ::-1] + 0.5
        box, corner = (page.locator(part).nth(1).bounding_box() for part in (".picture", ".viewport"))
    tip = np.array([100.5, 330.5]) * box["width"] / 512 + [box["x"] - corner["x"], box["y"] - corner["y"]]
    assert changed.mean(axis=0) == pytest.approx(tip, abs=1.5) and np.linalg.norm(changed - tip, axis=1).min() > 4


def test_a_tip_that_few_frames_show_is_not_marked_and_one_that_a_frame_misses_moves_with_the_tree(page, theatre):
    page.goto(theatre.url)
    columns = page.evaluate(STEADIED, [1, 0, 0, 0, 1, 1, 1, 0, 1, 0, 0, 0])
    assert columns == [None] * 6 + [65, 75, 85, 95, None, None]


def test_commands_reach_the_tracker_and_the_recorder(page, puppet, tmp_path):
    with Theatre(puppet, recordings=tmp_path) as theatre:
        watch(page, theatre)
        page.keyboard.press("p")
        for side in ("right", "graft"):
            page.get_by_role("button", name=side.title()).click()
            page.locator(f"#tree [value={side}][aria-pressed=true]").wait_for()
        page.click("#reset")
        page.keyboard.press("p")
        page.click("#start-at")
        box = page.locator(".picture").bounding_box()
        tap = page.touchscreen.tap if has_touch(page) else page.mouse.click
        tap(box["x"] + box["width"] / 4, box["y"] + box["height"] / 2)
        page.get_by_role("button", name="Record").click()
        page.locator("#recording").wait_for()
    heard = {type(message): message for message in puppet.noticed}
    assert [each.side for each in puppet.noticed if isinstance(each, ChooseTree)][-2:] == ["right", "graft"]
    assert Reset in heard
    assert heard[StartAt].point_px == pytest.approx((127.5, 199.5), abs=1)
    assert len(list(tmp_path.glob("*.mcap"))) == 1


def test_a_roadmap_has_its_outline_its_name_its_place_in_the_list_and_a_3d_tree_to_plan_on(page):
    puppet = Puppet("LAD")
    in_depth = puppet.anatomy | {"id": "in depth", "source": "reconstruction"}
    puppet.anatomy |= {"source": "angiogram", "reconstruction": in_depth}
    views = [({"primary_deg": -30, "secondary_deg": 25}, ["left", "right"], True), ({}, ["left"], False)]
    puppet.says["stored_views"] = [
        {"number": number, "geometry": geometry, "sides": sides, "present": present}
        for number, (geometry, sides, present) in enumerate(views)
    ]
    with Theatre(puppet) as theatre:
        page.add_init_script("CanvasRenderingContext2D.prototype.fillText = (text) => (window[text] = true)")
        watch(page, theatre)
        says(page, ".stored [aria-current=true]", "CRA 25° · left and right")
        says(page, ".stored [aria-current=false]", "View 2 · left")
        says(page, "[aria-pressed=true]", "Outline")
        until(page, "window.LAD")
        page.keyboard.press("v")
        page.select_option("#branch", "LAD")
        page.locator("#best button").first.wait_for()
