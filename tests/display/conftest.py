import os
import re

import pytest

from benchmarks.browser import chromium, firefox

BROWSERS = {"chromium": chromium, "firefox": firefox}
EXPECTED = re.compile(
    r"WebSocket connection to|Failed to load resource: (.*status of 400|net::ERR_CONNECTION)"
    r"|Firefox can’t establish a connection|The connection to ws:\S+ was interrupted"
    r"|.*blocked an inline style.*sha256-YjaKGiklmzC6"  # the one that Playwright adds for a screenshot
)


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright runs, its event loop keeps asynchronous tests from starting theirs."""
    with BROWSERS[os.environ.get("TEST_BROWSER", "chromium")]() as launched:
        yield launched


@pytest.fixture
def new_page(browser):
    """Fails its test on any error in the console. A request that is refused or unanswered is not one."""
    pages, complaints = [], []

    def opened():
        page = browser.new_page(viewport={"width": 1180, "height": 820}, has_touch=True)
        page.set_default_timeout(40_000)
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("console", lambda line: line.type in ("error", "warning") and complaints.append(line.text))
        pages.append(page)
        return page

    yield opened
    for page in pages:
        page.close()
    assert [text for text in complaints if not EXPECTED.match(text)] == []


@pytest.fixture
def page(new_page):
    return new_page()


def pytest_itemcollected(item):
    if (
        "browser" in item.fixturenames and item.path.name != "test_demo.py"
    ):  # which is slow, and adds nothing of the page
        item.add_marker("browser")
