"""The page in a real browser."""

import re

import pytest
import torch

import summarize
from examples.cnn import Net
from tests.conftest import ROOT
from tests.models import AWKWARD_NAMES, awkwardly_named, summary
from tests.render.explorer.pages import SELECTED, box, double_click, middle

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def cnn():
    return summary(Net().eval(), (1, 3, 64, 64))


def test_modules_open_and_close_in_place(visit, cnn):
    page = visit(cnn.render("html"))
    expect(page.locator(".wire")).to_have_count(9)
    page.get_by_label("Close blocks.0–3").click()
    expect(page.locator(".wire")).to_have_count(5)
    expect(page.locator('tr[data-name="blocks.0.conv"]')).to_have_count(0)
    double_click(page, *middle(box(page, "blocks.0–3")))
    expect(box(page, "blocks.0.conv")).to_be_visible()
    arrow, target = (
        max(
            (head.bounding_box() for head in page.locator(".wire .head").all()),
            key=lambda head: head["y"],
        ),
        box(page, "output").bounding_box(),
    )
    assert arrow["y"] + arrow["height"] == pytest.approx(target["y"], abs=1)
    page.get_by_label("Search").fill("blocks.2.norm")
    expect(page.locator(".box.match .label")).to_have_text(["norm"])


def test_one_selection_for_graph_tree_and_details(visit, cnn):
    page = visit(cnn.render("html"))
    box(page, "blocks.0.add").click()
    expect(page.locator('tr[data-name="blocks.0.add"]')).to_have_class(SELECTED)
    expect(page.locator(".box.feeds .label")).to_have_text(["stem", "norm"])
    expect(page.locator(".box.fed .label")).to_have_text(["act"])
    page.locator('tr[data-name="stem"]').click()
    expect(box(page, "stem")).to_have_class(SELECTED)
    expect(page.locator(".details")).to_contain_text("884,736")


def test_search_and_keyboard(visit, cnn):
    page = visit(cnn.render("html", depth=1))
    page.locator(".tree").focus()
    page.keyboard.press("/")
    page.keyboard.type("batchnorm")
    expect(page.locator(".box.match .label")).to_have_text(["blocks.0–3"])
    page.keyboard.press("Enter")
    expect(box(page, "blocks.0.norm")).to_have_class(SELECTED)
    page.locator(".tree").focus()
    for key in ("ArrowLeft", "ArrowLeft", "ArrowDown"):
        page.keyboard.press(key)
    expect(box(page, "mean")).to_have_class(SELECTED)
    expect(box(page, "blocks.0.norm")).to_have_count(0)


def test_pan_zoom_colour_theme_and_volumes(visit, cnn):
    page = visit(cnn.render("html"))
    expect(page.locator(".wire")).to_have_count(9)
    before = box(page, "stem").bounding_box()
    page.mouse.move(40, 400)
    page.mouse.down()
    page.mouse.move(100, 400)
    page.mouse.up()
    assert box(page, "stem").bounding_box()["x"] == pytest.approx(before["x"] + 60)
    page.get_by_role("button", name="Zoom in").click()
    assert box(page, "stem").bounding_box()["width"] == pytest.approx(
        before["width"] * 1.25, rel=0.01
    )
    page.get_by_label("Colour by").select_option("Colour by MACs")
    expect(box(page, "blocks.0.conv")).to_have_css("--hue", re.compile("#f97316"))
    page.get_by_text("Theme").click()
    expect(page.locator(".app")).to_have_attribute("data-theme", "dark")
    page.get_by_role("tab", name="Volumes").click()
    expect(page.locator(".volumes svg")).to_be_visible()


def test_names_stay_text(visit):
    page = visit(awkwardly_named().render("html"))
    expect(page.locator(".frame > .heading .label")).to_have_text(AWKWARD_NAMES)


def test_a_scan_shows_pictures_and_marks_nans(visit):
    model, x = Net(), torch.rand(2, 3, 16, 16)
    model.stem.weight.data[1] = torch.nan
    with summarize.scan(net=model) as run:
        model(x).sum().backward()
    page = visit(run.summary.render("html"))
    expect(page.locator(".banner").first).to_contain_text("net.stem")
    box(page, "net.stem").click()
    expect(page.locator(".histogram i")).to_have_count(12)
    pixel = "canvas => [...canvas.getContext('2d').getImageData(0, 0, 1, 1).data]"
    assert page.locator(".thumbnail").nth(1).evaluate(pixel) == [239, 40, 40, 255]


@pytest.fixture(scope="module")
def outputs():
    """Those of the example notebook."""
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    notebook = nbformat.read(ROOT / "examples" / "explore.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": ROOT / "examples"}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return [output for output in outputs if output.get("name") != "stderr"]


def test_a_notebook_shows_each_summary_once_and_they_keep_apart(visit, outputs):
    assert [output.output_type for output in outputs] == ["execute_result"] * 2
    fragments = [output.data["text/html"] for output in outputs]
    assert all(
        "<table>" in re.sub("<script>.*</script>", "", html, flags=re.S) for html in fragments
    )

    host = "<meta charset=utf-8><style>.box { display: none }</style><table><td id=own>cell</table>"
    page = visit(host + "".join(fragments))
    first, second = page.locator(".summarize-explorer").all()
    first.get_by_text("Close all").click()
    expect(first.locator(".frame")).to_have_count(0)
    expect(second.locator(".frame .box").first).to_be_visible()
    expect(page.locator("#own")).to_have_css("text-align", "start")
