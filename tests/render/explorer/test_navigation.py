"""Finding one's way in the explorer: search, minimap, zoom, keys, colours and narrow windows."""

from collections import OrderedDict
from functools import partial

import pytest
import torch
from torch import nn

import summarize
from examples.cnn import Net
from tests.models import Fn, summary
from tests.render.explorer.pages import (
    SELECTED,
    box,
    double_click,
    middle,
    scale,
    search,
    settle,
    summary_of,
)

expect = pytest.importorskip("playwright.sync_api").expect


def top_of_graph(page):
    return page.locator(".world:visible").bounding_box()["y"]


def test_search_finds_the_very_layer_inside_a_fold(show):
    page = show(summary_of("resnet50"))
    search(page, "layer3.4.conv2")
    expect(page.locator("output")).to_have_text("1 of 1")
    expect(page.locator(".details h2")).to_have_text("layer3.4.conv2Conv2d")
    expect(page.locator('.frame[data-name="layer3.1–5"] .box.selected')).to_be_in_viewport()
    search(page, "layer9.99.conv7")
    expect(page.locator("output")).to_have_text("0 found")
    search(page, "conv2")
    expect(page.locator(".details h2")).to_contain_text("layer1.0.conv2")
    search(page, "layer4.2.bn3.bias")
    expect(page.locator(".details h2")).to_have_text("layer4.2.bn3.biasParameter")
    field, count = (page.locator(part).bounding_box() for part in (".search input", "output"))
    assert field["x"] + field["width"] <= count["x"]


def test_the_view_follows_the_minimap(show):
    page = show(summary_of("resnet50"))
    expect(page.locator(".wire").first).to_be_attached()
    start, (x, y) = top_of_graph(page), middle(page.locator(".mark"))
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x, y + 30, steps=3)
    page.mouse.up()
    assert middle(page.locator(".mark"))[1] == pytest.approx(y + 30, abs=1)
    assert top_of_graph(page) < start - 100
    whole, dragged = page.locator(".minimap").bounding_box(), top_of_graph(page)
    page.mouse.move(x, whole["y"] + whole["height"] - 5)
    page.mouse.down()
    page.mouse.move(x + 1, whole["y"] + whole["height"] - 6)  # a click that slips
    page.mouse.up()
    assert top_of_graph(page) < dragged - 100


def test_a_graph_is_legible_again_after_zooming_far_out(show):
    page = show(summary_of("densenet121"))
    for escape in (
        page.get_by_text("Close all").click,
        page.locator('tr[data-name="features"] .arrow').click,
        lambda: search(page, "denselayer7.conv1"),
    ):
        page.get_by_text("Open all").click()
        page.locator(".viewport").first.dispatch_event("wheel", {"ctrlKey": True, "deltaY": 900})
        assert scale(page) < 0.1
        assert page.locator(".minimap").bounding_box()["width"] > 40
        escape()
        assert scale(page) >= 0.7
        shown = page.locator(".box.selected").or_(box(page, "x")).last
        expect(shown).to_be_in_viewport()


@pytest.mark.parametrize("width", [390, 700, 800])
def test_names_can_be_read_in_a_narrow_window(show, width):
    page = show(summary_of("resnet50"))
    page.set_viewport_size({"width": width, "height": 700})
    settle(page)
    assert page.locator(".tree th").first.bounding_box()["width"] >= min(200, 0.4 * width)
    assert page.locator(".app").evaluate("app => app.scrollWidth") <= width


def test_a_count_of_copies_is_never_clipped(visit):
    layers = OrderedDict({f"{'a_long_name_' * 6}{n}": nn.Linear(2, 2) for n in range(48)})
    page = visit(summary(nn.Sequential(layers), (1, 2)).render("html"), width=390)
    expect(page.locator(".tree .repeat")).to_have_text("×48")
    expect(page.locator(".tree .repeat")).to_be_in_viewport(ratio=1)
    assert page.locator(".tree .name").evaluate_all(
        "names => names.every(name => name.scrollWidth <= name.clientWidth)"
    )


@pytest.mark.parametrize(
    "show", ["chromium", "lab"], indirect=True
)  # two fingers need its protocol
def test_pinching_zooms(show):
    page = show(summary_of("resnet50"))
    expect(page.locator(".wire").first).to_be_attached()
    before, screen = scale(page), page.context.new_cdp_session(page.locator("h1").page)
    x, y = middle(page.locator(".viewport").first)
    for kind, gap in (("touchStart", 50), ("touchMove", 75), ("touchMove", 100)):
        fingers = [{"x": x + side * gap, "y": y, "id": side + 1} for side in (-1, 1)]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert scale(page) == pytest.approx(2 * before, rel=0.01)


def test_keys_work_from_the_start_and_after_any_click(show):
    page = show(summary_of("resnet50"))
    field = page.get_by_label("Search")
    for click in (
        lambda: None,
        page.get_by_label("Open layer1.0").click,
        lambda: (box(page, "maxpool").click(), page.locator(".link").first.click()),
    ):
        click()
        page.keyboard.press("/")
        expect(field).to_be_focused()
        expect(field).to_have_value("")
    page.locator(".link").first.click()
    before = scale(page)
    page.evaluate("addEventListener('keydown', event => { window.last = event }, true)")
    page.keyboard.press("Control+-")
    assert (page.evaluate("window.last.defaultPrevented"), scale(page)) == (False, before)
    page.keyboard.press("-")
    assert scale(page) == pytest.approx(0.8 * before, rel=0.01)


