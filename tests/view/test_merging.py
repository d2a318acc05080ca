"""What shares a row, what opens first, and that nothing is lost by either."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from benchmarks.showcase import Level, Translator
from summarize.view import build_view
from tests.models import Fn, Residual, summary, wired_models
from tests.view.test_view import assert_rows_add_up, edges, names


def conv(inputs, outputs):
    return nn.Conv1d(inputs, outputs, 1), nn.BatchNorm1d(outputs), nn.ReLU()


def arithmetic(x, count):
    for index in range(count):
        x = x + index if index % 3 else x * index
    return x


@pytest.mark.parametrize("depth", [None, 1, 5])
def test_a_flood_of_ops_is_counted_until_folding_is_off(depth):
    s = summary(Fn(lambda m, x: m.fc(arithmetic(x, 300)), fc=nn.Linear(4, 4)), (1, 4), depth=depth)
    assert names(s) == ["input", "300 ops", "fc", "output"]
    assert len(names(s.view(fold=False))) == 303
    assert_rows_add_up(s)


def test_products_and_weights_keep_their_rows():
    def forward(m, x):
        return arithmetic(arithmetic(arithmetic(x, 10) @ x.T, 10) + m.bias, 10)

    s = summary(Fn(forward, bias=nn.Parameter(torch.ones(1))), (1, 4))
    assert names(s) == ["input", "10 ops", "matmul", "10 ops", "add", "10 ops", "output"]


def test_chains_share_a_row_only_when_rows_are_short():
    def model(count):
        return nn.Sequential(*(layer for n in range(1, count + 1) for layer in conv(n, n + 1)))

    assert names(summary(model(2), (2, 1, 4)))[1:-1] == list("012345")
    s = summary(model(20), (2, 1, 4))
    assert names(s)[1:-1] == [f"{n}–{n + 2}" for n in range(0, 60, 3)]
    assert "Conv1d kernel 1 › BatchNorm1d › ReLU" in s.render(width=80)
    assert len(names(s.view(depth=1))) == 62


def test_a_step_that_others_read_is_in_no_chain():
    def forward(m, x):
        for layer, act in zip(m.layers, m.acts):
            x = act(y := layer(x)) * y
        return x

    layers = nn.ModuleList(nn.Linear(n, n + 1) for n in range(1, 15))
    s = summary(Fn(forward, layers=layers, acts=nn.ModuleList(nn.Tanh() for _ in layers)), (1, 1))
    assert "›" not in s.render(width=80)


def test_wrappers_share_a_row_with_their_only_child():
    model = nn.Sequential(
        *(nn.Sequential(nn.Sequential(nn.Linear(n, n + 1))) for n in range(1, 20))
    )
    assert names(summary(model, (1, 1)))[1:3] == ["0.0.0", "1.0.0"]


def test_a_nested_model_is_followed_to_its_bottom():
    s = summary(Level(1, 4, 8, 16, 32, 64), (1, 1, 64, 64))
    assert names(s).count("submodule") == 5


def test_parts_open_before_any_block():
    def part(width, count):
        return nn.Sequential(*(nn.Linear(width + n, width + n + 1) for n in range(count)))

    wide = nn.Sequential(*(Fn(lambda m, x: m.a(x)[:, :64] + x, a=part(64, 30)) for _ in range(3)))
    model = Fn(lambda m, x: m.head(m.body(x)), body=wide, head=part(64, 30))
    shown = {row.item.path for row in summary(model, (1, 64))._view.rows}
    assert ("head.3" in shown, "body.0.a.3" in shown) == (True, False)


def test_a_list_that_is_longer_than_the_screen_loses_its_middle():
    s = summary(nn.Sequential(*(nn.Linear(n, n + 1) for n in range(1, 200))), (1, 1))
    assert len(s.render(width=80).splitlines()) <= 64
    assert (names(s)[1], names(s)[-2], sum("more" in name for name in names(s))) == ("0", "198", 1)
    assert len(names(s.view(depth=1))) == 201
    assert_rows_add_up(s)


def test_a_loop_adds_up_its_turns_and_has_its_way_back():
    s = summary(Translator(), [(1, 12), (1, 21)])
    rows, labels = s._view.rows, names(s)
    assert rows[labels.index("head")].item.macs == 20 * 64 * 1000
    back = {(labels[source], labels[target]) for source, target in s._view.back_edges}
    assert back == {("cell", "query"), ("cell", "cell"), ("argmax", "target")}
    assert {("encoder", "query"), ("head", "stack"), ("target_ids", "target")} <= edges(s)
    assert s.render("dot").count("style=dashed") == s.render("mermaid").count("-.->") == 3
    assert_rows_add_up(s)


def test_what_the_turn_before_gave_is_no_edge_within_a_turn():
    def forward(m, x):
        before, results = x, []
        for _ in range(4):
            now = m.a(x)
            results.append(m.b(before))
            before = now
        return torch.stack(results)

    s = summary(Fn(forward, a=nn.Linear(4, 4), b=nn.Linear(4, 4)), (1, 4))
    assert ("a", "b") not in edges(s)
    assert "b = Linear(input, ↺ a)" in s.render("edges")


@pytest.mark.parametrize("shared", [nn.Dropout(), nn.Linear(4, 4)])
def test_three_uses_of_one_module_side_by_side_are_no_loop(shared):
    model = Fn(lambda m, q, k, v: (m.f(q), m.f(k), m.f(v)), f=shared)
    assert "loop" not in names(summary(model, [(1, 4)] * 3))


def test_many_outputs_and_a_focus_keep_to_the_screen():
    heads = nn.ModuleList(nn.Linear(8, n + 1) for n in range(70))
    s = summary(Fn(lambda m, x: [head(x) for head in m.heads], heads=heads), (1, 8))
    for text in (s.render(width=80), s.render(width=80, focus="heads")):
        assert (len(text.splitlines()) <= 64, "0 Linear" in text) == (True, True)
    loop = summary(Translator(), [(1, 12), (1, 21)])
    assert names(loop.view(focus="cell")).count("cell") == 1
    assert (
        sum(row.item.path == "cell" for row in loop.view(focus="cell", fold=False)._view.rows) == 20
    )


def test_layers_that_share_an_activation_are_no_loop():
    def forward(m, x):
        for weight in m.weights:
            x = m.act(x @ weight)
        return x

    weights = nn.ParameterList(torch.rand(n, n + 1) for n in range(1, 6))
    assert "loop" not in names(summary(Fn(forward, weights=weights, act=nn.ReLU()), (1, 1)))


@given(extra_ops=st.lists(st.integers(0, 3), min_size=3, max_size=8), nested=st.booleans())
def test_random_loops_add_up(extra_ops, nested):
    def forward(m, x):
        for count in extra_ops:
            for _ in range(3 if nested else 1):
                x = m.a(x)
            x = arithmetic(m.b(x), count)
        return x

    s = summary(Fn(forward, a=Residual(4), b=nn.Linear(4, 4)), (1, 4))
    assert_rows_add_up(s)
    assert names(s).count("b") <= 1 + nested * len(extra_ops)
    assert "▼" in s.render("graph", width=120)


@given(model=wired_models(), rows=st.integers(5, 20))
def test_a_short_screen_loses_no_step_and_draws_no_false_edge(model, rows):
    s = summary(model, (1, 4))
    view = build_view(s._graph, s._options, rows)
    steps = [range(row.item.start, row.item.end) for row in view.rows]
    for source, target in view.edges:
        assert any(set(view.dataflow.sources[step]) & set(steps[source]) for step in steps[target])
    top = [steps[at] for at, row in enumerate(view.rows) if row.parent is None]
    assert sorted(step for span in top for step in span) == list(range(len(view.dataflow.nodes)))
    assert sum(r.item.macs * r.copies for r in view.rows if not r.is_open) == s.macs


def test_blocks_fold_though_a_layer_that_does_nothing_differs():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(2, 2), nn.Dropout(p)) for p in (0.1, 0.2)))
    assert "varies" in summary(model, (1, 2), mode="eval").render("tree", width=100)
    assert names(summary(model, (1, 2), depth=1)) == ["input", "0", "1", "output"]
