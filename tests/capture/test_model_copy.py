"""The twin takes the path that the model takes, and no road leads from it to the original."""

import functools
import types
import weakref
from typing import ClassVar

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from tests.models import summary, torchscript, two_layers
from tests.oracles import LiveBytes, snapshot

X = torch.rand(4, 8, generator=torch.Generator().manual_seed(0))
COUNTER = torch.zeros(1)
SENTINEL = object()
IS_SET_UP, TABLES = False, {}


def swish(x, beta=1.0):
    return x * torch.sigmoid(beta * x)


class Tagged(nn.Parameter):
    def width(self):
        return len(self)


class Marked(torch.Tensor):
    pass


def with_gradient():
    model = two_layers(lambda m, x: m.a.weight.grad is not None)
    model.a(X).sum().backward()
    return model


def keyed_by_modules(kind):
    model = two_layers(lambda m, x: m.b in m.table and m.a not in m.table)
    model.table = kind({model.b: 1})
    return model


TRUE_OF_THE_MODEL = {
    "function": lambda: two_layers(lambda m, x: m.act is swish, act=swish),
    "constant": lambda: two_layers(lambda m, x: m.default is SENTINEL, default=SENTINEL),
    "subclass": lambda: two_layers(
        lambda m, x: isinstance(m.w, Tagged) and m.w.width() == 3, w=Tagged(torch.ones(3))
    ),
    "subclass of a result": lambda: two_layers(
        lambda m, x: isinstance(x.as_subclass(Marked) + 1, Marked)
    ),
    "type inside pytree": lambda: two_layers(
        lambda m, x: tree_map_only(torch.Tensor, len, [x]) == [4]
    ),
    "addresses": lambda: two_layers(
        lambda m, x: x.data_ptr() == x.view(-1).data_ptr() != m.a(x).data_ptr()
    ),
    "number in a name": lambda: two_layers(
        lambda m, x: f"task_{x.numel() * torch.tensor(1)}" == "task_32"
    ),
    "gradient": with_gradient,
    **{
        kind.__name__: functools.partial(keyed_by_modules, kind)
        for kind in (dict, set, frozenset, weakref.WeakKeyDictionary, weakref.WeakSet)
    },
}


@pytest.mark.parametrize("execute", [False, True])
@pytest.mark.parametrize("name", TRUE_OF_THE_MODEL)
def test_what_is_true_of_the_model_is_true_of_its_twin(name, execute):
    model = TRUE_OF_THE_MODEL[name]()
    model.test, model.function = model.function, lambda m, x: m.b(x) if m.test(m, x) else x
    assert model(X).shape == (4, 32)
    assert summary(model, input_data=X, execute=execute).outputs[0].shape == (4, 32)


def test_slots():
    class Slotted(nn.Module):
        __slots__ = ("times",)

        def forward(self, x):
            self.times += 1
            return x.repeat(self.times, 1)

    model = Slotted()
    model.times = 2
    assert (summary(model, (4, 8)).outputs[0].shape, model.times) == ((12, 8), 2)


ROADS = {
    "weak proxy": lambda m: [weakref.proxy(m)],
    "weak reference": weakref.ref,
    "closure": lambda m: lambda: m,
    "partial": lambda m: functools.partial(lambda owner: owner, m),
    "bound method": lambda m: [m].copy,
    "object": lambda m: types.SimpleNamespace(owner=m),
}


def follow(road):
    while not isinstance(road, nn.Module):
        road = road() if callable(road) else road[0] if type(road) is list else road.owner
    return road


@pytest.mark.parametrize("execute", [False, True])
@pytest.mark.parametrize("name", ROADS)
def test_a_write_by_any_road_reaches_the_twin_alone(name, execute):
    def forward(m, x):
        owner = follow(m.a.road)
        owner.steps += 1
        owner.last = x
        return m.b(x) if m.steps else x

    model = two_layers(forward, steps=0)
    model.a.road = ROADS[name](model)
    before = snapshot(model)
    assert summary(model, (4, 8), execute=execute).outputs[0].shape == (4, 32)
    assert snapshot(model) == before


@pytest.mark.parametrize("execute", [False, True])
def test_shared_state_is_put_back(execute):
    class Neuron(nn.Module):
        instances: ClassVar = []
        calls = 0

        def forward(self, x):
            Neuron.calls += 1
            COUNTER.add_(1)
            self.log(x)
            for neuron in Neuron.instances:
                neuron.potential = torch.zeros(len(x), 1, 1)
            return x + self.potential

    model, seen = Neuron(), []
    model.potential, model.log = torch.ones(8), seen.append
    Neuron.instances.append(model)
    before = snapshot(model)
    assert summary(model, (4, 8), execute=execute).outputs[0].shape == (4, 4, 8)
    assert snapshot(model) == before
    assert (seen, Neuron.calls, Neuron.instances, COUNTER.item()) == ([], 0, [model], 0)


def set_up_once(m, x):
    global IS_SET_UP
    if not IS_SET_UP:
        torch.library.define("test_twin::once", "(Tensor x) -> Tensor")
        IS_SET_UP, TABLES["scale"] = True, torch.ones(8)
    return x * TABLES["scale"]


def test_what_is_set_up_once_stays_set_up():
    model = two_layers(set_up_once)
    summary(model, (4, 8))
    assert torch.equal(model(X), X)


def test_a_norm_that_has_no_twin_keeps_its_statistics():
    statistics = torch.zeros(8), torch.ones(8)
    model = two_layers(lambda m, x: nn.functional.batch_norm(x, *statistics, training=True))
    summary(model, (4, 8), execute=True)
    assert (statistics[0].sum(), statistics[1].sum()) == (0, 8)


def test_a_type_test_under_a_decorator():
    class Exact(nn.Linear):
        @torch.no_grad()
        def forward(self, x):
            return super().forward(x) if x.__class__ is torch.Tensor else x

    assert summary(Exact(8, 2), (4, 8)).macs == 64


def test_a_cache_that_cannot_be_put_back_holds_real_tensors():
    mask = functools.lru_cache(lambda size: torch.ones(size, size).tril())
    assert summary(two_layers(lambda m, x: mask(len(x)) @ x), (2, 8)).macs == 32
    assert mask.cache_info().currsize == 1
    assert (type(mask(2)), mask(2).tolist()) == (torch.Tensor, [[1, 0], [1, 1]])


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_a_tensor_that_is_replaced_is_freed():
    model = nn.Sequential(*(nn.utils.weight_norm(nn.Conv1d(128, 128, 3)) for _ in range(6)))
    x = torch.rand(1, 128, 32)
    peak = summary(model, input_data=x).peak_bytes
    resident = LiveBytes(*model.parameters(), *(layer.weight for layer in model), x)
    with torch.no_grad(), resident:
        model(x)
    assert peak == pytest.approx(resident.peak, rel=0.03)


def test_a_type_test_on_something_else_needs_no_real_run():
    class Checked(nn.Linear):
        def forward(self, x):
            assert isinstance(x, torch.Tensor) and type(self.in_features) is int  # noqa: PT018
            return super().forward(x)

    assert not summary(Checked(8, 2), (4, 8)).executed


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_frozen_torchscript():
    frozen = torchscript().freeze(torchscript().script(nn.Sequential(nn.Linear(8, 2)).eval()))
    assert summary(frozen, (4, 8)).macs == 4 * 8 * 2
