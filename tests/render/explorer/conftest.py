import sys

import pytest

from tests.conftest import ROOT
from tests.render.explorer.servers import serving


@pytest.fixture(scope="module")
def browser(need):
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        yield driver.chromium.launch(executable_path=need("chromium"), args=quiet)


@pytest.fixture
def visit(browser, tmp_path):
    """Open some HTML. The test fails if the page logs an error or asks for anything."""
    page, trouble = browser.new_page(viewport={"width": 1300, "height": 900}, has_touch=True), []
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: trouble.append(message.text))
    page.on(
        "request", lambda r: r.url.startswith((tmp_path.as_uri(), "data:")) or trouble.append(r.url)
    )

    def open_page(html):
        (tmp_path / "page.html").write_text(html, encoding="utf-8")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield open_page
    page.close()
    assert trouble == []


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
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
        page = browser.new_page(viewport={"width": 1300, "height": 1000}, has_touch=True)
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
