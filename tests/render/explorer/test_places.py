"""What the reader looks at stays in sight, in its place, and large enough to read."""

import pytest

from tests.render.explorer.pages import (
    box,
    double_click,
    middle,
    row,
    scale,
    search,
    settle,
    summary_of,
    tap,
)

expect = pytest.importorskip("playwright.sync_api").expect
PHONE = {"width": 390, "height": 760}


def switch_to(page, tab):
    page.get_by_role("tab", name=tab).click()
    settle(page)


def is_uncovered(locator):
    return locator.evaluate(
        """node => {
            const { left, right, top, bottom } = node.getBoundingClientRect();
            const at = (x) => node.getRootNode().elementFromPoint(x, (top + bottom) / 2);
            return [left + 2, (left + right) / 2, right - 2].every((x) => node.contains(at(x)));
        }"""
    )


def test_the_graph_keeps_its_place_behind_the_volumes(visit):
    page = visit(summary_of("resnet50").render("html"))
    search(page, "layer4.0")
    page.keyboard.press("Escape")
    place = middle(box(page, "layer4.0"))
    for opened in ("true", "false"):
        switch_to(page, "Volumes")
        row(page, "layer1.0").locator(".arrow").click()
        expect(row(page, "layer1.0")).to_have_attribute("aria-expanded", opened)
        switch_to(page, "Graph")
        assert middle(box(page, "layer4.0")) == pytest.approx(place, abs=1)


def test_the_volumes_keep_their_zoom_behind_the_graph(visit):
    page = visit(summary_of("resnet50").render("html"))
    switch_to(page, "Volumes")
    page.get_by_role("button", name="Zoom in").click()
    page.keyboard.press("ArrowLeft")
    place = page.locator(".volumes").bounding_box()
    switch_to(page, "Graph")
    switch_to(page, "Volumes")
    assert page.locator(".volumes").bounding_box() == place


def test_a_module_wider_than_the_window_keeps_its_heading_in_sight(visit):
    page = visit(summary_of("t5", depth=1).render("html"), width=700)
    page.get_by_text("Open all").click()
    frame = page.locator('.frame[data-name="encoder"]')
    for _ in range(2):
        assert frame.bounding_box()["x"] < -50
        assert is_uncovered(frame.locator("> .heading .label"))
        assert is_uncovered(page.get_by_label("Close encoder", exact=True))
        page.keyboard.press("ArrowRight")


def test_a_double_click_opens_the_lowest_row(visit):
    page = visit(summary_of("densenet121", depth=3).render("html"))
    tree = page.locator(".tree").bounding_box()
    x, y = tree["x"] + 150, tree["y"] + tree["height"] - 3
    name = page.locator(".app").evaluate(
        "(app, at) => app.getRootNode().elementFromPoint(...at).closest('tr').dataset.name", [x, y]
    )
    expect(row(page, name)).to_have_attribute("aria-expanded", "false")
    double_click(page, x, y)
    expect(row(page, name)).to_have_attribute("aria-expanded", "true")


@pytest.mark.parametrize(("tab", "least"), [("Graph", 0.74), ("Volumes", 0.59)])
def test_fit_stays_legible_and_full_size_is_a_click_away(visit, tab, least):
    page = visit(summary_of("vgg19", fold=False, depth=2).render("html"), **PHONE)
    switch_to(page, tab)
    page.get_by_role("button", name="Fit").click()
    assert least < scale(page) < 0.9
    page.get_by_role("button", name="100%").click()
    assert scale(page) == pytest.approx(1, abs=0.01)


def test_on_a_phone_no_control_covers_the_graph_and_a_tap_deselects(visit):
    page = visit(summary_of("t5").render("html"), **PHONE)
    page.get_by_label("Colour by").select_option("Colour by MACs")
    window = page.locator(".viewport").first.bounding_box()
    for control in page.locator("[aria-label^=Zoom]:visible, .legend:visible").all():
        assert control.bounding_box()["y"] >= window["y"] + window["height"]
    expect(page.locator(".minimap")).to_be_hidden()
    tap(box(page, "encoder.embed_tokens"))
    assert is_uncovered(page.locator(".details h2 span").first)
    tap(page.get_by_label("Deselect"))
    expect(page.locator(".selected")).to_have_count(0)
    expect(page.locator(".details")).to_contain_text("Compute")
