"""A real Chromium, for the tests and benchmarks of the review page and the report."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
BROWSER_MARKS = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")]
expect.set_options(timeout=30_000)


@contextmanager
def open_browser_context(**options):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
        )
        yield browser.new_context(**options)


@contextmanager
def forbid_script_errors(page):
    errors = []

    def record_error(error):
        errors.append(error)

    page.on("pageerror", record_error)
    yield
    page.remove_listener("pageerror", record_error)
    assert not errors
