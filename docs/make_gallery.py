"""Redraw docs/gallery.md and its pictures: `python -m docs.make_gallery`."""

from pathlib import Path

import torch
import transformers

from benchmarks import showcase
from benchmarks.explorer import opened
from examples.dcgan import Generator, scan_one_step
from examples.unet import UNet
from summarize import summary

DOCS = Path(__file__).parent
IMAGES = DOCS / "images"


PICTURES = ("llama3", "resnet50", "efficientnet", "t5", "nested_unet", "stable_diffusion")


def summaries():
    with torch.device("meta"):
        models = {
            "gpt2": (transformers.GPT2LMHeadModel(transformers.GPT2Config()), (1, 128)),
            "unet": (UNet(), (1, 3, 256, 256)),
            "generator": (Generator(), (1, 100, 1, 1)),
        }
    found = {name: summary(*given, mode="eval", verbose=False) for name, given in models.items()}
    return found | {name: showcase.summary_of(name) for name in PICTURES}


def update_text(llama, check=False):
    """Returns whether the table was out of date."""
    return llama.update_readme(DOCS / "gallery.md", "llama3", format="table", check=check)


def draw_pictures(found):
    for name in PICTURES:
        found[name].save(IMAGES / f"{name}.svg")
    for name in ("generator", "unet", "resnet50"):
        found[name].save(IMAGES / f"{name}-volumes.svg", "volumes")
    step, screen = scan_one_step(), {"width": 1300, "height": 780}
    step.save(IMAGES / "dcgan-step.svg")
    with opened(found["gpt2"], viewport=screen) as (page, _, _):
        page.locator('.box[data-name="transformer.h.0.add"]').dispatch_event("click")
        page.mouse.move(100, 300)
        page.mouse.wheel(0, 130)
        page.wait_for_timeout(300)
        page.screenshot(path=IMAGES / "explorer.png")
    with opened(step, viewport=screen, color_scheme="dark") as (page, _, _):
        page.locator('tr[data-name="G.6"]').click()
        page.screenshot(path=IMAGES / "explorer-scan.png")


if __name__ == "__main__":
    found = summaries()
    update_text(found["llama3"])
    draw_pictures(found)
