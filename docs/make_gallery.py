"""Redraw docs/gallery.md and its pictures: `python -m docs.make_gallery`."""

from pathlib import Path

import torch
import torchvision
import transformers

from benchmarks.explorer import opened
from examples.cnn import Net
from examples.dcgan import Generator, scan_one_step
from examples.unet import UNet
from summarize import summary

DOCS = Path(__file__).parent
IMAGES = DOCS / "images"


def summaries():
    names = ("resnet18", "resnet50", "densenet121", "vit_b_16")
    with torch.device("meta"):
        models = {name: torchvision.models.get_model(name) for name in names}
        models["googlenet"] = torchvision.models.googlenet(aux_logits=False, init_weights=False)
        models |= {"unet": UNet(), "cnn": Net(), "generator": Generator()}
        models["gpt2"] = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    sizes = {
        "gpt2": (1, 128),
        "generator": (1, 100, 1, 1),
        "cnn": (1, 3, 64, 64),
        "unet": (1, 3, 256, 256),
    }
    return {
        name: summary(
            model,
            sizes.get(name, (1, 3, 224, 224)),
            mode="eval",
            tracer="hooks" if name == "gpt2" else "auto",
            verbose=False,
        )
        for name, model in models.items()
    }


def update_text(found, check=False):
    """Returns whether any block was out of date."""
    page = DOCS / "gallery.md"
    stale = [
        found[name].update_readme(page, name, format="table", check=check)
        for name in ("resnet50", "unet", "densenet121", "gpt2")
    ]
    stale.append(
        found["googlenet"].update_readme(
            page, "inception", format="graph", focus="inception3a", depth=1, check=check
        )
    )
    stale.append(found["cnn"].update_readme(page, "mermaid", format="mermaid", check=check))
    return any(stale)


def draw_pictures(found):
    for name in ("resnet50", "googlenet", "densenet121", "unet", "vit_b_16", "gpt2"):
        found[name].save(IMAGES / f"{name}.svg")
    for name in ("generator", "unet", "resnet18"):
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
    update_text(found)
    draw_pictures(found)
