"""Time is charged to the right rows. The clock only moves when the model moves it."""

import csv
import io
import pickle
import threading

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import summarize
from summarize.capture.places import PlaceCounter
from summarize.cli import main
from summarize.timing import clock
from tests.conftest import ROOT
from tests.models import Fn, summary
from tests.oracles import snapshot

SIZE = (4, 8)
NOW, DRAWN = [0.0], []


@pytest.fixture(autouse=True)
def controlled_clock(monkeypatch):
    monkeypatch.setattr(clock, "perf_counter", lambda: NOW[0])


def spend(milliseconds):
    NOW[0] += milliseconds / 1000


@torch.library.custom_op("tests::slow", mutates_args=())
def slow(x: torch.Tensor, forward: float, backward: float) -> torch.Tensor:
    spend(forward)
    return x.clone()


def slow_backward(context, gradient):
    spend(context.milliseconds)
    return gradient, None, None


slow.register_fake(lambda x, forward, backward: torch.empty_like(x))
slow.register_autograd(
    slow_backward, setup_context=lambda ctx, inputs, output: setattr(ctx, "milliseconds", inputs[2])
)


class Layer(nn.Linear):
    def __init__(self, forward, backward=0.0):
        super().__init__(8, 8)
        self.times = float(forward), float(backward)

    def forward(self, x):
        return slow(super().forward(x), *self.times)


class Block(nn.Module):
    def __init__(self, milliseconds):
        super().__init__()
        self.a, self.act = Layer(milliseconds, 20), nn.ReLU()

    def forward(self, x):
        x = self.act(self.a(x))
        spend(1)
        return self.act(slow(slow(x, 2.0, 0.0), 3.0, 5.0))


def net(*milliseconds):
    return nn.Sequential(Layer(4), nn.Sequential(*map(Block, milliseconds or (10, 20, 30))))


def timed(model, **options):
    return summary(model, SIZE, time=0.5, **options)


def test_each_moment_is_charged_once():
    s = timed(net().eval())
    assert s.seconds == pytest.approx(0.004 + 0.060 + 3 * 0.006)
    assert (s["1.1"].seconds, s["1.1.a"].seconds) == pytest.approx((0.026, 0.020))
    ops = [node.seconds for node in s.nodes if node.type == "slow" and node.module == "1.2"]
    assert ops == pytest.approx([0.002, 0.003])
    assert s["1.2"].calls[0].seconds == pytest.approx(0.001)  # its own Python
    assert s.backward_seconds is None
    assert summary(net(), SIZE).seconds is None


def test_backward_is_charged_to_the_forward_step():
    s = timed(net().train())
    assert s.backward_seconds == pytest.approx(3 * 0.025)
    assert (s["1.0.a"].backward_seconds, s["0"].backward_seconds) == pytest.approx((0.020, 0))
    ops = [n.backward_seconds for n in s.nodes if n.type == "slow" and n.module == "1.0"]
    assert ops == pytest.approx([0, 0.005])


def test_a_module_that_is_nobodys_child_has_its_time():
    model = Fn(lambda m, x: slow(m.hidden[0](m.hidden[1](x)), 7.0, 0.0)).eval()
    model.hidden = [Layer(10), Layer(20)]
    steps = [node.seconds for node in timed(model).nodes if node.kind in ("layer", "op")]
    assert steps == pytest.approx([0.020, 0.010, 0.007])


def test_our_bookkeeping_is_charged_to_nobody(monkeypatch):
    for name in ("enter_module", "enter_op", "leave"):
        method = getattr(PlaceCounter, name)
        monkeypatch.setattr(PlaceCounter, name, lambda *a, f=method, **k: spend(1) or f(*a, **k))
    assert timed(net().eval()).seconds == pytest.approx(0.082)


def test_pauses_that_hit_another_step_each_time_are_noted():
    calls = []

    def pause(*_):
        calls.append(None)
        spend(8 if len(calls) % 7 == 0 else 0)

    model = nn.Sequential(*(Layer(1) for _ in range(8))).eval()
    for layer in model:
        layer.register_forward_hook(pause)
    s = timed(model)
    assert s.seconds == pytest.approx(0.008)
    assert any("busy machine" in note for note in s.notes)


