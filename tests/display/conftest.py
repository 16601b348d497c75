import pytest

from benchmarks.browser import chromium


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright runs, its event loop keeps asynchronous tests from starting theirs."""
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Fails its test on any error in the console. Redialling a server that a test has stopped is not one."""
    page = browser.new_page(viewport={"width": 1180, "height": 820}, has_touch=True)
    page.set_default_timeout(40_000)
    page.complaints = []
    page.on("pageerror", lambda error: page.complaints.append(str(error)))
    page.on("console", lambda line: line.type in ("error", "warning") and page.complaints.append(line.text))
    yield page
    page.close()
    assert [text for text in page.complaints if not text.startswith("WebSocket connection to")] == []
