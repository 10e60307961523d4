"""Headless Chromium for the reports' tests."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def opened(report):
    """Yield a Playwright page showing `report`, then fail on any console error, request or broken image."""
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    address, faults = report.resolve().as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda sent: sent.url.startswith((address, "data:")) or faults.append(sent.url))
        page.goto(address)
        yield page
        faults += page.evaluate("[...document.images].filter(image => !image.naturalWidth).map(image => image.alt)")
        browser.close()
    assert not faults