def test_the_table():
    blocks = nn.Sequential(*(Block(10) for _ in range(3)))
    blocks[2].a.register_forward_hook(lambda *_: spend(30))  # and yet it folds with the others
    text = timed(nn.Sequential(blocks, nn.Tanh()).eval()).render(width=80)
    (row,) = [line for line in text.splitlines() if "Block ×3" in line]
    assert row.split()[-3:] == ["26", "ms", "100%"]  # the mean of its copies
    assert "Python" in text
    assert "78 ms in the rows, and 78 ms ± 0% in a plain pass" in text
    assert "51.3 examples a second on cpu" in text
    assert "slow has 19% of the time and no MACs" in text


def test_the_view_opens_where_the_time_is():
    def part(milliseconds, width):
        layers = [nn.Linear(8, width), *(nn.ReLU(), nn.Tanh(), nn.GELU(), nn.ELU(), nn.SiLU())]
        inner = nn.Sequential(*layers, nn.Linear(width, 8), Layer(milliseconds))
        return type(f"Part{width}", (Fn,), {})(lambda m, x: m.inner(x), inner=inner)

    model = nn.Sequential(*(part(0, width) for width in range(100, 130)), part(50, 1)).eval()
    assert "Layer" in timed(model).render(width=100).partition("Part1 ")[2]


def test_the_budget():
    assert "medians of 4 runs" in summary(Layer(100).eval(), SIZE, time=0.7).render(width=200)
    assert "one run" in summary(Layer(9000).eval(), SIZE, time=True).render(width=200)


def test_a_path_that_measuring_changes_is_noted():
    class Fused(nn.Module):
        def __init__(self):
            super().__init__()
            self.a = Layer(10)

        def forward(self, x):
            spend(30 if torch.overrides.has_torch_function((x,)) else 0)
            return self.a(x)

    text = timed(Fused().eval()).render(width=200)
    assert "40 ms in the rows, and 10 ms" in text
    assert "measuring has changed it" in text
    compiled = timed(torch.compile(Layer(1).eval(), backend="eager"))
    assert any("without torch.compile" in note for note in compiled.notes)


def test_all_is_left_as_it_was():
    embedding = nn.Embedding(5, 8, max_norm=0.1)  # which changes its weight
    model = nn.Sequential(embedding, nn.BatchNorm1d(8), nn.Dropout(), Layer(50))
    model[3].weight.grad = torch.ones(8, 8)
    before = snapshot(model), torch.get_rng_state().tolist()
    assert timed(model).backward_seconds == 0
    assert (snapshot(model), torch.get_rng_state().tolist()) == before
    assert model[3].weight.grad.equal(torch.ones(8, 8))
    assert embedding.weight.grad is None


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("reentrant", [False, True])
def test_draws_in_the_backward_pass_leave_the_random_state(reentrant):
    def forward(m, x):
        return checkpoint(m.b, m.a(x), use_reentrant=reentrant)

    model = Fn(forward, a=Layer(50), b=nn.Sequential(nn.Dropout(), Layer(1)))
    before = torch.get_rng_state()
    timed(model)
    assert torch.get_rng_state().equal(before)


def test_another_thread_gets_no_number_twice_and_keeps_its_seed():
    def timed_beside(work):
        def forward(m, x):
            if not torch._C._len_torch_dispatch_stack():  # in a timed pass
                thread = threading.Thread(target=work)
                thread.start()
                thread.join()
            return m.a(x)

        timed(Fn(forward, a=Layer(50)))

    timed_beside(lambda: DRAWN.append(torch.rand(1).item()))
    assert DRAWN
    assert set(DRAWN).isdisjoint(torch.rand(100).tolist())
    timed_beside(lambda: torch.manual_seed(1234))
    assert torch.initial_seed() == 1234


