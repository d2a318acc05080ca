"""The classic faults of training each get a `!` line, and a healthy step gets none."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import summarize
from examples.dcgan import scan_one_step
from summarize.capture.recording.statistics import statistics
from tests.models import Fn, summary


def scanned(model, optimizer=None, x=None):
    x = torch.randn(32, 16) if x is None else x
    optimizer = optimizer or torch.optim.SGD(model.parameters())
    with summarize.scan(net=model) as run:
        functional.cross_entropy(model(x), torch.arange(len(x)) % 4).backward()
        optimizer.step()
    return run.summary


def mlp(activation=nn.ReLU, hidden=1):
    body = [layer for _ in range(hidden - 1) for layer in (activation(), nn.Linear(64, 64))]
    return nn.Sequential(nn.Linear(16, 64), *body, activation(), nn.Linear(64, 4))


def test_an_optimizer_writes_nan():
    model = mlp().half()
    s = scanned(model, torch.optim.AdamW(model.parameters()), torch.randn(32, 16).half())
    spoilt = [name for name, weight in model.named_parameters() if not weight.isfinite().all()]
    assert s.first_nonfinite.name == "AdamW.step"
    listed = ", ".join(f"net.{name}" for name in spoilt)
    assert s.alarms == (f"AdamW.step wrote the first NaN or infinity, into {listed}.",)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_it_was_already_in_a_weight(value):
    model = mlp()
    model[2].weight.data[0, 0] = value
    expected = "NaN or infinity was already in {}2.weight."
    assert summary(model, (2, 16), values=True).alarms[0] == expected.format("")
    s = scanned(model)
    assert s.alarms[0] == expected.format("net.")
    assert s.alarms[1].startswith("The first NaN came out of net.2")


def test_it_was_in_a_buffer_or_an_input():
    model, x = nn.Sequential(nn.BatchNorm1d(16), mlp()).eval(), torch.randn(32, 16)
    model[0].running_var[3] = torch.nan
    assert "net.0.running_var" in scanned(model).alarms[0]
    assert "(weight not finite)" in scanned(model.train()).render(width=120)
    x[0, 0] = torch.nan
    assert scanned(mlp(), x=x).alarms[0].startswith("The first NaN came in with x")


def test_infinities_on_purpose_and_fresh_memory_are_no_alarm():
    def forward(m, x):
        out = torch.empty(32, 4)
        out[:, :2] = m.fc(x)
        out[:, 2:] = 0
        return out

    model = Fn(forward, fc=nn.Linear(16, 2))
    model.bound = nn.Parameter(torch.tensor(-torch.inf), requires_grad=False)
    s = scanned(model)
    empty = next(node for node in s.nodes if node.type == "empty")
    assert empty.outputs[0].stats.zeros == 1
    assert s.alarms == ()


@pytest.mark.parametrize("kind", [nn.ReLU, nn.GELU, nn.SiLU, nn.Sigmoid, nn.Tanh, nn.Hardswish])
def test_a_dead_activation(kind):
    model = mlp(kind)
    assert scanned(model).alarms == ()
    model[0].bias.data.fill_(-10)
    s = scanned(model)
    assert s.alarms == ("Dead or saturated: next to nothing gets through net.1.",)
    assert f"1 {kind.__name__} (dead)" in s.render(width=100)


def test_a_dead_function_but_not_a_hinge_loss():
    model = Fn(lambda m, x: m.out(m.fc(x).sub(99).relu_()), fc=mlp(), out=nn.Linear(4, 4))
    assert "through net.relu" in scanned(model).alarms[0]
    healthy = mlp()
    with summarize.scan() as run:
        functional.relu(healthy(torch.randn(32, 16)) - 99).sum().backward()
    assert run.summary.alarms == ()


def test_a_layer_that_no_optimizer_holds():
    model = mlp()
    first = torch.optim.SGD(model[0].parameters())
    s = scanned(model, first)
    assert s.alarms == ("No optimizer holds net.2.weight, net.2.bias.",)
    assert "2 Linear (no optimizer)" in s.render(width=100)
    idle = torch.optim.SGD(model[2].parameters())
    assert scanned(model, first).alarms == ()
    del idle
    earlier = torch.optim.SGD(model.parameters())
    assert scanned(model, first).alarms == s.alarms
    del earlier


def test_a_fault_of_a_whole_module_is_marked_once():
    model = nn.Sequential(mlp(hidden=3), nn.Linear(4, 4))
    text = scanned(model, torch.optim.SGD(model[1].parameters())).render(width=100)
    assert text.count("(no optimizer)") == 1


def test_a_vanishing_gradient():
    s = scanned(mlp(nn.Sigmoid, hidden=13))
    assert s["net.2"].grad_norm < 1e-6 * s["net.24"].grad_norm
    assert [alarm.partition(":")[0] for alarm in s.alarms] == ["The gradient vanishes"]
    assert "×12" not in s.render()


def test_an_exploding_gradient_has_its_true_factor():
    model = nn.Sequential(*[nn.Linear(16, 16, bias=False) for _ in range(7)])
    for layer in model:
        layer.weight.data = 10 * torch.eye(16)
    assert scanned(model).alarms == (
        "The gradient explodes: net.0 receives 1,000,000 times more than net.6.",
    )


def test_a_gradient_that_explodes_through_time():
    def forward(m, x):
        for _ in range(8):
            x = m.cell(x)
        return x

    model = Fn(forward, cell=nn.Linear(16, 16))
    model.cell.weight.data = 10 * torch.eye(16)
    assert "explodes" in scanned(model).alarms[0]
    model.cell.weight.data = 0.1 * torch.eye(16)
    assert scanned(model).alarms == ()


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: (h := m.a(x)) + 1e-6 * m.c(m.b(h)),
        lambda m, x: torch.cat([m.b(h := m.a(x)), 1e-6 * m.c(h)], 1),
    ],
)
def test_a_weak_branch_is_no_trend(forward):
    assert scanned(Fn(forward, **{name: nn.Linear(16, 16) for name in "abc"})).alarms == ()


def test_a_saturated_tanh():
    model = mlp(nn.Tanh)
    nn.init.normal_(model[0].weight, 0, 10)
    assert "net.1" in scanned(model).alarms[0]


def test_a_grad_scaler_changes_no_norm():
    model, scaler = mlp(), torch.amp.GradScaler("cpu", init_scale=1024)
    optimizer = torch.optim.SGD(model.parameters())
    with summarize.scan(net=model) as run:
        scaler.scale(model(torch.randn(32, 16)).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
    unscaled = torch.cat([p.grad.flatten() for p in model.parameters()]).norm()
    assert (run.summary["net"].grad_norm, run.summary.alarms) == (
        pytest.approx(float(unscaled)),
        (),
    )


def test_alarms_are_saved_and_head_every_text(tmp_path):
    model = mlp(nn.Sigmoid, hidden=13)
    s = scanned(model, torch.optim.SGD(model[0].parameters()))
    s.save(tmp_path / "scan.json")
    assert len(s.alarms) == 2
    assert summarize.load(tmp_path / "scan.json").alarms == s.alarms
    for format in ("table", "tree", "graph", "markdown", "html", "dot", "latex"):
        assert "No optimizer holds" in s.render(format, width=200), format


def test_healthy_steps_raise_none():
    torchvision, transformers = map(pytest.importorskip, ("torchvision", "transformers"))
    assert scan_one_step().alarms == ()
    for build in (torchvision.models.resnet18, torchvision.models.convnext_tiny):
        assert scanned(build(num_classes=4), x=torch.randn(4, 3, 64, 64)).alarms == ()
    config = transformers.GPT2Config(n_layer=4, n_embd=32, n_head=4)
    gpt = Fn(lambda m, x: m.gpt(x).logits[:, -1], gpt=transformers.GPT2LMHeadModel(config))
    assert scanned(gpt, torch.optim.AdamW(gpt.parameters()), torch.randint(99, (4, 8))).alarms == ()


@given(st.lists(st.integers(-3, 3), min_size=6, max_size=6))
def test_no_row_stands_for_gradients_more_than_ten_times_apart(powers):
    layers = [nn.Linear(16, 16, bias=False) for _ in powers]
    for layer, power in zip(layers, powers):
        layer.weight.data = torch.eye(16)
        layer.weight.register_hook(lambda gradient, power=power: gradient * 2.5**power)
    s = scanned(nn.Sequential(*[nn.Sequential(*layers[at : at + 2]) for at in (0, 2, 4)]))
    rows = s._view.fully_open().rows
    for item in (row.item for row in rows if row.item.kind == "layer"):
        norms = [s[copy.path].grad_norm for copy in (item, *item.other_copies)]
        assert max(norms) <= 10 * min(norms)
    whole = torch.cat([layer.weight.grad.flatten() for layer in layers]).norm()
    assert s._view.root.grad_norm == pytest.approx(float(whole))


def test_mean_deviation_and_gradient_stay_at_80_columns():
    block = nn.TransformerEncoderLayer(16, 2, batch_first=True)
    model = Fn(lambda m, x: m.a_long_name(x).mean(1), a_long_name=nn.TransformerEncoder(block, 2))
    text = scanned(model, x=torch.randn(128, 100, 16)).render(width=80)
    header = next(line for line in text.splitlines() if "Output" in line)
    assert {"Mean", "Std", "Grad"} <= set(header.split())


class LikeMps(torch.Tensor):
    """Refuses what Apple's GPU does."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is torch.Tensor.cpu:
            return args[0].as_subclass(torch.Tensor)
        assert func is not functional.adaptive_avg_pool2d
        result = super().__torch_function__(func, types, args, kwargs)
        assert getattr(result, "dtype", None) is not torch.float64
        return result


def test_statistics_need_no_float64_or_pooling_on_the_device():
    x = torch.randn(1, 2, 17, 19) * 1e20
    assert statistics(x.as_subclass(LikeMps)) == statistics(x)


def test_backward_in_a_devices_own_thread(monkeypatch):
    run_backward = torch.autograd._engine_run_backward

    def elsewhere(*args, **kwargs):
        with ThreadPoolExecutor(1) as device:
            return device.submit(run_backward, *args, **kwargs).result()

    monkeypatch.setattr(torch.autograd, "_engine_run_backward", elsewhere)

    def forward(m, x):
        return checkpoint(m.inner, m.fc(x), use_reentrant=True)

    model = Fn(forward, fc=nn.Linear(16, 16), inner=mlp())
    s = scanned(model)
    assert s.alarms == ()
    expected = torch.cat([p.grad.flatten() for p in model.inner.parameters()]).norm()
    assert s["net.inner"].grad_norm == pytest.approx(float(expected))
    assert "vanishes" in scanned(mlp(nn.Sigmoid, hidden=13)).alarms[0]
