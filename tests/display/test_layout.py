"""Nothing that must be read is clipped or squeezed away, on the screens that rooms have."""

import re

from tests.display.rig import Puppet, Theatre
from tests.display.screen import INKED, says, until, watch

SCREENS = ((1024, 690), (1024, 768), (1180, 740), (1366, 650), (1366, 768), (1920, 1080), (768, 1024), (820, 1180))
CLIPPED = """[...document.querySelectorAll(
    ".corner.angles, .tool, .timing, .legend, #angle-map, #best, .wire, .stent, header > *")]
    .filter((each) => {
        const own = each.getBoundingClientRect();
        const room = each.closest(".viewport, .status, .planning, body").getBoundingClientRect();
        return own.width && (own.left < room.left - 1 || own.right > room.right + 1 || own.bottom > room.bottom + 1);
    }).map((each) => each.className || each.id)"""


def test_biplane_fits_every_screen_with_and_without_the_3d_views(page):
    with Theatre(Puppet(), views=2) as theatre:
        watch(page, theatre)
        page.keyboard.press("Space")
        theatre.filming = False
        page.keyboard.press("v")
        page.select_option("#branch", index=1)
        says(page, "#best button", "°")
        for part, least_px in (("#tree3d", 200), ("#heartbeat", 30)):
            for width, height in SCREENS:
                page.set_viewport_size({"width": width, "height": height})
                assert page.evaluate(CLIPPED) == [], (width, height)
                assert page.evaluate("document.body.scrollWidth") <= width
                assert page.locator(part).bounding_box()["height"] >= least_px, (width, height)
                assert page.locator(".legend").is_visible()
            page.keyboard.press("v")


def test_the_angle_map_gives_figures_for_the_c_arm_and_for_a_tap_within_its_reach(page):
    with Theatre(Puppet()) as theatre:
        watch(page, theatre)
        page.keyboard.press("v")
        page.select_option("#branch", index=1)
        says(page, "#best .beam", "RAO 30°")
        assert page.inner_text("#best .beam").count("%") == 2
        eye = page.inner_text("#eye")
        page.click("#angle-map", position={"x": 55, "y": 20})
        assert (page.inner_text("#eye"), page.locator("#best .tapped").count()) == (eye, 0)
        page.click("#angle-map")
        says(page, "#best .tapped", "%")
        says(page, "#eye", "0°")

        page.add_init_script("window.fetch = () => Promise.reject(new TypeError())")
        page.reload()
        says(page, "h1", "Tracking")
        page.keyboard.press("v")
        page.select_option("#branch", index=1)
        says(page, "#toast", "has not rated the views")


def test_the_buttons_that_a_first_pick_brings_up_ignore_the_second_tap_of_a_double_tap(page):
    with Theatre(Puppet()) as theatre:
        page.add_init_script("{ const wait = setTimeout; setTimeout = (act, ms) => wait(act, ms === 500 ? 1e6 : ms) }")
        watch(page, theatre)
        page.keyboard.press("v")
        for _ in range(30):  # the vessel swings in and out of a finger's reach
            page.click("#tree3d")
            if page.locator(".planning.picked").count():
                break
        says(page, "#best", "°")
        mark = page.locator("#mark").bounding_box()
        page.mouse.click(mark["x"] + 9, mark["y"] + 9)
        page.wait_for_timeout(300)
        assert theatre.room.status()["commands"] == 0


def test_keys_belong_to_an_open_box_and_pointing_waits_for_its_tap(page):
    with Theatre(Puppet()) as theatre:
        page.add_init_script("{ const wait = setTimeout; setTimeout = (act, ms) => wait(act, ms > 5000 ? 0 : ms) }")
        watch(page, theatre)
        page.keyboard.press("p")
        page.click("#tree [value=left]")
        page.keyboard.press("Space")
        page.keyboard.press("Escape")
        until(page, "!document.querySelector('dialog[open]')")
        assert page.locator("[title^=Freeze]").get_attribute("aria-pressed") == "false"
        page.keyboard.press("p")
        page.click("#start-at")
        page.wait_for_timeout(100)
        assert page.locator("#pointing").is_visible()


def test_a_room_of_bones_shows_their_motion_and_offers_nothing_coronary(page):
    puppet = Puppet("tibia")
    puppet.anatomy |= {"source": "bone", "solid": True}
    puppet.says = {"kinematics": {"tibia_flexion_deg": 31.24, "tibia_medial_space_mm": 4.0}}
    with Theatre(puppet, filming=False) as theatre:
        page.goto(theatre.url)
        says(page, "#source", "Bone")
        page.keyboard.press("p")
        assert page.locator("#patient .row:visible button").all_inner_texts() == ["Reset", "End case…"]
        theatre.filming = True
        says(page, ".kinematics", "Flexion31.2°Medial joint space4.0mm")
        assert page.locator(".meaning").is_visible()


def test_an_anatomy_that_the_page_has_never_heard_of_is_drawn_with_no_word_of_the_others(page):
    puppet = Puppet("trachea")
    puppet.anatomy["source"] = "airways"
    with Theatre(puppet) as theatre:
        watch(page, theatre)
        until(page, f"({INKED})()[0]")
        page.keyboard.press("p")
        assert page.inner_text("#source") == "Airways"
        assert not re.search(r"\bCT\b|(?i:bone|contrast|vessel|heart|catheter)", page.inner_text("body"))
