"""Pages in the system's Chromium, with the network off."""

import os
import shutil
from contextlib import contextmanager

import pytest


def chromium_path():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        assert not os.environ.get("CI"), "CI must have Chromium"
        pytest.skip("Chromium is not installed")
    return path


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = chromium_path()
    with sync_playwright() as playwright:
        unresolved = "--host-resolver-rules=MAP * ~NOTFOUND"
        with playwright.chromium.launch(executable_path=path, args=[unresolved]) as browser:
            yield browser


@contextmanager
def opened(browser, path, width=1000, **settings):
    """Fails if a script does, if the page's policy stops anything, or if it asks for a file."""
    size, faults = {"width": width, "height": 800}, []
    with browser.new_context(offline=True, viewport=size, **settings) as context:
        page, own = context.new_page(), ("data:", "blob:", path.as_uri())
        page.set_default_timeout(90_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request))
        page.goto(path.as_uri())
        page.wait_for_selector("#loading", state="detached")
        yield page
    assert not faults
