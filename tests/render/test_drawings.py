"""Reading the edges back from the characters gives exactly the view's edges."""

import re
from unittest import mock

from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn

from summarize.render.terminal import fitting
from tests.models import Wired, summary, wired_models

UP, DOWN, LEFT, RIGHT = (-1, 0), (1, 0), (0, -1), (0, 1)
LANES = "[●○◆◇│─├┤┼╰╯┴ ]*"
ARMS = {
    "│": {UP, DOWN},
    "─": {LEFT, RIGHT},
    "╭": {DOWN, RIGHT},
    "╮": {DOWN, LEFT},
    "╰": {UP, RIGHT},
    "╯": {UP, LEFT},
    "├": {UP, DOWN, RIGHT},
    "┤": {UP, DOWN, LEFT},
    "┬": {DOWN, LEFT, RIGHT},
    "┴": {UP, LEFT, RIGHT},
    "┼": {UP, DOWN, LEFT, RIGHT},
}


def lane_edges(lines):
    """From each dot, look along its row for lanes that join it, and follow each up to its dot."""

    def at(y, x):
        return lines[y][x] if y >= 0 and 0 <= x < len(lines[y]) else " "

    def dot_above(y, x):
        while at(y - 1, x) in "│├┤┼─":  # a horizontal line passes over the lane
            y -= 1
        return {y - 1} if at(y - 1, x) in "●○◆" else set()

    edges = set()
    for y, line in enumerate(lines):
        for dot in re.finditer("[●○◆◇]", re.match(LANES, line)[0]):
            sources = dot_above(y, dot.start())
            for joint in re.finditer("[├┤┼╰╯┴]", re.match(LANES, line)[0]):
                between = line[slice(*sorted((dot.start(), joint.start())))]
                assert not {" ", "│"} & set(between)
                sources |= dot_above(y, joint.start())
            edges |= {(source, y) for source in sources}
    return edges


def named_edges(lines):
    """The edges that a reader's `◇ #3` stands for, where each row is called by its number."""
    rows = [
        (y, re.findall(r"◇ #(\d+)", re.sub(LANES, "", line, count=1)))
        for y, line in enumerate(lines)
    ]
    return {(int(source), y) for y, sources in rows for source in sources}


def box_edges(lines):
    """Flood each wire from a box's outlet to the arrowheads that it reaches."""
    grid = {(y, x): glyph for y, line in enumerate(lines) for x, glyph in enumerate(line)}
    owners, outlets = {}, []
    for (top, left), glyph in grid.items():
        if glyph == "┌":
            right = lines[top].index("┐", left)
            bottom = next(y for y in range(top, len(lines)) if grid[y, left] == "└")
            name = re.search(r"#(\d+)", " ".join(line[left:right] for line in lines[top:bottom]))[1]
            owners |= {(top, x): int(name) for x in range(left, right)}
            outlets += [
                (int(name), bottom, x) for x in range(left, right) if grid[bottom, x] == "┬"
            ]
    edges = set()
    for source, y, x in outlets:
        pending = [(y, x, DOWN)]
        while pending:
            y, x, (dy, dx) = pending.pop()
            glyph = grid[y + dy, x + dx]
            if glyph == "▼":
                edges.add((source, owners[y + dy, x + dx]))
            elif glyph == "│" and dx:  # a crossing
                pending.append((y, x + dx, (dy, dx)))
            else:
                assert (-dy, -dx) in ARMS[glyph]
                pending += [(y + dy, x + dx, arm) for arm in ARMS[glyph] - {(-dy, -dx)}]
    return edges


def table_body(s, width):
    lines = s.render(width=width, lanes=True, columns=["activations"]).splitlines()
    return lines[3 : 3 + len(s._view.rows)]


def numbered(s):
    """The summary with each row called by its number."""
    for index, row in enumerate(s._view.rows):
        row.item.label = f"#{index}"
    return s


@given(model=wired_models(), depth=st.integers(1, 3), fold=st.booleans(), tight=st.booleans())
def test_lanes(model, depth, fold, tight):
    s = summary(model, (1, 4), depth=depth, fold=fold, columns=["activations"])
    with mock.patch.object(fitting, "_COMPACTIONS", [fitting.Compaction(tight=tight)]):
        body = s.render(width=200, lanes=True).splitlines()[3 : 3 + len(s._view.rows)]
    assert lane_edges(body) == set(s._view.wires)


def test_a_tensor_that_many_blocks_read_is_named_at_each():
    wiring = [[0], [0], *([1, i] for i in range(2, 12))]
    model = Wired(wiring, nested={1, 3, 6, 7, 10})  # so that its layers do not fold
    s = numbered(summary(model, (1, 4), columns=["activations"], depth=1))
    table = s.render(width=200).splitlines()[3 : 3 + len(s._view.rows)]
    assert {source for source, _ in named_edges(table)} == {1}
    assert lane_edges(table) | named_edges(table) == set(s._view.edges)
    assert box_edges(s.render("graph", width=200).splitlines()) == lane_edges(table)
    assert "◇" not in s.render(width=200, fold=False)


def test_capped_lanes_do_not_lie():
    s = summary(Wired([list(range(i + 1)) for i in range(14)]), (1, 4))
    body = table_body(s, 60)
    drawn, true = lane_edges(body), set(s._view.edges)
    assert drawn < true
    assert {target for _, target in true - drawn} == {
        y for y, line in enumerate(body) if "◆" in line
    }
    assert max(len(re.match("[^a-z]*", line)[0]) for line in body) <= 13


@given(
    model=wired_models(),
    depth=st.integers(1, 3),
    fold=st.booleans(),
    width=st.sampled_from([50, 90, 140, 300]),
)
def test_boxes(model, depth, fold, width):
    s = summary(model, (1, 4), depth=depth, fold=fold)
    text = numbered(s).render("graph", width=width)
    assert max(map(len, text.splitlines())) <= width
    assume("width" not in text)
    assert box_edges(text.splitlines()) == set(s._view.wires)


@given(model=wired_models(), width=st.integers(30, 100), ascii=st.booleans())
def test_text_fits_its_page(model, width, ascii):
    s = summary(model, (1, 4))
    for format in ("table", "graph"):
        text = s.render(format, width=width, ascii=ascii)
        assert max(map(len, text.splitlines())) <= width
        assert text.isascii() or not ascii


def test_boxes_close_what_is_nested_too_deep_to_fit():
    model = nn.ReLU()
    for _ in range(100):
        model = nn.Sequential(nn.ReLU(), model)
    text = summary(model, (1, 4), depth=200, fold=False).render("graph", width=80)
    assert max(map(len, text.splitlines())) <= 80
    assert "closed to fit the width" in text
    assert 10 <= text.count("Sequential") <= 21
