"""What a summary does to the program around it: its terminal, its signals and its debugger."""

import io
import signal
import subprocess
import sys
import threading
import traceback

import pytest
import torch
from torch import nn

import summarize
from summarize.process import progress
from tests.conftest import ROOT
from tests.models import Fn, summary


def terminal(monkeypatch, is_terminal=True):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    return stream


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_needs_no_thread_and_leaves_no_trace(is_terminal, monkeypatch):
    stream, seen = terminal(monkeypatch, is_terminal), set()

    def forward(_, x):
        print(f"{sys.stderr is stream} {threading.active_count()}".ljust(40), file=sys.stderr)
        return x + 1

    summary(Fn(forward), (1,))
    for line in stream.getvalue().split("\n"):
        shown = ""
        for overwrite in line.split("\r"):
            shown = overwrite + shown[len(overwrite) :]
        seen.add(shown.rstrip())
    assert ("following the model" in stream.getvalue()) == is_terminal
    assert seen == {f"True {threading.active_count()}", ""}


def test_stderr_may_be_anything_that_writes(monkeypatch):
    monkeypatch.setattr(sys, "stderr", type("Tee", (), {"write": len})())
    assert summary(nn.Linear(2, 2), (1, 2)).params == 6


def test_seeding_stays_in_the_pass_beside_other_threads():
    model, done = Fn(lambda _, x: x + torch.manual_seed(0).initial_seed()), threading.Event()
    torch.manual_seed(0)
    torch.rand(5)
    before = torch.get_rng_state()
    threading.Thread(target=done.wait).start()
    summary(model, (1,))
    done.set()
    assert torch.equal(before, torch.get_rng_state())


def test_a_scan_leaves_locals_alone():
    def train(rate=0.1):
        config, model = locals(), nn.Linear(8, 2)
        with summarize.scan(model=model):
            model(torch.rand(4, 8)).sum().backward()
        return config

    assert train()["rate"] == 0.1


def test_a_post_mortem_sees_whole_modules_and_shapes():
    with pytest.raises(summarize.ForwardError) as caught:
        summary(nn.Sequential(nn.Linear(3, 2)), (5, 2))
    frames = traceback.walk_tb(caught.value.__cause__.__traceback__)
    names = [f.f_locals for f, _ in frames if isinstance(f.f_locals.get("self"), nn.Linear)][-1]
    assert "in_features=3" in repr(names["self"])
    assert names["self"].weight.shape == (2, 3)
    assert "(5, 2)" in repr(names["input"])


def test_ctrl_c_arrives_even_if_the_model_catches_it():
    def forward(_, x):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            return x + 1

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        summary(Fn(forward), (1,))
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler


INTERRUPTED = """
import random, signal, time, torch, summarize
from torch import nn

model, x = nn.Sequential(*(nn.Linear(8, 8) for _ in range(12))), torch.rand(4, 8)
sent = arrived = 0

def scan():
    with summarize.scan(model=model):
        model(x).sum().backward()

def interrupt(*_):
    global sent
    sent += 1
    signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGALRM, interrupt)
random.seed(0)
for call in (
    scan,
    lambda: summarize.training_memory(model, (4, 8), verbose=False),
    lambda: str(summarize.summary(model, (4, 8), verbose=False)),
):
    for _ in range(2):
        start = time.perf_counter()
        call()
    seconds = time.perf_counter() - start
    for _ in range(60):
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(0.01, 0.9) * seconds)
            call()
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            arrived += 1
        assert model(x).requires_grad and torch._C._is_torch_function_enabled()
        assert not torch._C._len_torch_function_stack() + torch._C._len_torch_dispatch_stack()
print(sent, arrived)
"""


def test_ctrl_c_arrives_at_any_moment_and_leaves_torch_as_it_was():
    printed = subprocess.check_output([sys.executable, "-c", INTERRUPTED], cwd=ROOT)
    sent, arrived = map(int, printed.split())
    assert sent == arrived > 0
