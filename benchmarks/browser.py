"""The system's browsers under Playwright, kept off the network. The page's tests use them too."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def chromium() -> Iterator[Browser]:
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*FLAGS, "--disable-gpu"])


@contextmanager
def firefox() -> Iterator[Browser]:
    """Over WebDriver BiDi. Debian's Firefox lacks a command that Playwright 1.66 sends, and works with 1.63."""
    program = next(filter(None, map(shutil.which, ("firefox-esr", "firefox"))), None)
    with sync_playwright() as playwright:
        yield playwright.firefox.launch(channel="moz-firefox", executable_path=program)
