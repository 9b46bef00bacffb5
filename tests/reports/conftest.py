"""A real browser, offline."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    """Open a report away from its folder. Any request, error or dialog fails the test."""
    page, faults = browser.new_page(offline=True), []
    address = (tmp_path / "alone.html").as_uri()
    allowed = [address, "data:", "blob:"]
    page.on("request", lambda r: r.url.startswith(tuple(allowed)) or faults.append(r.url))
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))

    def open_report(folder, in_place=None):
        """``in_place`` names a page to open where it is, with its links."""
        if in_place:
            allowed.append(folder.as_uri())
        else:
            shutil.copy(folder / "report.html", tmp_path / "alone.html")
        page.goto((folder / in_place).as_uri() if in_place else address)
        assert page.evaluate("[...document.images].every(each => each.naturalWidth > 0)")
        return page

    yield open_report
    page.close()
    assert not faults
