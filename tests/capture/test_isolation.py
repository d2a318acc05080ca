"""The model and the process are as they were, whatever happens."""

import gc
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import pytest
import torch
from torch import nn

from summarize import ForwardError
from tests.models import Fn, Residual, small_transformer, summary
from tests.oracles import snapshot

FEATURES = {}


def meddle(self, x):
    x.mul_(2)
    self.fc.weight.data.clamp_(-0.01, 0.01)
    self.fc.bias.data = torch.zeros(4)
    self.fc.weight.requires_grad_(False)
    self.log["seen"].append(x)
    self.norm.train()
    self.extra = nn.ReLU()
    self.fc.register_forward_hook(lambda *_: None)
    y = self.norm(self.fc(x + torch.randn_like(x)))
    if y.sum().isnan() or self.error:
        raise self.error
    return y


@pytest.mark.parametrize("execute", [None, True])
@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
def test_a_meddling_forward_leaves_no_trace(execute, error):
    model = Fn(
        meddle, fc=nn.Linear(4, 4), norm=nn.BatchNorm1d(4).eval(), log={"seen": []}, error=error
    )
    x = torch.rand(3, 4)
    model.fc(x).sum().backward()
    before = snapshot(model, x), sys.getrecursionlimit(), gc.isenabled()
    if error is None:
        summary(model, input_data=x, execute=execute, mode="eval")
    else:
        with pytest.raises(ForwardError if error is ValueError else error):
            summary(model, input_data=x, execute=execute)
    assert (snapshot(model, x), sys.getrecursionlimit(), gc.isenabled()) == before


def test_hooks_run_but_keep_nothing():
    model, kept = Residual(), []
    model.fc.register_forward_hook(lambda _, __, y: FEATURES.update(fc=y))
    model.act.register_forward_hook(lambda _, __, y: kept.append(y) or y[:1])
    assert summary(model, (3, 8))["act"].calls[0].outputs[0].shape == (1, 8)
    assert (FEATURES, kept) == ({}, [])


@pytest.mark.parametrize("tracer", ["fx", "hooks"])
def test_what_forward_leaves_in_a_cache_still_works(tracer):
    class Cached(nn.Module):
        masks: ClassVar = {}

        def forward(self, x):
            return x @ self.masks.setdefault(len(x), x.new_ones(3, 3).tril())

    model = Cached()
    assert [summary(model, (1, 3), tracer=tracer).macs for _ in range(2)] == [9, 9]
    assert model(torch.ones(1, 3)).tolist() == [[3, 2, 1]]


def test_seeding_and_own_generators_leave_the_users_as_they_were():
    model = Fn(
        lambda m, x: x * m.dice.random() * torch.manual_seed(5).initial_seed(),
        dice=random.Random(0),
    )
    before = snapshot(model), model.dice.getstate()
    summary(model, (1,))
    assert (snapshot(model), model.dice.getstate()) == before


def test_a_closure_reaches_the_copy():
    model = Fn(lambda self, x: self.apply_norm(x), norm=nn.BatchNorm1d(3))
    model.apply_norm = lambda x: model.norm(x)
    before = snapshot(model)
    assert len(summary(model, (2, 3))["norm"].calls) == 1
    assert snapshot(model) == before


def test_a_pending_backward_pass_still_works():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    loss = model(torch.rand(4, 3)).square().sum()
    summary(model, (4, 3))
    loss.backward()
    assert model[0].weight.grad is not None


def test_threads_share_a_model():
    model, x = small_transformer().eval(), torch.rand(1, 4, 64)
    expected, reference, done = model(x), summary(model, (1, 4, 64)), threading.Event()

    def keep_running():
        results = [model(x)]
        while not done.is_set():
            results.append(model(x))
        return results

    with ThreadPoolExecutor(3) as pool:
        running = pool.submit(keep_running)
        try:
            summaries = list(pool.map(lambda _: summary(model, (1, 4, 64)), range(12)))
        finally:
            done.set()
    assert all(s == reference for s in summaries)
    assert all(torch.equal(result, expected) for result in running.result())


def test_a_thousand_calls_leak_nothing():
    model = Residual()

    def objects_after(calls):
        for _ in range(calls):
            summary(model, (2, 8))
        gc.collect()
        return len(gc.get_objects())

    settled = objects_after(20)
    assert objects_after(1000) - settled < 100


@pytest.mark.parametrize(
    "context", [torch.no_grad, torch.inference_mode, lambda: torch.device("meta")]
)
@pytest.mark.parametrize("execute", [None, True])
def test_inside_a_context(context, execute):
    model = small_transformer()
    outside = summary(model, (1, 4, 64), execute=execute)
    with context():
        assert summary(model, (1, 4, 64), execute=execute).nodes == outside.nodes


def test_inside_autocast():
    model = nn.Sequential(nn.Linear(4, 4))
    with torch.autocast("cpu", torch.bfloat16):
        assert summary(model, (1, 4)).outputs[0].dtype == "bfloat16"
        assert model(torch.ones(1, 4)).tolist()


def test_deep_nesting_works_and_endless_nesting_is_stopped():
    model = nn.Linear(2, 2)
    for _ in range(300):
        model = nn.Sequential(model)
    s = summary(model, (1, 2), depth=1000)
    assert s.macs == 4
    assert all(s.render(format, width=80) for format in ("table", "tree", "graph", "dot", "html"))
    with pytest.raises(ForwardError, match="500 levels"):
        summary(Fn(lambda self, x: self(x)), (1,))


def test_an_edit_between_calls_is_seen():
    model = nn.Sequential(nn.Conv1d(1, 1, 3))
    assert summary(model, (1, 1, 9)).outputs[0].shape == (1, 1, 7)
    model[0].stride = (3,)
    assert summary(model, (1, 1, 9)).outputs[0].shape == (1, 1, 3)
