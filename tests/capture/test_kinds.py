"""Other members of the kinds of model in cases.py."""

import copy
import dataclasses
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, rnn
from torch.utils.checkpoint import checkpoint

import summarize
from tests.models import Fn, Residual, small_transformer, summary, torchscript
from tests.oracles import snapshot

pytestmark = pytest.mark.filterwarnings("ignore")


def mlp():
    return nn.Sequential(
        nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2)
    )  # 44 parameters, 36 MACs a row


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return 2 * x


def compiled_in_place():
    model = mlp()
    model.compile(backend="eager")
    return model


def with_compiled_function():
    double = torch.compile(lambda x: x * 2, backend="eager", fullgraph=True)
    return Fn(lambda self, x: self.net(double(x)), net=mlp())


WRAPPED = {
    "script": lambda: torchscript().script(mlp()),
    "trace": lambda: torchscript().trace(mlp(), torch.ones(3, 4)),
    "compile": lambda: torch.compile(mlp(), backend="eager"),
    "compiled child": lambda: nn.Sequential(torch.compile(mlp(), backend="eager")),
    "compiled in place": compiled_in_place,
    "compiled function": with_compiled_function,
    "export": lambda: torch.export.export(mlp(), (torch.ones(3, 4),)).module(),
    "fx": lambda: torch.fx.symbolic_trace(mlp()),
    "DataParallel": lambda: nn.DataParallel(mlp()),
    "checkpoint": lambda: Fn(
        lambda self, x: checkpoint(self.net, x, use_reentrant=False), net=mlp()
    ),
    "reentrant": lambda: Fn(lambda self, x: checkpoint(self.net, x, use_reentrant=True), net=mlp()),
    "autograd function": lambda: Fn(lambda self, x: self.net(Twice.apply(x)), net=mlp()),
    "inference mode": lambda: Fn(torch.inference_mode()(lambda self, x: self.net(x)[:]), net=mlp()),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_wrappers(name):
    model = WRAPPED[name]()
    s = summary(model, (3, 4), mode="eval")
    assert (s.params, s.macs, s.outputs[0].shape, s.executed) == (44, 108, (3, 2), False)
    assert "never ran" not in str(s)
    assert model(torch.ones(3, 4)).tolist()


def test_distributed(tmp_path):
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        s = summary(nn.parallel.DistributedDataParallel(mlp()), (3, 4))
    finally:
        torch.distributed.destroy_process_group()
    assert (s.macs, s["module.0"].params, s["0"].params) == (108, 30, 30)


WORK = {
    "conv1d": (lambda: nn.Conv1d(4, 6, 3, groups=2), [(2, 4, 10)], 2 * 6 * 8 * 2 * 3),
    "conv3d": (lambda: nn.Conv3d(2, 3, 2), [(1, 2, 3, 3, 3)], 3 * 8 * 2 * 8),
    "same padding": (lambda: nn.Conv2d(2, 3, 2, padding="same"), [(1, 2, 5, 5)], 3 * 25 * 2 * 4),
    "transposed 1d": (lambda: nn.ConvTranspose1d(2, 3, 4, 2), [(1, 2, 5)], 5 * 24),
    "bilinear": (lambda: nn.Bilinear(3, 4, 5), [(2, 3), (2, 4)], 2 * 60),
    "gru": (lambda: nn.GRU(3, 4, bidirectional=True), [(5, 2, 3)], 10 * 2 * 12 * 7),
    "rnn": (lambda: nn.RNN(3, 4, 2, nonlinearity="relu"), [(5, 2, 3)], 10 * (28 + 32)),
    "projected lstm": (lambda: nn.LSTM(3, 4, proj_size=2), [(5, 2, 3)], 10 * (16 * 5 + 8)),
    "lstm without bias": (lambda: nn.LSTM(3, 4, bias=False), [(5, 2, 3)], 10 * 16 * 7),
    "lstm cell": (lambda: nn.LSTMCell(3, 4), [(2, 3)], 2 * 16 * 7),
    "gru cell": (lambda: nn.GRUCell(3, 4), [(2, 3)], 2 * 12 * 7),
    "einsum": (
        lambda: Fn(lambda _, a, b: torch.einsum("bij,kj->bik", a, b)),
        [(2, 3, 4), (5, 4)],
        120,
    ),
    "vectors": (lambda: Fn(lambda _, a, b: (a @ b) @ (a @ b)), [(3, 4), (4,)], 27),
    "encoder": (
        lambda: small_transformer().eval(),
        [(2, 5, 64)],
        2 * 10 * (8 * 64 * 64 + 2 * 5 * 64),
    ),
    "training encoder": (small_transformer, [(2, 5, 64)], 2 * 10 * (8 * 64 * 64 + 2 * 5 * 64)),
    "grouped queries": (
        lambda: Fn(lambda _, q, k: F.scaled_dot_product_attention(q, k, k, enable_gqa=True)),
        [(1, 4, 3, 8), (1, 2, 5, 8)],
        2 * 4 * 3 * 5 * 8,
    ),
    "weight norm": (lambda: parametrizations.weight_norm(nn.Linear(3, 4)), [(2, 3)], 24),
}


@pytest.mark.parametrize("execute", [False, True])
@pytest.mark.parametrize("name", WORK)
def test_work(name, execute):
    build, sizes, macs = WORK[name]
    model = build()
    s = summary(nn.Sequential(model) if len(sizes) == 1 else model, sizes, execute=execute)
    assert (s.macs, s.macs_exact) == (macs, True)
    real = torch.utils._pytree.tree_leaves(model(*map(torch.rand, sizes)))
    assert [output.shape for output in s.outputs] == [tuple(tensor.shape) for tensor in real]


def test_flex_attention():
    from torch.nn.attention.flex_attention import flex_attention

    model = Fn(lambda _, q: flex_attention(q, q, q, lambda score, b, h, i, j: score + (i - j)))
    s = summary(model, (1, 2, 16, 8))
    assert (s.macs, s.outputs[0].shape) == (2 * 2 * 16 * 16 * 8, (1, 2, 16, 8))


@pytest.mark.skipif(not hasattr(F, "grouped_mm"), reason="this torch has no grouped_mm")
def test_grouped_products():
    def route(self, x):
        return F.grouped_mm(x, self.experts, offs=torch.tensor([2, 6], dtype=torch.int32))

    s = summary(Fn(route, experts=nn.Parameter(torch.rand(2, 8, 16))), (6, 8))
    assert (s.macs, s.executed, s.outputs[0].shape) == (6 * 8 * 16, False, (6, 16))


def test_an_unknown_operator_makes_a_lower_bound_until_it_has_a_formula():
    @torch.library.custom_op("tests::mix", mutates_args=())
    def mix(x: torch.Tensor, rounds: int) -> torch.Tensor:
        return x.clone()

    model = Fn(lambda self, x: mix(self.fc(x), 3), fc=nn.Linear(4, 5))
    s = summary(model, (2, 4))
    assert (s.macs, s.macs_exact, s.executed) == (40, False, True)
    assert "≥40 MACs" in str(s)
    assert any("tests::mix" in note and "lower bound" in note for note in s.notes)

    mix.register_fake(lambda x, rounds: torch.empty_like(x))
    summarize.register_macs(mix, lambda x, rounds: x.shape[0] * x.shape[1] * rounds)
    s = summary(model, (2, 4))
    assert (s.macs, s.macs_exact, s.executed) == (70, True, False)


def test_packed_sequences():
    def read(self, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0]

    model = Fn(read, lstm=nn.LSTM(3, 4))
    s = summary(model, input_data=(torch.rand(3, 9, 3), torch.tensor([2, 6, 4])))
    assert (s.macs, s.outputs[0].shape, s.executed) == (12 * 16 * 7, (3, 6, 4), False)
    packed = rnn.pack_sequence([torch.rand(4, 3), torch.rand(2, 3)])
    assert summary(nn.GRU(3, 4), input_data=packed).macs == 6 * 12 * 7


def test_objects_in_and_out():
    @dataclasses.dataclass(slots=True, frozen=True)
    class Batch:
        x: torch.Tensor
        name: str

    model = Fn(
        lambda self, batch: torch.distributions.Normal(self.fc(batch.x), 1.0), fc=nn.Linear(4, 2)
    )
    s = summary(model, input_data=Batch(torch.rand(3, 4), "dev"))
    assert [node.name for node in s.nodes if node.kind == "input"] == ["input.x"]
    assert ([output.shape for output in s.outputs], s.macs) == ([(3, 2), (3, 2)], 24)


def test_numpy_on_the_way():
    numpy = pytest.importorskip("numpy")
    model = Fn(
        lambda self, x: self.fc(torch.from_numpy(numpy.tile(x.numpy(), 2))), fc=nn.Linear(4, 2)
    )
    assert summary(model, (3, 2)).macs == 24
    model = Fn(lambda self, x: self.fc(torch.as_tensor(x).float()), fc=nn.Linear(4, 2))
    assert summary(model, input_data=numpy.ones((3, 4))).macs == 24


def test_lists_and_dicts_of_parameters():
    steps = nn.ParameterList([torch.rand(4, 4), torch.rand(4, 4)])
    named = nn.ParameterDict({"used": torch.rand(4), "spare": torch.rand(7)})
    s = summary(
        Fn(lambda m, x: x @ m.steps[0] @ m.steps[1] + m.named["used"], steps=steps, named=named),
        (2, 4),
    )
    assert (s.params, s.macs, s["named"].params) == (43, 64, 11)


def test_static_and_recurrent_quantization():
    from torch.ao import quantization

    model = nn.Sequential(
        quantization.QuantStub(), nn.Conv2d(2, 4, 3), quantization.DeQuantStub()
    ).eval()
    model.qconfig = quantization.default_qconfig
    model = quantization.prepare(model)
    model(torch.rand(1, 2, 5, 5))
    s = summary(quantization.convert(model), (1, 2, 5, 5))
    assert (s.params, s.macs, s.macs_exact) == (76, 9 * 72, True)
    s = summary(quantization.quantize_dynamic(nn.Sequential(nn.LSTM(3, 4)), {nn.LSTM}), (5, 2, 3))
    assert (s.params, s.macs) == (16 * 7 + 32, 10 * 16 * 7)


def test_lora():
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(
        nn.Sequential(Residual(8)), peft.LoraConfig(r=2, target_modules=["fc"])
    )
    s = summary(model, (3, 8))
    assert (s.params, s.trainable_params, s.macs) == (72 + 32, 32, 3 * (64 + 32))


def test_work_in_another_thread_makes_a_lower_bound():
    def elsewhere(m, x):
        with ThreadPoolExecutor() as pool:
            return pool.submit(m.fc, x).result()

    model = nn.Sequential(nn.Linear(2, 2), Fn(elsewhere, fc=nn.Linear(2, 2)))
    s = summary(model, (1, 2))
    assert (s.macs_exact, s["0"].macs_exact, s["1"].macs_exact) == (False, True, False)
    assert not summary(model[1], (1, 2)).macs_exact


def test_copies_made_by_forward():
    model = Fn(lambda m, x: copy.deepcopy(m.fc)(copy.deepcopy(reversed(x))), fc=nn.Linear(2, 2))
    assert summary(model, (3, 2)).macs == 12


def test_lazy_norm():
    model = nn.Sequential(nn.LazyConv1d(4, 1), nn.LazyBatchNorm1d())
    before = snapshot(model)
    s = summary(model, (2, 3, 5))
    assert (s.params, s.buffer_bytes) == (16 + 8, 8 * 4 + 8)
    assert snapshot(model) == before


def test_an_exact_type_test_takes_the_real_branch():
    class Exact(Residual):
        def forward(self, x):
            return self.fc(x) if type(x) is torch.Tensor else x

    class ExactForEach(Residual):
        def forward(self, *inputs):
            return self.fc(*inputs) if all(type(x) is torch.Tensor for x in inputs) else inputs

    assert [summary(kind(), (1, 8)).macs for kind in (Exact, ExactForEach)] == [64, 64]


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_packed_weights_count_in_a_bare_module():
    holder = nn.Module()
    weight = torch.quantize_per_tensor(torch.ones(4, 4), 0.1, 0, torch.qint8)
    holder.packed = torch.ops.quantized.linear_prepack(weight, None)
    assert summary(nn.Sequential(holder)).params == 16


def test_a_broken_repr_costs_only_the_settings():
    class Broken(nn.Linear):
        def extra_repr(self):
            raise AttributeError("width")

    s = summary(nn.Sequential(Broken(2, 3)), (1, 2))
    assert (s["0"].settings, s.macs) == ("", 6)


def test_a_forward_that_differentiates():
    def force(self, x):
        x = x.requires_grad_()
        return torch.autograd.grad(self.fc(x).tanh().sum(), x)[0]

    assert summary(Fn(force, fc=nn.Linear(3, 1)), (5, 3)).outputs[0].shape == (5, 3)


def test_in_place_changes_of_shape():
    def reshape(_, x):
        y = x.clone().unsqueeze_(0).transpose_(1, 2)
        out = torch.empty(0)
        torch.add(y, 1, out=out)
        y.data = y.data[..., :1]
        return y, out, torch.tensor([x.sum(), x.mean()])

    s = summary(Fn(reshape), (2, 3), execute=False)
    assert [output.shape for output in s.outputs] == [(1, 3, 1), (1, 3, 2), (2,)]
