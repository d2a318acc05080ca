"""Models of awkward ingredients: each answer is right or marked, and the model is unchanged."""

import copy
import functools
import weakref
from importlib.util import find_spec
from typing import ClassVar

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.models import summary
from tests.oracles import real_cost, snapshot

WIDTH = 8
CALLS = []


class Tagged(nn.Parameter):
    pass


class Block(nn.Module):
    """Each method is an ingredient: a way to get from one n×8 tensor to another."""

    __slots__ = ("times",)
    everyone: ClassVar = weakref.WeakSet()

    def __init__(self, ingredient):
        super().__init__()
        self.ingredient, self.times, self.steps, self.seen = ingredient, 2, 0, []
        self.fc, self.tag = nn.Linear(WIDTH, WIDTH), Tagged(torch.ones(1))
        self.register_buffer("running", torch.zeros(1))
        self.act, self.active, self.log = torch.tanh, frozenset([self.fc]), self.seen.append
        self.owner = [weakref.proxy(self)]
        Block.everyone.add(self)

    def forward(self, x):
        return getattr(self, self.ingredient)(x)

    def by_identity(self, x):
        return self.fc(x) if self.act is torch.tanh and self.fc in self.active else x

    def by_class(self, x):
        return self.fc(x) if isinstance(self.tag, Tagged) else x

    def by_slot(self, x):
        return x.repeat(self.times, 1)

    def by_proxy(self, x):
        self.owner[0].steps += 1
        return self.fc(x) if self.steps else x

    def by_bound_method(self, x):
        self.log(x)
        return self.fc(self.seen[-1])

    def by_class_list(self, x):
        for block in Block.everyone:
            block.steps += 1
        return self.fc(x) if self.steps else x

    def by_global(self, x):
        CALLS.append(x)
        return self.fc(CALLS[-1])

    def by_buffer(self, x):
        self.running += 1
        return self.fc(x) if self.running > 0 else x

    def by_value(self, x):
        return torch.cat([x, self.fc(x)]) if x.mean() > 0 else x

    def by_address(self, x):
        return self.fc(x) if x.data_ptr() == x.detach().data_ptr() else x

    def by_catching(self, x):
        try:
            x.to_sparse()
        except Exception:
            return x
        return self.fc(x)

    def by_backward(self, x):
        with torch.enable_grad():
            self.fc(x.detach()).sum().backward()
        return x

    def by_numpy_mask(self, x):
        keep = torch.zeros(len(x), dtype=torch.bool)
        keep.numpy()[::2] = True
        return self.fc(x[keep])

    def by_numpy_product(self, x):
        CALLS.append(len(x) * WIDTH * WIDTH)  # what torch's counter misses
        return torch.from_numpy(x.numpy() @ self.fc.weight.detach().numpy())


class Called(Block):
    def __call__(self, x):
        return self.fc(super().__call__(x))


INGREDIENTS = [
    n for n in vars(Block) if n[:3] == "by_" and (find_spec("numpy") or "numpy" not in n)
]
blocks = st.builds(
    functools.partial, st.sampled_from([Block, Block, Called]), st.sampled_from(INGREDIENTS)
)


@given(st.lists(blocks, min_size=1, max_size=5), st.sampled_from([None, True]), st.integers(0, 9))
def test_right_or_marked(makers, execute, seed):
    torch.manual_seed(seed)
    CALLS.clear()
    model, x = nn.Sequential(*(make() for make in makers)), torch.randn(4, WIDTH)
    before, members = snapshot(model, x), copy.copy(Block.everyone)
    s = summary(model, input_data=x, execute=execute)
    assert snapshot(model, x) == before
    assert Block.everyone == members

    CALLS.clear()
    shape, macs = real_cost(model, x)
    unseen = sum(entry for entry in CALLS if type(entry) is int)
    assert (s.outputs[0].shape, s.macs, s.macs_exact) == (shape, macs, not unseen)
    assert s.macs_exact or any("lower bound" in note for note in s.notes)
