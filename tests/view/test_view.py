import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.cases import CASES
from tests.models import Fn, Residual, small_transformer, summary, wired_models

FIGURES = ("params", "trainable", "macs", "activation_bytes")


def names(s):
    return [f"{row.item.label}×{row.item.repeat}".removesuffix("×1") for row in s._view.rows]


def edges(s):
    labels = names(s)
    return {(labels[source], labels[target]) for source, target in s._view.edges}


def assert_rows_add_up(s):
    def check(item):
        for figure in FIGURES if item.children else ():
            assert getattr(item, figure) == sum(
                getattr(c, figure) * c.repeat for c in item.children
            )
        for child in item.children:
            check(child)

    root = s._view.root
    check(root)
    assert [getattr(root, f) for f in FIGURES] == [
        s.params,
        s.trainable_params,
        s.macs,
        s.activation_bytes,
    ]


@pytest.mark.parametrize("name", CASES)
def test_rows_add_up_for_awkward_models(name):
    case = CASES[name]()
    assert_rows_add_up(summary(case.model, input_data=case.args, input_kwargs=case.kwargs))


@given(model=wired_models(), fold=st.booleans())
def test_rows_add_up_for_random_models(model, fold):
    assert_rows_add_up(summary(model, (1, 4), fold=fold))


def blocks(count=3):
    return nn.Sequential(*(Residual() for _ in range(count)))


def test_one_copy_is_open_with_its_residual():
    s = summary(blocks(), (1, 8))
    assert names(s) == ["input", "0–2×3", "fc", "act", "add", "output"]
    assert edges(s) == {
        ("input", "fc"),
        ("input", "add"),
        ("fc", "act"),
        ("act", "add"),
        ("add", "output"),
    }


@pytest.mark.parametrize(
    "edit",
    [
        lambda block: block.requires_grad_(False),
        lambda block: block.fc.bias.requires_grad_(False),
        lambda block: block.eval(),
        lambda block: setattr(block, "act", nn.ReLU(inplace=True)),
        lambda block: setattr(block, "act", nn.GELU()),
        lambda block: setattr(block, "forward", lambda x: block.act(x + block.fc(x))),
    ],
)
def test_a_block_that_differs_is_not_folded(edit):
    model = blocks()
    edit(model[1])
    assert names(summary(model, (1, 8), depth=1)) == ["input", "0", "1", "2", "output"]


def test_constants_inside_a_layer_count_as_settings():
    model = nn.Sequential(*(Fn(lambda m, x: x * m.scale, scale=scale) for scale in (2, 2, 3)))
    assert names(summary(model, (1,))) == ["input", "0–1×2", "2", "output"]


def test_a_repeated_pattern_folds():
    model = nn.Sequential(*(layer for _ in range(50) for layer in (nn.Linear(4, 4), nn.ReLU())))
    assert names(summary(model, (1, 4))) == ["input", "0–99×50", "0", "1", "output"]


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (lambda m, x, y: m.at[0](x) - m.at[1](y), ["at.0", "at.1"]),
        (lambda m, x, y: m.at[0](x) + m.at[1](x).exp(), ["at.0", "at.1"]),
        (lambda m, x, y: m.at[1](m.at[0](x)) * m.at[3](m.at[2](x)), ["at.0–1×2", "at.2–3×2"]),
        (
            lambda m, x, y: (tap := m.at[1](m.at[0](x))) * m.at[3](m.at[2](tap)),
            ["at.0–1×2", "at.2–3×2"],
        ),
        (lambda m, x, y: m.at[3](m.at[0](x)), ["at.0", "at.3"]),
    ],
)
def test_a_fold_draws_no_false_edge(forward, expected):
    s = summary(Fn(forward, at=nn.ModuleList(blocks(4))), [(1, 8), (1, 8)], depth=1)
    ran = [name for name, row in zip(names(s), s._view.rows) if row.item.kind == "module"]
    assert (names(s)[:2], ran) == (["input0", "input1"], expected)


def test_a_dead_block_does_not_hide_in_a_fold():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(32, 32), nn.ReLU()) for _ in range(5)))
    nn.init.constant_(model[3][0].bias, -100)
    assert "3" in names(summary(model, (16, 32), values=True, depth=1))


def test_parallel_copies_say_so():
    model = Fn(lambda m, x: torch.cat([head(x) for head in m.heads]), heads=nn.ModuleList(blocks()))
    assert "heads.0–2 Residual ×3 (in parallel)" in summary(model, (1, 8)).render(width=120)


def test_depth_fold_and_focus_do_not_run_the_model_again():
    s = summary(nn.Sequential(blocks(2), nn.Linear(8, 1)), (1, 8))
    assert names(s.view(depth=0)) == ["input", "model", "output"]
    assert names(s.view(depth=1)) == ["input", "0", "1", "output"]
    assert names(s.view(depth=2, fold=False)) == ["input", "0", "0", "1", "1", "output"]
    focused = s.view(focus="0.1")
    assert names(focused) == ["0.0.add", "0.1", "fc", "act", "add", "output"]
    assert edges(focused) >= {("0.0.add", "fc"), ("0.0.add", "add"), ("add", "output")}


def test_focus_on_a_list_of_modules():
    s = summary(small_transformer(), (1, 3, 64), focus="layers", depth=1)
    assert names(s) == ["src", "layers", "0–1×2", "output"]


def test_bookkeeping_is_hidden_with_its_edges_carried_across():
    def forward(m, x):
        positions = torch.arange(4) * 2
        return m.b(m.a(x).t().contiguous().t().double().float() + positions)

    s = summary(Fn(forward, a=nn.Linear(4, 4), b=nn.Linear(4, 4)), (2, 4))
    assert edges(s) == {("input", "a"), ("a", "add"), ("add", "b"), ("b", "output")}
    assert {"arange", "contiguous", "double"} <= set(names(s.view(bookkeeping=True)))


def test_marks():
    model = Fn(
        lambda m, x: m.tied(m.norm(m.twice(m.twice(m.frozen(x))))),
        frozen=nn.Linear(2, 2).requires_grad_(False),
        twice=nn.Linear(2, 2),
        norm=nn.BatchNorm1d(2).eval(),
        tied=nn.Linear(2, 2),
        spare=nn.Linear(2, 2),
    )
    model.tied.weight = model.twice.weight
    marks = {
        row.item.label: tuple(map(str, row.tags))
        for row in summary(model, (2, 2))._view.rows
        if row.tags
    }
    assert marks == {
        "frozen": ("frozen",),
        "twice": ("2 calls",),
        "norm": ("eval",),
        "tied": ("shared with twice",),
        "spare": ("never ran",),
    }


def test_a_layer_does_not_share_a_weight_with_itself():
    layer = nn.Linear(4, 4)
    layer.alias = layer.weight
    assert "shared" not in summary(nn.Sequential(layer, nn.ReLU()), (2, 4)).render(width=80)


def test_a_closed_row_says_what_is_odd_inside():
    idle = Fn(lambda _, x: x * 2, spare=nn.Linear(4, 4))
    mixed = nn.Sequential(nn.Linear(4, 4), nn.Dropout())
    model = nn.Sequential(idle, mixed).eval()
    mixed[1].train()
    text = summary(model, (2, 4), depth=1).render(width=100)
    assert ("(spare never ran)" in text, "(partly train)" in text) == (True, True)
