"""What is really on the screen, from screenshots."""

import cv2
import numpy as np

from tests.display.rig import BACKGROUND, VESSEL

INKED = """() => [...document.querySelectorAll(".lines")].map((canvas) => {
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    copy.drawImage(canvas, 0, 0);
    return new Uint32Array(copy.getImageData(0, 0, canvas.width, canvas.height).data.buffer).some(Boolean);
})"""
HIDE_CAPTIONS = """() => {
    const sheet = new CSSStyleSheet();
    sheet.replaceSync(".corner, #notice, .stage::after, .planes::after { opacity: 0 }");
    document.adoptedStyleSheets = [sheet];
}"""


def until(page, expression):
    """Playwright's own wait_for_function needs eval, which the page's security policy forbids."""
    for _ in range(1200):
        if page.evaluate(expression):
            return
        page.wait_for_timeout(50)
    raise AssertionError(f"never true: {expression}")


def says(page, selector, text):
    page.locator(selector, has_text=text).first.wait_for()


def photograph(page, plane=0):
    """RGB, as integers, without the captions."""
    page.evaluate(HIDE_CAPTIONS)
    png = page.screenshot(clip=page.locator(".viewport").nth(plane).bounding_box(), caret="initial")
    return cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR)[..., ::-1].astype(int)


def ink(photo):
    return np.ptp(photo, axis=2) > 40


def middles(weights):
    """For each column of the screen, the row of the centre of the weights, or NaN."""
    totals = weights.sum(axis=0)
    return np.where(totals > 0, np.arange(len(weights)) @ weights / np.maximum(totals, 1e-9), np.nan)


def darkness(photo):
    """How much of each pixel the vessel covers. The black beside the picture is no vessel."""
    grey = photo[..., 1]
    inside = cv2.erode((grey > VESSEL / 2).astype(np.uint8), np.ones((15, 15), np.uint8))
    return np.clip((BACKGROUND - 15 - grey) / (BACKGROUND - VESSEL), 0, 1) * inside


def watch(page, theatre):
    page.goto(theatre.url)
    says(page, "h1", "Tracking")
