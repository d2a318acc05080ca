"""The copy takes the path that the model takes, and no road leads from it to the original."""

import functools
import types
import weakref
from typing import ClassVar

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from summarize import ForwardError
from tests.models import summary, torchscript, two_layers
from tests.oracles import LiveBytes, snapshot

X = torch.rand(4, 8, generator=torch.Generator().manual_seed(0))
COUNTER = torch.zeros(1)
SENTINEL = object()


class Unset:
    pass


class Size:
    def __init__(self, width):
        self.width = width


unset, SMALL = Unset(), Size(8)
IS_SET_UP, TABLES = False, {}


def swish(x, beta=1.0):
    return x * torch.sigmoid(beta * x)


def is_same(a, b):
    return a is b


def seeded(seed):
    return torch.Generator().manual_seed(seed)


FIRST, SECOND = torch.rand(2, generator=seeded(7)).tolist()


def draws_in_order(m, x):
    generator = seeded(7)
    first, second = torch.rand(1, generator=generator), torch.rand(1, generator=generator)
    return second.item() == SECOND and first.item() == FIRST


def draws_after_a_seed(m, x):
    torch.manual_seed(7)
    first, second = torch.rand(1), torch.rand(1)
    return second.item() == SECOND and first.item() == FIRST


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
    "sentinel": lambda: two_layers(lambda m, x: m.default is unset, default=unset),
    "named in capitals": lambda: two_layers(lambda m, x: m.size is SMALL, size=SMALL),
    "layer returns its input": lambda: two_layers(lambda m, x: m.skip(x) is x, skip=nn.Identity()),
    "op returns its input": lambda: two_layers(lambda m, x: is_same(x.flatten(1), x)),
    "input kept by its id": lambda: two_layers(
        lambda m, x: id(m.drop(x)) in {id(x)}, drop=nn.Dropout().eval()
    ),
    "own generator": lambda: two_layers(
        lambda m, x: torch.equal(*(torch.randn(4, generator=seeded(7)) for _ in range(2)))
    ),
    "order of draws": lambda: two_layers(draws_in_order),
    "seeded default generator": lambda: two_layers(draws_after_a_seed),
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
def test_what_is_true_of_the_model_is_true_of_its_copy(name, execute):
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
def test_a_write_by_any_road_reaches_the_copy_alone(name, execute):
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
def test_a_classes_list_of_its_instances_leads_to_the_copy(execute):
    class Neuron(nn.Module):
        instances: ClassVar = []

        def forward(self, x):
            for neuron in Neuron.instances:
                neuron.potential = torch.zeros(len(x), 1, 1)
            return x + self.potential

    model = Neuron()
    model.potential = torch.ones(8)
    Neuron.instances.append(model)
    before = snapshot(model), dict(vars(Neuron))
    s = summary(model, (4, 8), execute=execute)
    assert (s.outputs[0].shape, s.macs_exact) == ((4, 4, 8), True)
    assert (snapshot(model), dict(vars(Neuron)), Neuron.instances) == (*before, [model])


class NamesItself(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.steps = nn.BatchNorm1d(8), 0

    def forward(self, x):
        THE_MODEL.steps += 1
        return THE_MODEL.norm(x) if self.steps else x


THE_MODEL = NamesItself()


@pytest.mark.parametrize("execute", [False, True])
def test_a_global_that_forward_names_leads_to_the_copy(execute):
    before = snapshot(THE_MODEL)
    s = summary(THE_MODEL, (4, 8), execute=execute)
    assert (len(s["norm"].calls), s.notes, snapshot(THE_MODEL)) == (1, (), before)


@pytest.mark.parametrize("execute", [False, True])
def test_our_tensors_are_taken_off_the_original_and_the_figures_marked(execute):
    def forward(m, x):
        original().kept, original().potential = (x, 1), x + 1
        return x

    model = two_layers(forward, potential=torch.ones(8))
    original = functools.cache(lambda: model)  # which we cannot look into
    before = snapshot(model)
    s = summary(model, (4, 8), execute=execute)
    assert (s.macs_exact, "taken off again" in s.notes[0]) == (False, True)
    assert snapshot(model) == before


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


STATISTICS = torch.zeros(8), torch.ones(8)
WRITES_TO_A_GLOBAL = {
    "in place": lambda m, x: x + COUNTER.add_(1),
    "data": lambda m, x: setattr(COUNTER, "data", x.sum()[None]),
    "statistics": lambda m, x: nn.functional.batch_norm(x, *STATISTICS, training=True),
}


@pytest.mark.parametrize("name", WRITES_TO_A_GLOBAL)
def test_a_real_run_refuses_to_change_a_tensor_that_the_model_does_not_hold(name):
    with pytest.raises(ForwardError, match="does not hold"):
        summary(two_layers(WRITES_TO_A_GLOBAL[name]), (4, 8), execute=True)
    assert (COUNTER.item(), STATISTICS[0].sum(), STATISTICS[1].sum()) == (0, 0, 8)


def test_a_shape_only_pass_does_not_assign_its_data_either():
    with pytest.raises(ForwardError, match="does not hold"):
        summary(two_layers(WRITES_TO_A_GLOBAL["data"]), (4, 8))
    assert COUNTER.item() == 0


def test_a_shape_only_pass_follows_such_a_change_without_making_it():
    model = two_layers(lambda m, x: m.b(x) if COUNTER.add_(1) == 1 else x)
    assert (summary(model, (4, 8)).outputs[0].shape, COUNTER.item()) == ((4, 32), 0)


def test_a_real_run_may_read_statistics_that_the_model_does_not_hold():
    model = two_layers(lambda m, x: nn.functional.batch_norm(x, *STATISTICS))
    assert summary(model, (4, 8), execute=True).outputs[0].shape == (4, 8)


def test_a_type_test_under_a_decorator():
    class Exact(nn.Linear):
        @torch.no_grad()
        def forward(self, x):
            return super().forward(x) if x.__class__ is torch.Tensor else x

    assert summary(Exact(8, 2), (4, 8)).macs == 64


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