def test_a_weight_that_only_a_later_call_changes_stays():
    def forward(m, x):
        m.steps += 1
        if m.steps % 3 == 0:
            m.a.weight.data.zero_()
        return m.a(x)

    model = Fn(forward, a=Layer(50))
    model.steps = 0
    timed(model)
    assert model.a.weight.any()


def test_a_model_that_runs_only_once_says_so():
    def forward(m, x):
        m.state = m.a(x + m.state).tanh()
        return m.state

    model = Fn(forward, a=Layer(50))
    model.state = 0
    with pytest.raises(ValueError, match=r"again and again, and that failed: .* a second time"):
        timed(model)


def test_refusals():
    with pytest.raises(ValueError, match="meta device"):
        timed(net().to("meta"))
    with pytest.raises(ValueError, match="needs about"):
        summary(nn.Linear(8, 8), (2**40, 8), time=True)
    with pytest.raises(ValueError, match="execute=False"):
        timed(net(), execute=False)
    with pytest.raises(ValueError, match="seconds"):
        summary(net(), SIZE, time="3")


def test_files_keep_the_times_and_a_readme_has_none(tmp_path):
    s = timed(net().train())
    s.save(tmp_path / "s.json")
    assert summarize.load(tmp_path / "s.json") == pickle.loads(pickle.dumps(s)) == s
    total = next(csv.DictReader(io.StringIO(s.render("csv"))))
    assert float(total["seconds"]) == pytest.approx(0.082)
    assert '"name":"time","unit":"","most":' in s.render("html")
    readme = tmp_path / "README.md"
    readme.write_text("<!-- summarize -->\n<!-- /summarize -->\n")
    s.update_readme(readme)
    assert " ms" in s.to_markdown()
    assert " ms" not in readme.read_text(encoding="utf-8")


def test_diff_and_compare():
    def with_jitter(milliseconds):
        turns = []

        def forward(m, x):
            turns.append(None)
            spend(milliseconds + len(turns) % 3)
            return x

        return timed(Fn(forward).eval())

    base, alike, slower = map(with_jitter, (10, 10.5, 20))
    assert summarize.diff(base, alike).totals[-1].cells()[-1] == "no change"
    assert summarize.diff(base, slower).totals[-1].cells()[-1].startswith("+10 ms")
    assert "Time" not in str(summarize.diff(base, summary(nn.ReLU(), SIZE)))
    table = summarize.compare({"a": base, "b": alike, "c": slower})
    assert "a and b are as fast" in table.render(width=200)
    assert "and c are" not in table.render(width=200)
    assert table.render("csv").splitlines()[0].split(",")[13:15] == ["flops", "seconds"]


def test_the_command(capsys):
    assert main([f"{ROOT}/examples/cnn.py:Net", "-i", "1x3x8x8", "--time", "0.01"]) == 0
    assert "in a plain pass" in capsys.readouterr().out


def test_hidden_ops_that_save_nothing_get_no_row():
    model = Fn(lambda m, x: m.a(x).clone().exp(), a=nn.Linear(8, 8))
    report = summarize.training_memory(model, SIZE, loss=torch.sum, verbose=False)
    assert "copies" in report.summary.render(columns=["memory"])
    assert "copies" not in report.summary.render(columns=["saved"])


def test_what_each_row_saves_for_backward(capsys):
    model = Fn(lambda m, x: m.b(m.a(x).sin()).exp(), a=nn.Linear(8, 16), b=nn.Linear(16, 2))
    report = summarize.training_memory(model, SIZE, loss=torch.sum, verbose=False)
    saved = {node.name: node.saved_bytes for node in report.summary.nodes if node.saved_bytes}
    assert saved == {"a": 4 * 4 * 8, "sin": 4 * 4 * 16, "b": 4 * 4 * 16, "exp": 4 * 4 * 2}
    assert report.summary[""].saved_bytes == report.saved_bytes
    assert main([f"{ROOT}/examples/cnn.py:Net", "-i", "2x3x8x8", "--train", "--layers"]) == 0
    assert "Saved" in capsys.readouterr().out
