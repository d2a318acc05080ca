"""Summaries to show in the explorer, and ways to read and work its page."""

import re
from functools import cache

import pytest
import torch

from examples.unet import UNet
from tests.models import summary

SELECTED = re.compile(r"\bselected\b")


@cache
def summary_of(name, **view):
    with torch.device("meta"):
        if name == "t5":
            library = pytest.importorskip("transformers")
            model = library.T5ForConditionalGeneration(library.T5Config(num_layers=3))
            size = {"input_ids": (1, 64), "decoder_input_ids": (1, 64)}
        else:
            models = pytest.importorskip("torchvision.models")
            model, size = UNet() if name == "unet" else models.get_model(name), (1, 3, 224, 224)
    return summary(model.eval(), size, **view)


def settle(page):
    """Wait for the page to follow a change of its size."""
    page.evaluate("async () => { for (const _ of '123') await new Promise(requestAnimationFrame) }")


def box(page, name):
    return page.locator(f'.box[data-name="{name}"]')


def row(page, name):
    return page.locator(f'tr[data-name="{name}"]')


def search(page, query):
    page.get_by_label("Search").fill(query)
    page.keyboard.press("Enter")


def scale(page):
    return page.locator(".world:visible").evaluate(
        "world => world.getBoundingClientRect().width / world.offsetWidth"
    )


def middle(locator):
    found = locator.bounding_box()
    return found["x"] + found["width"] / 2, found["y"] + found["height"] / 2


def is_firefox(page):
    return page.context.browser.browser_type.name == "firefox"


def tap(locator):
    """Playwright has no fingers in the system's Firefox."""
    (locator.click if is_firefox(locator.page) else locator.tap)()


def double_click(page, x, y):
    """Firefox does not count Playwright's two clicks, so it is told of the pair afterwards."""
    page.mouse.dblclick(x, y)
    if is_firefox(page):
        page.locator(".app").evaluate(
            """(app, at) => app.getRootNode().elementFromPoint(...at)
                .dispatchEvent(new MouseEvent("dblclick", { bubbles: true }))""",
            [x, y],
        )
