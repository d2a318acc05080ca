"""What the explorer finds, and that graph, tree, details and volumes say the same of it."""

import pytest
import torch
from torch import nn

import summarize
from examples.cnn import Net
from tests.models import Fn, summary
from tests.render.explorer.pages import SELECTED, box, row, search, summary_of

expect = pytest.importorskip("playwright.sync_api").expect


def fact(page, label):
    return page.locator(f'.details dt:text-is("{label}") + dd')


def cell(page, name, title):
    titles = page.locator(".tree th").all_inner_texts()
    return row(page, name).locator("td").nth(titles.index(title))


def scan_with_a_nan():
    model = Net()
    model.blocks[2].conv.weight.data[0] = torch.nan
    with summarize.scan(net=model) as run:
        model(torch.rand(2, 3, 16, 16))
    return run.summary


def test_search_gives_whole_names_and_then_every_partial_match(visit):
    page = visit(summary_of("densenet121").render("html"))
    search(page, "conv")
    expect(page.locator("output")).to_have_text("1 of 120")
    for name in ("transition1.conv", "transition2.conv", "transition3.conv", "conv0"):
        expect(page.locator(".details h2")).to_have_text(f"features.{name}Conv2d")
        page.keyboard.press("Enter")
    search(page, "denseblock1")
    expect(page.locator("output")).to_have_text("1 of 1")


def test_search_finds_tied_weights(visit):
    page = visit(summary_of("t5").render("html"))
    for holder in ("lm_head", "shared"):
        search(page, f"{holder}.weight")
        expect(page.locator(".details h2")).to_have_text(f"{holder}.weightParameter")
        expect(row(page, holder)).to_have_class(SELECTED)


def test_search_finds_buffers_wherever_they_are_held(visit):
    norms, first = nn.Sequential(*(nn.BatchNorm1d(4) for _ in range(3))), nn.BatchNorm1d(4)
    model = Fn(lambda m, x: m.norms(m.first(x).sin() * m.gain), first=first, norms=norms, too=first)
    model.register_buffer("gain", torch.ones(4))
    page = visit(summary(model.eval(), (2, 4)).render("html"))
    for name, holders in {
        "norms.2.running_var": ["0–2"],
        "too.running_mean": ["too"],
        "gain": [],
    }.items():
        search(page, name)
        expect(page.locator(".details h2")).to_have_text(f"{name}Buffer")
        expect(page.locator("tr.selected .label")).to_have_text(holders)
    expect(page.locator(".details")).to_contain_text("The model itself")


def test_a_closed_block_shows_the_shapes_that_it_returns(visit):
    page = visit(summary_of("t5", depth=2).render("html"))
    block = box(page, "encoder.block.0")
    block.click()
    expect(fact(page, "Output")).to_have_text("1×64×512 float32, 1×8×64×64 float32")
    assert sorted(block.locator(".port").all_inner_texts()) == ["1×64×512", "1×8×64×64"]


def test_tree_and_details_have_one_mean(visit):
    page = visit(scan_with_a_nan().render("html"))
    row(page, "net.blocks.2.conv").click()
    expect(cell(page, "net.blocks.2.conv", "Mean")).to_have_text("NaN")
    expect(fact(page, "Mean")).to_have_text("NaN")
    std = cell(page, "net.blocks.2.conv", "Std").inner_text()
    expect(fact(page, "Std")).to_have_text(f"{std}, of the finite values")


def test_a_bar_and_its_number_count_the_same_copies(visit):
    page = visit(summary_of("resnet50").render("html"))
    page.get_by_label("Colour by").select_option("Colour by MACs")
    expect(cell(page, "layer3.1–5", "MACs")).to_have_text("5 × 218M")
    expect(cell(page, "layer3.0", "MACs")).to_have_text("373M")
    expect(cell(page, "layer3.1–5", "Params")).to_have_text("1.12M")


def test_output_bytes_are_called_activations(visit):
    page = visit(summary(Net().eval(), (1, 3, 64, 64)).render("html"))
    page.get_by_label("Colour by").select_option("Colour by activations")
    expect(page.locator(".legend:visible")).to_contain_text("of activations")
    box(page, "stem").click()
    expect(fact(page, "Activations")).to_have_text("128 KiB")


def test_an_ops_arguments_have_names(visit):
    model = Fn(lambda _, x: (1 - x.softmax(1)).mean(1, keepdim=True).polygamma(2))
    page = visit(summary(model, (2, 4)).render("html"))
    for op, settings in {
        "softmax": "dim=1",
        "sub": "input=1",
        "mean": "dim=1, keepdim=True",
        "polygamma": "argument 2: 2",
    }.items():
        box(page, op).click()
        expect(fact(page, "Settings")).to_have_text(settings)


def test_volumes_are_coloured_and_marked_as_the_graph_is(visit):
    page = visit(scan_with_a_nan().render("html"))
    page.get_by_role("tab", name="Volumes").click()
    expect(page.locator(".volumes .alarmed")).to_have_attribute("data-name", "net.blocks.2")
    expect(page.locator(".volumes .alarmed text")).to_be_visible()

    def fill(name):
        face = page.locator(f'.volumes [data-name="{name}"] path').first
        return face.evaluate("face => getComputedStyle(face).fill")

    assert fill("net.blocks.0") == fill("net.blocks.3")
    page.get_by_label("Colour by").select_option("Colour by MACs")
    assert fill("net.blocks.0") != fill("net.blocks.3")  # the first stands for two blocks
    expect(page.locator(".legend:visible")).to_contain_text("MACs")
    row(page, "net.blocks.3").locator(".arrow").click()
    expect(box(page, "net.blocks.3")).to_have_css("background-color", fill("net.blocks.3"))
