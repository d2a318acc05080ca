"""The first screen needs no explaining: which layers have rows, their settings, and the legend."""

import re

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import summarize
from examples.cnn import Net
from tests.models import Fn, Wired, small_transformer, summary


def rows_and_legend(s, **options):
    rows, _, totals = s.render(**{"width": 80} | options).partition("\nParameters")
    return rows, " ".join(totals.partition("Legend")[2].split())


@pytest.mark.parametrize(
    ("layer", "does_nothing"),
    [
        (nn.Identity(), True),
        (nn.Sequential(), True),
        (nn.Dropout().eval(), True),
        (Fn(lambda _, x: x), True),
        (Fn(lambda _, x: F.dropout(x, training=False)), True),
        (nn.Dropout(), False),
        (nn.Dropout(inplace=True), False),
        (nn.ReLU(inplace=True), False),
        (Fn(lambda _, x: x.mul_(2)), False),
        (Fn(lambda _, x: x.transpose(0, 1)), False),
        (Fn(lambda _, x: x.detach()), False),
        (Fn(lambda m, x: m.table, table=nn.Parameter(torch.ones(4, 4))), False),
    ],
)
@pytest.mark.parametrize("execute", [None, True])
def test_a_layer_does_nothing_only_if_it_returns_its_input_as_it_is(layer, does_nothing, execute):
    s = summary(nn.Sequential(nn.Linear(4, 4), layer), (4, 4), execute=execute)
    assert [node.name for node in s.nodes if node.does_nothing] == (["1"] if does_nothing else [])


def test_a_large_model_has_no_rows_for_layers_that_do_nothing():
    s = summary(small_transformer(layers=6).eval(), (1, 4, 64))
    rows, legend = rows_and_legend(s)
    assert ("Dropout" in rows, "their input: Dropout" in legend) == (False, True)
    assert re.search(r"├─?●.* self_attn .*\n●─?╯ +add", rows)
    for options in ({"depth": 3}, {"fold": False}, {"focus": "layers.0"}):
        rows, legend = rows_and_legend(s, **options)
        assert ("dropout1" in rows, "Dropout" in legend) == (True, False)
    assert all("layers.0.dropout1" in s.render(format) for format in ("html", "edges"))


def test_in_train_mode_a_layer_may_act_in_another_pass():
    model = nn.Sequential(Fn(lambda _, x: x), nn.Sequential(), small_transformer(layers=6)).train()
    rows, legend = rows_and_legend(summary(model, (1, 4, 64)))
    assert ("0 Fn" in rows, legend.rpartition(": ")[2]) == (True, "empty Sequential")


def test_a_small_model_shows_every_layer():
    s = summary(nn.Sequential(nn.Linear(4, 4), nn.Dropout()).eval(), (1, 4))
    assert "1 Dropout" in rows_and_legend(s)[0]


def test_a_dropout_that_was_switched_off_keeps_its_row():
    model = small_transformer(layers=6).train()
    for layer in model.layers:
        layer.dropout2.eval()
    assert "dropout2 Dropout (eval)" in rows_and_legend(summary(model, (1, 4, 64)))[0]


@pytest.mark.parametrize(
    ("layer", "size", "name"),
    [
        (nn.Conv2d(4, 8, 3, 2, 1), (1, 4, 8, 8), "Conv2d 3×3 /2"),
        (nn.Conv2d(4, 4, 7, padding=3, groups=4), (1, 4, 8, 8), "Conv2d 7×7, depthwise"),
        (nn.Conv2d(4, 8, (1, 3), groups=2), (1, 4, 8, 8), "Conv2d 1×3, 2 groups"),
        (nn.Conv1d(4, 8, 3, dilation=2), (1, 4, 8), "Conv1d kernel 3, dilation 2"),
        (nn.MaxPool3d(2), (1, 4, 8, 8, 8), "MaxPool3d 2×2×2 /2"),
        (nn.MaxPool2d(2), (4, 8, 8), "MaxPool2d 2×2 /2"),
        (nn.LPPool2d(2, 2), (4, 8, 8), "LPPool2d 2×2 /2"),
        (nn.LSTM(4, 8, 2, bidirectional=True), (3, 1, 4), "LSTM 2 layers, bidirectional"),
        (nn.Linear(4, 8), (1, 4), "Linear"),
    ],
)
def test_the_settings_that_define_a_layer(layer, size, name):
    s = summary(nn.Sequential(layer), size)
    assert f"0 {name}  " in s.render(width=80)
    assert f"0 {name} " in s.to_markdown()


