"""The names that the explorer gives to an op's positional arguments."""

import inspect

import pytest
import torch
import torch.nn.functional as F

from summarize.render.explorer.op_settings import PARAMETERS, named_settings
from tests.models import Fn, summary

OPERATORS = {"and", "or", "xor", "lshift", "rshift", "getitem", "setitem"}


def signatures(function):
    """The positional parameters of each of torch's forms of a function."""
    if packet := getattr(torch.ops.aten, function, None):
        for overload in packet.overloads():
            arguments = getattr(packet, overload)._schema.arguments
            yield ["input" if a.name == "self" else a.name for a in arguments]
    if inspect.isfunction(wrapper := getattr(F, function, None)):
        yield list(inspect.signature(wrapper).parameters)


def test_the_names_are_torchs_own():
    wrong = []
    for function in PARAMETERS.keys() - OPERATORS:
        names = [name.lstrip("*") for name in PARAMETERS[function]]
        if not any(found[: len(names)] == names for found in signatures(function)):
            wrong.append(function)
    assert wrong == []


@pytest.mark.parametrize(
    ("forward", "settings"),
    [
        (lambda x: x.view(4, -1), "size=(4, -1)"),
        (lambda x: x.view((4, -1)), "size=(4, -1)"),
        (lambda x: torch.cat([x, x], 1), "dim=1"),
        (lambda x: x.clamp(None, 6), "max=6"),
        (lambda x: x.topk(2, dim=0)[0], "k=2, dim=0"),
        (lambda x: x + x, ""),
    ],
)
def test_settings_are_named(forward, settings):
    nodes = summary(Fn(lambda _, x: forward(x)), (2, 4)).nodes
    assert [named_settings(node) for node in nodes if node.kind == "op"] == [settings]
