"""Headless Chromium for the reports' tests."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


def _is_allowed(request, allowed):
    """A page may lead to another in its folder, but may load nothing from outside itself."""
    return request.url.startswith(allowed if request.is_navigation_request() else "data:")


@contextmanager
def opened(report):
    """Yield a Playwright page showing `report`, then fail on any console error, request or broken image."""
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    address, faults = report.resolve().as_uri(), []
    allowed = report.resolve().parent.as_uri(), "data:"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda sent: _is_allowed(sent, allowed) or faults.append(sent.url))
        page.goto(address)
        yield page
        faults += page.evaluate("[...document.images].filter(image => !image.naturalWidth).map(image => image.alt)")
        browser.close()
    assert not faults