@pytest.mark.parametrize("width", range(50, 80, 3))
def test_a_kernel_never_stands_without_its_groups_and_dilation(width):
    s = summary(nn.Sequential(nn.Conv2d(4, 4, 3, dilation=2, groups=4)), (1, 4, 8, 8))
    rows, legend = rows_and_legend(s, width=width)
    if "3×3 d2 dw" in rows:
        assert legend == "d2: dilation 2 · dw: depthwise"
    else:
        assert ("3×3" in rows) == ("3×3, dilation 2, depthwise" in rows)


def test_the_layers_in_a_wrapper_keep_their_whole_names():
    def block(n):
        layers = nn.Linear(n, 9), nn.ReLU(), nn.Linear(9, n + 1), nn.BatchNorm1d(n + 1)
        return Fn(lambda m, x: m.body(x), body=nn.Sequential(*layers))

    text = summary(nn.Sequential(*map(block, range(1, 12))), (2, 1)).render(width=100)
    assert "body.2–3 Linear › BatchNorm1d" in text


def test_a_chain_has_the_settings_of_its_first_layer_in_ascii_too():
    layers = (layer for n in range(1, 30) for layer in (nn.Conv2d(n, n + 1, 1), nn.ReLU()))
    assert "Conv2d 1x1 > ReLU" in summary(nn.Sequential(*layers), (1, 1, 2, 2)).render(ascii=True)


@pytest.mark.parametrize("format", ["table", "tree", "graph", "markdown", "latex"])
def test_the_legend_has_just_the_marks_that_appear(format):
    assert "Legend" not in summary(nn.Sequential(nn.Linear(2, 2)), (1, 2)).render(format)
    legend = summary(Net(), (1, 3, 8, 8), depth=1).render(format, width=80).partition("Legend")[2]
    assert ("4 copies, figures are for one" in legend, "tensor" in legend) == (True, False)


def test_the_legend_on_calls_tensors_and_missing_lanes():
    twice = Fn(lambda m, x: m.lstm(-m.lstm(x)[0])[0], lstm=nn.LSTM(4, 4))
    _, legend = rows_and_legend(summary(twice, (2, 1, 4)), width=60)
    assert legend == "2 calls: each has its own row +2: 2 more tensors"
    dense = summary(Wired([list(range(i + 1)) for i in range(14)]), (1, 4))
    assert "◆: reads more" in rows_and_legend(dense, width=60)[1]
    assert "◆" not in dense.render(width=200)


def test_a_shortened_type_is_marked_and_spelled_out():
    def module(name, child):
        return type(name, (nn.Sequential,), {})(child, nn.Linear(4, 4))

    block = module("SwinTransformerBlock", nn.Linear(4, 4))
    s = summary(module("SwinTransformer", module("SwinTransformerStage", block)), (1, 4))
    rows, legend = rows_and_legend(s, width=52)
    assert ("0 ~Block" in rows, "~Stage: SwinTransformerStage" in legend) == (True, True)
    assert not any("Transformer" in row for row in rows.splitlines()[1:])
    assert "~" not in s.render(width=100) + s.render("dot")


def test_the_activations_add_up_to_the_total_of_that_name():
    s = summary(nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)), (1, 4))
    rows, _, totals = s.render(width=80).partition("\nParameters")
    assert "Activations" in rows
    assert re.findall(r"(\d+) B", rows) == ["32", "32", "8"]
    assert "Activations 72 B" in totals
    assert f"Weights     {4 * (40 + 18)} B" in totals
    assert s.render(columns=["memory"]) == s.render(columns=["activations"])


def test_a_backward_graph_calls_its_bytes_saved():
    text = summarize.autograd_graph(torch.ones(4, requires_grad=True).exp().sum()).render(width=80)
    assert (text.count("Saved"), "Activations" in text) == (2, False)


def test_the_explorer_of_a_backward_graph_calls_its_bytes_saved():
    page = summarize.autograd_graph(torch.ones(4, requires_grad=True).exp().sum()).render("html")
    data = re.search(r"data-model='(.*?)'", page)[1]
    assert ('"Saved":"16 B"' in data, "activations" in data.lower()) == (True, False)
