import shutil

import pytest


@pytest.fixture(scope="session")
def chromium():
    pytest.importorskip("playwright")
    return shutil.which("chromium") or pytest.skip("needs chromium: apt-get install chromium")


@pytest.fixture(scope="module")  # Playwright's event loop must be gone before other tests run.
def browser(chromium):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page from a file. The test fails if the page logs, throws, asks or fetches."""
    incidents, tabs = [], []

    def show(page, *, width=1360, fragment="", **options):
        path = tmp_path / f"report{len(tabs)}.html"
        path.write_text(page, encoding="utf-8")
        tab = browser.new_page(viewport={"width": width, "height": 900}, offline=True, **options)
        tabs.append(tab)
        tab.incidents = incidents
        tab.on("console", lambda message: incidents.append(message.text))
        tab.on("pageerror", lambda error: incidents.append(str(error)))
        tab.on("dialog", lambda dialog: (incidents.append(dialog.message), dialog.dismiss()))
        tab.on(
            "request",
            lambda request: request.url.startswith(path.as_uri()) or incidents.append(request.url),
        )
        tab.goto(path.as_uri() + fragment)
        tab.evaluate(
            "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
        )
        return tab

    yield show
    for tab in tabs:
        tab.close()
    assert incidents == []