def test_the_notebook_gets_none_of_the_keys(lab):
    output = lab(summary_of("resnet50"))
    output.get_by_label("Open layer1.0").click()
    for key in "abm":  # the notebook's own would add and convert cells
        output.keyboard.press(key)
    expect(output.page.locator(".jp-Notebook .jp-Cell")).to_have_count(1)
    expect(output.page.locator(".jp-Notebook .jp-CodeCell")).to_have_count(1)


def test_the_readers_place_is_kept(show):
    page = show(summary_of("resnet50"))
    search(page, "layer3.1.conv3")
    place = middle(box(page, "layer3.1.conv3"))
    page.get_by_text("Open all").click()
    assert middle(box(page, "layer3.1.conv3")) == pytest.approx(place, abs=1)
    expect(page.locator("tr.selected")).to_be_in_viewport()
    frame = page.locator('.frame[data-name="layer3.1–5"]').bounding_box()
    assert frame["y"] < page.locator(".viewport").first.bounding_box()["y"]
    for click in (page.mouse.click, partial(double_click, page)):
        click(frame["x"] + 5, place[1])
        expect(page.locator(".details h2")).to_contain_text("layer3.1–5")
        assert middle(box(page, "layer3.1.conv3")) == pytest.approx(place, abs=1)


@pytest.mark.parametrize(
    "split",
    [
        Fn(lambda m, x: (m.a(x), m.b(x)), a=nn.Linear(8, 3), b=nn.Linear(8, 5)),
        Fn(lambda _, x: (x[:, :3].sin(), x[:, 3:].cos())),
    ],
)
def test_each_edge_starts_at_its_own_shape(show, split):
    def forward(m, x):
        first, second = m.split(x)
        return m.left(first) + m.right(second)

    model = Fn(forward, split=split, left=nn.Linear(3, 2), right=nn.Linear(5, 2))
    page = show(summary(model, (1, 8), depth=1))
    ports = box(page, "split").locator(".port")
    expect(ports).to_have_text(["1×3", "1×5"])
    expect(page.locator(".wire")).to_have_count(6)
    ends = page.locator(".wire path:first-child").evaluate_all(
        """paths => paths.map(path => [0, path.getTotalLength()].map(
            at => path.getPointAtLength(at).matrixTransform(path.getScreenCTM()).x))"""
    )
    for port, reader in zip(ports.all(), ("left", "right")):
        assert pytest.approx([middle(port)[0], middle(box(page, reader))[0]], abs=2) in ends


def test_colour_by_macs_has_one_scale_and_a_legend(show):
    page = show(summary_of("resnet50"))
    page.get_by_label("Colour by").select_option("Colour by MACs")
    expect(page.locator(".legend:visible")).to_contain_text("1.46G MACs")
    expect(box(page, "layer1.1–2").locator(".figure")).to_have_text("2 × 218M MACs")
    expect(page.locator('.frame[data-name="layer1"] .figure').first).to_have_text("668M MACs")
    share = "node => parseFloat(node.style.getPropertyValue('--share'))"
    for part in (".frame", "tr"):
        first, third = (page.locator(f'{part}[data-name="layer{n}"]') for n in (1, 3))
        assert first.evaluate(share) / third.evaluate(share) == pytest.approx(668 / 1464, rel=0.01)


def test_volumes_are_whole_and_share_theme_and_selection(show):
    page = show(summary_of("unet"))
    page.get_by_role("tab", name="Volumes").click()
    picture = page.locator(".volumes svg")
    expect(picture).to_be_in_viewport(ratio=0.99)
    assert picture.evaluate("svg => parseFloat(getComputedStyle(svg).fontSize)") * scale(page) > 8
    light = picture.evaluate("svg => getComputedStyle(svg).fill")
    page.get_by_text("Theme").click()
    expect(picture).not_to_have_css("fill", light)
    picture.locator('[data-name="middle.0"]').click()
    expect(page.locator('tr[data-name="middle.0"]')).to_have_class(SELECTED)
    search(page, "head")
    expect(picture.locator(".selected")).to_have_attribute("data-name", "head")
    before = scale(page)
    page.get_by_role("button", name="Zoom in").click()
    assert scale(page) == pytest.approx(1.25 * before, rel=0.01)
    page.get_by_role("tab", name="Graph").click()
    expect(box(page, "head")).to_be_in_viewport()


def test_a_nan_in_a_closed_module_can_be_found(show):
    model = Net()
    model.blocks[2].conv.weight.data[0] = torch.nan
    with summarize.scan(net=model) as run:
        model(torch.rand(2, 3, 16, 16))
    page = show(run.summary)
    for find in (page.locator(".banner").last.click, lambda: search(page, "nan")):
        page.get_by_text("Close all").click()
        expect(box(page, "net").locator(".alarm")).to_be_visible()
        expect(page.locator('tr[data-name="net"] .alarm')).to_be_visible()
        find()
        expect(box(page, "net.blocks.2.conv")).to_have_class(SELECTED)
        expect(box(page, "net.blocks.2.conv")).to_be_in_viewport()


def test_the_theme_is_remembered_and_totals_say_whose_they_are(visit):
    page = visit(summary_of("resnet50", focus="layer2").render("html"))
    expect(page.locator(".details")).to_contain_text("The whole model")
    page.get_by_text("Theme").click()
    page.reload()
    expect(page.locator(".app")).to_have_attribute("data-theme", "dark")
