import os
import sys
from contextlib import contextmanager

import pytest

from tests.conftest import ROOT
from tests.render.explorer.pages import settle
from tests.render.explorer.servers import serving


@pytest.fixture(scope="package")
def driver():
    """Not for the session: while it lives, no other test could run an event loop."""
    with pytest.importorskip("playwright.sync_api").sync_playwright() as started:
        yield started


@pytest.fixture(scope="package")
def chromium(driver, need):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    browser = driver.chromium.launch(executable_path=need("chromium"), args=quiet)
    return browser.new_page(has_touch=True)


@pytest.fixture(scope="package")
def firefox(driver, need, tmp_path_factory):
    """A tab of the system's own Firefox, which this channel drives by WebDriver BiDi."""
    offline = {
        "HOME": str(tmp_path_factory.mktemp("firefox")),
        "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1",
        "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1",  # or it ignores the setting that stops its updates
    }
    browser = driver.firefox.launch(
        channel="moz-firefox", executable_path=need("firefox-esr"), env=os.environ | offline
    )
    return browser.new_page()


@pytest.fixture(params=["chromium", "firefox"])
def visit(request, tmp_path):
    """Open some HTML in each browser."""
    with watched(request.getfixturevalue(request.param), tmp_path) as open_page:
        yield open_page


@pytest.fixture(params=["chromium", "firefox", "lab"])
def show(request, tmp_path):
    """Show a summary as a page in each browser, and in a notebook."""
    host = request.getfixturevalue(request.param)
    if request.param == "lab":
        yield host
    else:
        with watched(host, tmp_path) as open_page:
            yield lambda summary: open_page(summary.render("html"))


@contextmanager
def watched(page, folder):
    """Lend a tab to one test, which fails if the page logs an error or asks for anything."""
    trouble, own = [], (folder.as_uri(), "data:")
    listeners = {
        "pageerror": lambda error: trouble.append(error.message),
        "console": lambda message: trouble.append(message.text),
        "request": lambda request: request.url.startswith(own) or trouble.append(request.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)

    def open_page(html, width=1300, height=900):
        (folder / "page.html").write_text(html, encoding="utf-8")
        page.set_viewport_size({"width": width, "height": height})
        page.goto((folder / "page.html").as_uri())
        settle(page)
        return page

    yield open_page
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    if page.url.startswith(own):
        page.evaluate("localStorage.clear()")
    assert trouble == []


@pytest.fixture(scope="module")
def lab(chromium, tmp_path_factory):
    """Show a summary as the output of a cell in JupyterLab."""
    folder = tmp_path_factory.mktemp("lab")
    pytest.importorskip("jupyterlab")
    nbformat = pytest.importorskip("nbformat")
    code = "import summarize; summarize.load('shown.json')"
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)], metadata=kernel)
    nbformat.write(notebook, folder / "model.ipynb")
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    command += [
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    own = {f"JUPYTER_{name}_DIR": str(folder) for name in ("RUNTIME", "CONFIG", "DATA")}
    with serving(command, folder, "jpserver-*.json", PYTHONPATH=str(ROOT), **own) as server:
        page = chromium.context.browser.new_page(
            viewport={"width": 1300, "height": 1000}, has_touch=True
        )
        page.set_default_timeout(90_000)
        page.goto(f"{server['url']}lab/tree/model.ipynb?token={server['token']}")
        page.get_by_text("| Idle").wait_for()
        page.keyboard.press("Control+b")  # closes the side bar

        def show(summary):
            summary.save(folder / "shown.json")
            page.set_viewport_size({"width": 1300, "height": 1000})
            page.locator(".summarize-explorer").evaluate_all("all => all.map(x => x.remove())")
            page.locator(".jp-Notebook .cm-content").click()
            page.keyboard.press("Control+Enter")
            page.locator(".wire").first.wait_for(state="attached")
            page.locator(".summarize-explorer h1").click()
            return Output(page)

        yield show
        page.close()


class Output:
    """A page whose locators see only the explorer."""

    def __init__(self, page):
        self.page, self._explorer = page, page.locator(".summarize-explorer")

    def __getattr__(self, name):
        is_search = name == "locator" or name.startswith("get_by_")
        return getattr(self._explorer if is_search else self.page, name)
