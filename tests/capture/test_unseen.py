"""Work that torch's operators do not show is followed, or the total is marked."""

import ctypes

import pytest
import torch
from torch import nn

import summarize
from tests.models import Fn, summary, two_layers
from tests.oracles import in_new_process, real_cost, snapshot

X = torch.rand(4, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def numpy():
    return pytest.importorskip("numpy")


def returned(m, x):
    return torch.from_numpy(x.numpy() @ m.weight.detach().numpy())


def filled_in(m, x):
    result = torch.empty_like(x)
    result.numpy()[:] = x.numpy() @ m.weight.detach().numpy()
    return result


def listed(m, x):
    return torch.tensor([[sum(row)] * 8 for row in x.tolist()])


def through_a_pointer(m, x):
    result = torch.empty_like(x)
    ctypes.memmove(result.data_ptr(), x.data_ptr(), x.nbytes)
    return result


def as_an_extension(m, x):
    """Like C++, it reaches the memory by a way that no mode hears of."""
    with torch._C.DisableTorchFunction():
        torch._C.TensorBase.data_ptr(x)
    return x.clone()


@pytest.mark.parametrize("execute", [None, True])
@pytest.mark.parametrize("work", [returned, filled_in, listed, through_a_pointer])
def test_work_outside_torch_makes_a_lower_bound(work, execute, numpy):
    kernel = Fn(work, weight=nn.Parameter(torch.rand(8, 8)))
    s = summary(nn.Sequential(nn.Linear(8, 8), kernel, nn.Linear(8, 2)), (4, 8), execute=execute)
    assert [s[path].macs_exact for path in ("", "0", "1", "2")] == [False, True, False, True]
    assert s.macs == 4 * 8 * (8 + 2)
    assert any("outside torch" in note for note in s.notes)


def test_what_unset_memory_holds_has_no_say():
    def forward(_, x):
        return x[:1] if torch.empty_like(x).ne(0).any() else x

    torch.use_deterministic_algorithms(True)  # torch then fills it with NaN
    try:
        assert summary(Fn(forward), (4, 8)).outputs[0].shape == (4, 8)
    finally:
        torch.use_deterministic_algorithms(False)


def test_compiled_code_that_leaves_no_trace_is_marked():
    s = summary(nn.Sequential(nn.Linear(8, 8), Fn(as_an_extension)), (4, 8))
    assert (s.executed, s["0"].macs_exact, s["1"].macs_exact) == (True, True, False)


@pytest.mark.parametrize("execute", [None, True])
def test_a_constant_from_numpy_is_no_work(execute, numpy):
    model = two_layers(lambda m, x: m.b(x + torch.from_numpy(numpy.sin(numpy.ones(8, "f")))))
    assert summary(model, (4, 8), execute=execute).macs_exact


def numpy_writes(m, x):
    mask = torch.zeros(4, dtype=torch.bool)
    mask.numpy()[:3] = True
    return m.b(x[mask])


def torch_writes(m, x):
    count = torch.zeros(1, dtype=torch.int64)
    array = count.numpy()
    count += 3
    return m.b(x[: array[0]])


def numpy_writes_later(m, x):
    array = m.rows.copy()
    before = torch.from_numpy(array) + 1
    array[0] = 0
    return m.b(x[: before[0]])


@pytest.mark.parametrize("forward", [numpy_writes, torch_writes, numpy_writes_later])
def test_memory_shared_with_numpy(forward, numpy):
    model = two_layers(forward, rows=numpy.array([2]))
    s = summary(model, input_data=X)
    assert (s.outputs[0].shape, s.macs) == real_cost(model, X) == ((3, 32), 768)
    assert (s.macs_exact, s.executed) == (True, False)


def test_a_library_that_picks_its_back_end_by_type():
    contract = pytest.importorskip("opt_einsum").contract
    s = summary(two_layers(lambda m, x: contract("ab,cb->ac", x, m.b.weight)), (4, 8))
    assert (s.macs, s.executed) == (4 * 8 * 32, False)


def catches_everything(m, x):
    try:
        x.to_sparse()
    except Exception:
        return x
    return m.b(x)


def test_an_error_of_ours_that_the_model_catches():
    model = two_layers(catches_everything)
    s = summary(model, (4, 8))
    assert (s.outputs[0].shape, s.executed) == ((4, 32), True)
    s = summary(model.to("meta"), (4, 8))
    assert not s.macs_exact
    assert any("caught" in note for note in s.notes)


def test_backward_inside_forward():
    def forward(m, x):
        with torch.enable_grad():
            m.b(m.a(x)).sum().backward()
        return x

    model = two_layers(forward)
    before, s = snapshot(model), summary(model, input_data=X)
    assert snapshot(model) == before
    assert s.macs == real_cost(model, X)[1] == 3584
    assert "backward" in s.render()


def test_an_overridden_call():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 2)

        def __call__(self, x):
            return self.second(self.first(x).relu())

    class Twice(nn.Linear):
        def __call__(self, x):
            return super().__call__(x).repeat(2, 1)

    before = dict(vars(Block)), dict(vars(Twice))
    s = summary(nn.Sequential(Block(), Twice(2, 3)), (4, 8))
    assert [s[path].calls[0].outputs[0].shape for path in "01"] == [(4, 2), (8, 3)]
    assert (s["0"].macs, len(s["1"].calls)) == (4 * 8 * (8 + 2), 1)
    assert (vars(Block), vars(Twice)) == before


@pytest.fixture
def guess():
    with torch.device("meta"):
        return summary(two_layers(lambda m, x: m.b(x) if m.a(x).sum() > 0 else x), (4, 8))


def test_a_guess_is_marked_on_every_module(guess):
    assert not any(part.macs_exact for part in (guess, guess[""], guess["a"]))
    assert "True" not in guess.render("csv")
    assert "≈" in str(summarize.diff(guess, guess))


@pytest.mark.parametrize(
    "format", ["table", "tree", "graph", "markdown", "html", "latex", "dot", "mermaid"]
)
def test_a_guess_is_marked_in_every_format(guess, format):
    assert "estimated" in guess.render(format)


def test_a_registered_formula_holds_on_every_path():
    code = """
import torch, summarize
summarize.register_macs(torch.ops.aten.addmm, lambda *args, **kwargs: 7)
for execute in (None, True):
    print(summarize.summary(torch.nn.Linear(4, 4), (2, 4), execute=execute, verbose=False).macs)"""
    assert in_new_process(code).split() == ["7", "7"]
