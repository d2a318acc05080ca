"""The size of the explorer's page, and how fast it opens in Chromium."""

import shutil
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import torchvision
from playwright.sync_api import sync_playwright

from benchmarks.speed import llama
from summarize import summary

CLICK = """button => {
    const start = performance.now();
    button.click();
    return new Promise((done) => requestAnimationFrame(() => done(performance.now() - start)));
}"""


@contextmanager
def opened(s, **page_options):
    """A browser page that shows the summary, the page's bytes, and the seconds that it took."""
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        path = Path(folder, "model.html")
        s.save(path)
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(**page_options)
        start = time.perf_counter()
        page.goto(path.as_uri())
        page.locator(".wire").first.wait_for(state="attached")
        yield page, path.stat().st_size, time.perf_counter() - start


if __name__ == "__main__":
    for name, model, size in (
        ("ResNet-50", torchvision.models.resnet50(), (1, 3, 224, 224)),
        ("Llama 70B", llama(), (1, 4096)),
    ):
        with opened(summary(model.eval(), size, depth=2, verbose=False)) as (page, length, seconds):
            milliseconds = page.locator(".box .toggle").first.evaluate(CLICK)
        print(
            f"{name}: {length / 1000:.0f} kB, opens in {seconds:.2f} s, "
            f"a module in {milliseconds:.0f} ms"
        )
