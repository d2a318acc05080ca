"""The words of the table: names, figures and captions."""

import types

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from summarize.records.units import params_text, share_text
from tests.models import Fn, Residual, summary


def test_parameters_are_said_as_people_say_them():
    counts = (4096, 16_400, 525_336_576, 7_504_924_672, 10**12)
    assert list(map(params_text, counts)) == ["4,096", "16.4k", "525M", "7.50B", "1.00T"]


@given(whole=st.integers(2, 10**12), data=st.data())
def test_only_all_is_100_percent_and_only_nothing_is_0(whole, data):
    part = data.draw(st.sampled_from([1, whole // 2, whole - 1]))
    assert share_text(part, whole) not in ("100%", "100.0%", "0.0%", "0.00%")
    assert share_text(whole, whole) == "100%"


@given(length=st.integers(1, 150), width=st.integers(40, 120))
def test_a_name_is_never_cut(length, width):
    model = nn.Sequential()
    model.add_module("q" * length, Residual())
    lines = summary(model, (1, 8)).render(width=width).partition("Parameters")[0].splitlines()
    assert "".join(lines[3:]).count("q") == length
    assert max(map(len, lines)) <= width


@pytest.mark.parametrize(
    ("width", "columns"),
    [
        (80, "Layer Output Params MACs Activations"),
        (100, "Layer Input Output Params MACs Activations"),
        (140, "Layer Input Output Params MACs Share Activations Settings"),
    ],
)
def test_columns_by_width(width, columns):
    with torch.device("meta"):
        model = Fn(
            lambda m, x: m.post_attention_projection(x),
            post_attention_projection=nn.Linear(4096, 4096),
        )
    assert (
        summary(model, (16, 2048, 4096)).render(width=width).splitlines()[2].split()
        == columns.split()
    )


def test_a_share_counts_every_copy():
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3)), nn.Linear(4, 4, bias=False))
    lines = summary(model, (1, 4)).render(columns=["share"], width=80).splitlines()
    assert [line.split()[-1] for line in lines if "Linear" in line] == ["75.0%", "25.0%"]


def test_the_title_names_the_dtypes_of_the_weights():
    model = nn.Sequential(nn.Linear(40, 40).half(), nn.Linear(8, 8), nn.Linear(1, 1).double())
    assert " · float16 and float32 · " in str(summary(model)).splitlines()[0]


def test_inputs_have_short_names():
    data = types.SimpleNamespace(_store=types.SimpleNamespace(_mapping={"x": torch.ones(2)}))
    s = summary(Fn(lambda _, data: -data._store._mapping["x"]), input_data=data)
    assert s.nodes[0].name == "input.x"


def test_the_usual_state_is_said_once():
    model = nn.Sequential(*(nn.Linear(n, n + 1) for n in range(1, 6))).requires_grad_(False)
    model[2].requires_grad_()
    text = summary(model, (1, 1)).render(width=80)
    assert (text.count("frozen"), text.count("(trainable)")) == (1, 1)
    assert "2 Linear (trainable)" in text


def test_a_note_that_nobody_can_act_on_is_kept_but_not_printed():
    s = summary(Fn(lambda _, x: x + 1 if x.sum() > 0 else x), input_data=torch.ones((2,)))
    assert ("gave way" in s.notes[0], "gave way" in str(s)) == (True, False)


def test_markdown_guides_end_with_the_last_child():
    model = nn.Sequential(nn.Sequential(Residual(), nn.Sequential(nn.ReLU(), nn.Tanh())))
    layers = [
        line.split("|")[1].strip()
        for line in summary(model, (1, 8)).to_markdown().splitlines()[6:13]
    ]
    assert (layers[1], layers[-1]) == ("│ ├ fc Linear", "&ensp; └ 1 Tanh")
