"""A function that skips torch's dispatcher must give what the real call does."""

from queue import SimpleQueue

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from summarize import ForwardError, training_memory
from summarize.engine import shortcuts
from summarize.engine.operators.recurrent import RECURRENT
from tests.engine.calls import pair
from tests.engine.dice import Dice
from tests.models import Fn, edges_of, summary


def operands(d):
    x, y = pair(d)
    return x, d.pick(y, 2, 0.5, True)


def linear(d):
    x = d.tensor(d.shape(1))
    return x, d.tensor([2, d.near(x.shape[-1])]), d.maybe([2])


def conv2d(d):
    x = d.image()
    weight = d.tensor([2, d.near(x.shape[-3]), *d.ints(2)], plain=True)
    return x, weight, None, (1, d.int()), (0, d.int(0, 1)), (1, 1), 1


def batch_norm(d):
    x = d.tensor(d.shape(2))
    return x, *[d.tensor([d.near(x.shape[1])], plain=True)] * 4


def new_shape(d):
    x = d.tensor(d.shape())
    sizes = d.pick([-1], [x.numel(), 1], [d.int(), -1], list(reversed(x.shape)) or [1])
    return d.pick((x, *sizes), (x, tuple(sizes)), (x, sizes))


def permutation(d):
    x = d.tensor(d.shape(1))
    return x, *d.pick(list(reversed(range(x.dim()))), d.ints(x.dim(), -2, 2))


def one_slice(d):
    ends = [d.pick(None, d.int(-4, 4)) for _ in range(2)]
    return d.tensor(d.shape()), (..., slice(*ends))


ARGUMENTS = {
    **dict.fromkeys(["view", "reshape"], new_shape),
    "permute": permutation,
    "transpose": lambda d: (d.tensor(d.shape()), *d.ints(2, -2, 2)),
    "unsqueeze": lambda d: (d.tensor(d.shape()), d.int(-3, 3)),
    "__getitem__": one_slice,
    "mean": lambda d: (d.tensor(d.shape()), d.int(-2, 2)),
    **dict.fromkeys(["add", "sub", "mul", "div", "pow"], operands),
    **dict.fromkeys(
        ["neg", "rsqrt", "sigmoid", "tanh", "relu", "silu"], lambda d: [d.tensor(d.shape())]
    ),
    "add_": pair,
    "addmm": lambda d: (d.broadcastable([2, 3]), d.tensor([2, 4]), d.tensor([d.near(4), 3])),
    "cat": lambda d: (pair(d), *d.ints(d.int(0, 1), -2, 2)),
    "linear": linear,
    "conv2d": conv2d,
    "batch_norm": batch_norm,
}
KEYWORDS = {"mean": {"keepdim": True}}
FUNCTIONS = [f for f in shortcuts.shortcuts_for(forward_only=True) if f not in RECURRENT]


def facts(x):
    steps = [step for step, size in zip(x.stride(), x.shape) if size > 1 and x.numel()]
    return tuple(x.shape), x.dtype, steps, x.requires_grad


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__qualname__)
@given(data=st.data())
def test_a_shortcut_matches_the_real_call(function, data):
    dice = Dice(data)
    args = list(ARGUMENTS[function.__name__](dice))
    keywords = KEYWORDS.get(function.__name__, {})
    seen = SimpleQueue()  # the model would write to a copy of a list
    if isinstance(args[0], Tensor) and args[0].is_floating_point():
        args[0] = args[0].detach().requires_grad_(dice.pick(False, False, True))

    def forward(_, *given):
        result = function(*given, **keywords)
        seen.put(facts(result))
        return result

    def follow():
        return summary(Fn(forward), input_data=args, tracer="hooks", execute=False)

    try:
        with torch.no_grad():
            real = facts(function(*args, **keywords))
    except (RuntimeError, IndexError, TypeError, ValueError):
        with pytest.raises(ForwardError):
            follow()
        return
    quick = follow()
    assert seen.get_nowait() == real
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shortcuts, "_SHORTCUTS", {})
        patch.setattr(shortcuts, "_VIEWS", {})
        dispatched = follow()
    assert (quick.macs, quick.activation_bytes) == (dispatched.macs, dispatched.activation_bytes)
    assert edges_of(quick) == edges_of(dispatched)
    assert quick.peak_bytes == dispatched.peak_bytes


def test_forward_mode_derivatives_are_followed():
    def with_tangent(m, x):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, torch.ones_like(x))
            return forward_ad.unpack_dual(functional.relu(m.fc(dual)) * 2).tangent

    s = summary(Fn(with_tangent, fc=nn.Linear(4, 3)), (2, 4), tracer="hooks")
    assert [output.shape for output in s.outputs] == [(2, 3)]


CHANGES = {
    "add": lambda x: x.add_(x),
    "relu": lambda x: functional.relu(x, inplace=True),
    "through a view": lambda x: x.view(-1).mul_(2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_without_gradients_still_spoils_backward(change):
    def forward(m, x):
        y = m.fc(x) * m.scale
        with torch.no_grad():
            CHANGES[change](m.scale)
        return y

    model = Fn(forward, fc=nn.Linear(4, 4), scale=torch.ones(4))
    with pytest.raises(Exception, match="backward would fail"):
        training_memory(model, (2, 4))
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        model(torch.rand(2, 4)).sum().backward()


def test_an_inference_tensor_still_refuses_a_later_change():
    def forward(_, x):
        with torch.inference_mode():
            y = x * 2
        return y.add_(x)

    with pytest.raises(ForwardError, match="inference tensor"):
        summary(Fn(forward), (2, 4))


def test_a_transform_needs_no_real_run():
    def forward(m, x):
        def energy(y):
            with torch.no_grad():
                scale = m.scale * 2
                scale.add_(scale.view(-1).neg())
            return (y * scale).sum()

        return torch.func.grad(energy)(x)

    s = summary(Fn(forward, scale=torch.ones(4)), (2, 4))
    assert (s.outputs[0].shape, s.executed) == ((2, 4), False)


def test_a_dispatch_mode_inside_forward_sees_every_operator():
    def forward(_, x):
        with FlopCounterMode(display=False) as counter:
            torch.addmm(x, x, x)
        return x.new_zeros(counter.get_total_flops())

    assert summary(Fn(forward), (4, 4)).outputs[0].shape == (2 * 4**3,)
