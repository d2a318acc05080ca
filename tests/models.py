"""Models that several tests use."""

import functools

import pytest
import torch
from hypothesis import strategies as st
from torch import nn

import summarize

summary = functools.partial(summarize.summary, verbose=False)

AWKWARD_NAMES = ['say "hi"', "[bold]x[/]", "a|b", "<b>&amp;", "層", "=1+1", "</script>", "a_b\\%`"]


def torchscript():
    """`torch.jit`, where it can still make a module. Torch 2.16 cannot."""
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    return torch.jit


class Fn(nn.Module):
    """A module from a function of itself and its inputs, and the attributes that it needs."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def two_layers(function, **attributes):
    """A `Fn` with the layers `a`, from 8 to 8, and `b`, from 8 to 32."""
    return Fn(function, a=nn.Linear(8, 8), b=nn.Linear(8, 32), **attributes)


class Residual(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.fc, self.act = nn.Linear(width, width), nn.ReLU()

    def forward(self, x):
        return x + self.act(self.fc(x))


class Wired(nn.Module):
    """Layer i reads the sum of the values that `wiring[i]` numbers; value 0 is the input."""

    def __init__(self, wiring, nested=()):
        super().__init__()
        self.wiring = wiring
        self.layers = nn.ModuleList(Join(i in nested) for i in range(len(wiring)))

    def forward(self, x):
        values = [x]
        for layer, sources in zip(self.layers, self.wiring):
            values.append(layer(*(values[source] for source in sources)))
        return values[-1]


class Join(nn.Module):
    def __init__(self, nested):
        super().__init__()
        self.inner = Residual(4) if nested else None

    def forward(self, first, *others):
        if self.inner is not None:
            first = self.inner(first)
        return torch.stack([first, *others]).sum(0)


@st.composite
def wirings(draw, most=10):
    count = draw(st.integers(1, most))
    return [sorted(draw(st.sets(st.integers(0, i), min_size=1, max_size=3))) for i in range(count)]


@st.composite
def wired_models(draw):
    wiring = draw(wirings())
    return Wired(wiring, draw(st.sets(st.integers(0, len(wiring) - 1), max_size=3)))


def awkwardly_named():
    model = nn.Sequential()
    for index, name in enumerate(AWKWARD_NAMES):
        model.add_module(name, nn.Sequential(nn.Linear(2 + index, 3 + index)))
    return summary(model, (1, 2))


def small_transformer(dropout=0.1, layers=2):
    layer = nn.TransformerEncoderLayer(64, 4, 128, dropout, batch_first=True)
    return nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)


def edges_of(s):
    return {(source, node.name) for node in s.nodes for source in node.sources}
