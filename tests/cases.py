"""Small models of the kinds that break model summarizers, each with its right answers.

`CASES[name]()` builds a fresh, seeded Case, to be summarized with
`summary(case.model, input_data=case.args, input_kwargs=case.kwargs)`.

params      elements of distinct parameters (lazy ones as they will be, packed ones too)
trainable   those of them with requires_grad
macs        multiply-accumulates of matrix products, convolutions, attention and recurrent
            cells for the whole batch. No bias adds, norms, activations or embedding look-ups.
            Transposed convolutions count by input positions; attention counts all of QK^T
            and AV. None where there is no single right answer.
out_shapes  shapes of the output tensors, depth first: sequences and dicts in order, any other
            object by its attributes in order. Things that are not tensors add nothing.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import prune

from tests.models import torchscript


@dataclass
class Case:
    model: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    params: int
    trainable: int
    macs: int | None
    out_shapes: list[tuple[int, ...]]


CASES: dict[str, Callable[[], Case]] = {}


def case(*, kind: str):
    def register(build):
        @functools.wraps(build)
        def seeded() -> Case:
            with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # torch deprecates some of what users still use
                torch.manual_seed(0)
                return build()

        seeded.kind = kind
        CASES[build.__name__] = seeded
        return seeded

    return register


@case(kind="shared weights")
def tied_embedding():
    """A language model scores its output with the embedding table."""
    m = nn.Sequential(nn.Embedding(20, 8), nn.Linear(8, 20, bias=False))
    m[1].weight = m[0].weight
    # params: one 20*8 table. macs: 2*5 tokens * 8*20 = 1600
    return Case(
        model=m,
        args=(torch.randint(20, (2, 5)),),
        kwargs={},
        params=160,
        trainable=160,
        macs=1600,
        out_shapes=[(2, 5, 20)],
    )


@case(kind="shared weights")
def twin_towers():
    """The same encoder runs on two inputs."""

    class Twins(nn.Module):
        def __init__(self):
            super().__init__()
            self.left = nn.Sequential(nn.Linear(7, 5), nn.ReLU(), nn.Linear(5, 3))
            self.right = self.left

        def forward(self, a, b):
            return (self.left(a) - self.right(b)).abs()

    # params: 40 + 18 = 58. macs: 2 calls * 2 rows * (35 + 15) = 200
    return Case(
        model=Twins(),
        args=(torch.randn(2, 7), torch.randn(2, 7)),
        kwargs={},
        params=58,
        trainable=58,
        macs=200,
        out_shapes=[(2, 3)],
    )


@case(kind="bare parameters")
def parameter_beside_a_layer():
    """A module owns a raw matrix as well as a child layer."""

    class Rotate(nn.Module):
        def __init__(self):
            super().__init__()
            self.basis = nn.Parameter(torch.randn(6, 10))
            self.head = nn.Linear(10, 3)

        def forward(self, x):
            return self.head(x @ self.basis)

    # params: 60 + 33 = 93. macs: 4 * (60 + 30) = 360
    return Case(
        model=Rotate(),
        args=(torch.randn(4, 6),),
        kwargs={},
        params=93,
        trainable=93,
        macs=360,
        out_shapes=[(4, 3)],
    )


@case(kind="frozen parameters")
def only_biases_train():
    """Within each layer the weight is frozen and the bias is not."""
    m = nn.Sequential(nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 2))
    m[0].weight.requires_grad_(False)
    m[2].weight.requires_grad_(False)
    # params: 54 + 14 = 68, trainable 6 + 2. macs: 3 * (48 + 12) = 180
    return Case(
        model=m,
        args=(torch.randn(3, 8),),
        kwargs={},
        params=68,
        trainable=8,
        macs=180,
        out_shapes=[(3, 2)],
    )


@case(kind="lazy modules")
def lazy_layers():
    """Layers have no sizes until the first forward pass."""
    m = nn.Sequential(nn.LazyConv2d(4, 3), nn.Flatten(), nn.LazyLinear(5))
    # conv 3->4: 108 + 4, output 4x4x4. linear 64->5: 320 + 5. total 437
    # macs: 2 * (16*108 + 320) = 4096
    return Case(
        model=m,
        args=(torch.randn(2, 3, 6, 6),),
        kwargs={},
        params=437,
        trainable=437,
        macs=4096,
        out_shapes=[(2, 5)],
    )


@case(kind="pruning")
def half_pruned():
    """Half of a weight is masked with torch.nn.utils.prune."""
    m = nn.Sequential(nn.Linear(10, 8), nn.ReLU(), nn.Linear(8, 2))
    prune.l1_unstructured(m[0], "weight", amount=0.5)
    # A mask removes neither storage nor work. params: 88 + 18 = 106, of which 40 are masked.
    # macs: 3 * (80 + 16) = 288.
    return Case(
        model=m,
        args=(torch.randn(3, 10),),
        kwargs={},
        params=106,
        trainable=106,
        macs=288,
        out_shapes=[(3, 2)],
    )


@case(kind="parametrization")
def hook_style_spectral_norm():
    """A layer has `weight_orig` but no pruning mask."""
    m = nn.Sequential(nn.utils.spectral_norm(nn.Conv2d(2, 4, 3))).eval()
    # params: 72 + 4. The convolution is 2*9*72 = 1296 macs; whether the 72 + 4 spent on
    # rescaling the weight belong in the total is a matter of taste, hence None.
    return Case(
        model=m,
        args=(torch.randn(2, 2, 5, 5),),
        kwargs={},
        params=76,
        trainable=76,
        macs=None,
        out_shapes=[(2, 4, 3, 3)],
    )


@case(kind="quantized")
def dynamic_int8():
    """Every Linear is quantized, so the model has no nn.Parameter left."""
    m = nn.Sequential(nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 4)).eval()
    m = torch.ao.quantization.quantize_dynamic(m, {nn.Linear}, dtype=torch.qint8)
    # params: 136 + 36 = 172 values in packed form. macs: 2 * (128 + 32) = 320
    return Case(
        model=m,
        args=(torch.randn(2, 16),),
        kwargs={},
        params=172,
        trainable=0,
        macs=320,
        out_shapes=[(2, 4)],
    )


@case(kind="TorchScript")
def scripted_child():
    """One child of an ordinary model is scripted and so refuses hooks."""
    inner = torchscript().script(nn.Sequential(nn.Linear(6, 9), nn.GELU()))
    m = nn.Sequential(nn.Linear(4, 6), inner, nn.Linear(9, 2))
    # params: 30 + 63 + 20 = 113. macs: 3 * (24 + 54 + 18) = 288
    return Case(
        model=m,
        args=(torch.randn(3, 4),),
        kwargs={},
        params=113,
        trainable=113,
        macs=288,
        out_shapes=[(3, 2)],
    )


@case(kind="torch.compile")
def compiled_and_already_run():
    """The model went through torch.compile and has been called once."""

    class Small(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Linear(5, 7), nn.Linear(7, 3)

        def forward(self, x):
            return self.b(self.a(x).relu())

    m = torch.compile(Small().eval(), backend="eager")  # this backend needs no C++ compiler
    x = torch.randn(2, 5)
    with torch.no_grad():
        m(x)
    # params: 42 + 24 = 66. macs: 2 * (35 + 21) = 112
    return Case(
        model=m, args=(x,), kwargs={}, params=66, trainable=66, macs=112, out_shapes=[(2, 3)]
    )


@case(kind="macs: linear")
def linear_over_tokens():
    """A Linear is applied to every token of a sequence."""
    m = nn.Sequential(nn.Linear(8, 6))
    # params: 54. macs: 2*11 * 48 = 1056
    return Case(
        model=m,
        args=(torch.randn(2, 11, 8),),
        kwargs={},
        params=54,
        trainable=54,
        macs=1056,
        out_shapes=[(2, 11, 6)],
    )


@case(kind="macs: transposed convolution")
def strided_transposed_conv():
    """A decoder doubles the resolution with a grouped transposed convolution."""
    m = nn.Sequential(nn.ConvTranspose2d(4, 6, 4, stride=2, padding=1, groups=2))
    # weight 4*3*4*4 = 192, bias 6. macs: 2 * 25 input positions * 192 = 9600
    return Case(
        model=m,
        args=(torch.randn(2, 4, 5, 5),),
        kwargs={},
        params=198,
        trainable=198,
        macs=9600,
        out_shapes=[(2, 6, 10, 10)],
    )


@case(kind="macs: attention")
def cross_attention():
    """nn.MultiheadAttention reads a memory of another length and width."""
    m = nn.MultiheadAttention(8, 2, kdim=6, vdim=6, batch_first=True)
    query, memory = torch.randn(2, 3, 8), torch.randn(2, 5, 6)
    # params: q 64 + k 48 + v 48 + bias 24 + out 72 = 256
    # macs: q 6*64 + k, v 2*10*48 + out 6*64 = 1728; QK^T, AV 2 * 2*3*5*8 = 480; total 2208
    return Case(
        model=m,
        args=(query, memory, memory),
        kwargs={},
        params=256,
        trainable=256,
        macs=2208,
        out_shapes=[(2, 3, 8), (2, 3, 5)],
    )


@case(kind="macs: attention")
def causal_sdpa():
    """Hand-written attention calls F.scaled_dot_product_attention on the CPU."""

    class Attend(nn.Module):
        def __init__(self):
            super().__init__()
            self.qkv = nn.Linear(8, 24, bias=False)

        def forward(self, x):
            q, k, v = self.qkv(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            return y.transpose(1, 2).flatten(2)

    # params: 192. macs: 12 tokens * 192 = 2304; QK^T, AV 2 * 2*6*6*8 = 1152; total 3456
    return Case(
        model=Attend(),
        args=(torch.randn(2, 6, 8),),
        kwargs={},
        params=192,
        trainable=192,
        macs=3456,
        out_shapes=[(2, 6, 8)],
    )


@case(kind="recurrent")
def deep_bidirectional_lstm():
    """A two-layer, two-way LSTM returns its nested state."""
    m = nn.LSTM(3, 4, num_layers=2, bidirectional=True, batch_first=True)
    # weights per direction: 16*(3+4) = 112, then 16*(8+4) = 192; both directions 608
    # biases: 4 * 2*16 = 128. macs: 2*5 steps * 608 = 6080
    return Case(
        model=m,
        args=(torch.randn(2, 5, 3),),
        kwargs={},
        params=736,
        trainable=736,
        macs=6080,
        out_shapes=[(2, 5, 8), (4, 2, 4), (4, 2, 4)],
    )


@case(kind="structured input")
def batch_dict_with_metadata():
    """The single argument is a dict that mixes tensors with text and numbers."""

    class FromBatch(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(5, 3)

        def forward(self, batch):
            return self.fc(batch["signal"]) * batch["gain"]

    batch = {"signal": torch.randn(2, 5), "split": "dev", "gain": 0.5}
    # params: 18. macs: 2 * 15 = 30
    return Case(
        model=FromBatch(),
        args=(batch,),
        kwargs={},
        params=18,
        trainable=18,
        macs=30,
        out_shapes=[(2, 3)],
    )


@case(kind="non-tensor input")
def none_int_and_flag_arguments():
    """forward takes None, a repeat count and a keyword flag next to its tensor."""

    class Repeat(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(6, 6)

        def forward(self, x, mask, times, *, pool=False):
            for _ in range(times):
                x = self.fc(x if mask is None else x * mask)
            return x.mean(1) if pool else x

    # params: 42. macs: 3 times * 2 rows * 36 = 216
    return Case(
        model=Repeat(),
        args=(torch.randn(2, 6), None, 3),
        kwargs={"pool": True},
        params=42,
        trainable=42,
        macs=216,
        out_shapes=[(2,)],
    )


@case(kind="sparse input")
def sparse_adjacency():
    """A graph convolution is given a sparse adjacency matrix."""

    class Spread(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(4, 3)

        def forward(self, x, links):
            return torch.sparse.mm(links, self.fc(x))

    links = torch.eye(6).roll(1, 0).to_sparse()
    # params: 15. macs: 72 for fc, plus 18 by non-zeros or 108 as if dense, hence None.
    return Case(
        model=Spread(),
        args=(torch.randn(6, 4), links),
        kwargs={},
        params=15,
        trainable=15,
        macs=None,
        out_shapes=[(6, 3)],
    )


@case(kind="structured output")
def pyramid_in_a_dict():
    """The model returns a dict with a list of feature maps, a None and a 0-d tensor."""

    class Pyramid(nn.Module):
        def __init__(self):
            super().__init__()
            self.fine = nn.Conv2d(1, 2, 3, padding=1)
            self.coarse = nn.Conv2d(2, 4, 2, stride=2)

        def forward(self, x):
            fine = self.fine(x)
            coarse = self.coarse(fine)
            return {"levels": [fine, coarse], "aux": None, "penalty": coarse.abs().mean()}

    # params: 20 + 36 = 56. macs: 2 * (16*18 + 4*32) = 832
    return Case(
        model=Pyramid(),
        args=(torch.randn(2, 1, 4, 4),),
        kwargs={},
        params=56,
        trainable=56,
        macs=832,
        out_shapes=[(2, 2, 4, 4), (2, 4, 2, 2), ()],
    )


@case(kind="structured output")
def own_class_between_layers():
    """Layers hand each other an instance of the user's own class."""

    class Cloud:
        def __init__(self, features):
            self.features = features

    class Lift(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(3, 6)

        def forward(self, x):
            return Cloud(self.fc(x))

    class Pool(nn.Module):
        def forward(self, cloud):
            return cloud.features.amax(0, keepdim=True)

    m = nn.Sequential(Lift(), Pool(), nn.Linear(6, 2))
    # params: 24 + 14 = 38. macs: 7*18 + 12 = 138
    return Case(
        model=m,
        args=(torch.randn(7, 3),),
        kwargs={},
        params=38,
        trainable=38,
        macs=138,
        out_shapes=[(1, 2)],
    )


@case(kind="hooks bypassed")
def forward_called_directly():
    """A parent calls `child.forward(x)`, so the child's hooks never fire."""

    class Direct(nn.Module):
        def __init__(self):
            super().__init__()
            self.quiet, self.usual = nn.Linear(6, 9), nn.Linear(9, 2)

        def forward(self, x):
            return self.usual(self.quiet.forward(x))

    # params: 63 + 20 = 83. macs: 3 * (54 + 18) = 216
    return Case(
        model=Direct(),
        args=(torch.randn(3, 6),),
        kwargs={},
        params=83,
        trainable=83,
        macs=216,
        out_shapes=[(3, 2)],
    )


@case(kind="hooks bypassed")
def layers_in_a_plain_list():
    """The only layers sit in a Python list, so torch does not know about them."""

    class Forgetful(nn.Module):
        def __init__(self):
            super().__init__()
            self.hidden = [nn.Linear(5, 8), nn.Linear(8, 2)]

        def forward(self, x):
            first, second = self.hidden
            return second(first(x))

    # params: model.parameters() is empty; the 48 + 18 unregistered values deserve a warning.
    # macs: 3 * (40 + 16) = 168
    return Case(
        model=Forgetful(),
        args=(torch.randn(3, 5),),
        kwargs={},
        params=0,
        trainable=0,
        macs=168,
        out_shapes=[(3, 2)],
    )


@case(kind="data-dependent control flow")
def loop_until_small():
    """The number of steps depends on the values, and the result is a 0-d tensor."""

    class Settle(nn.Module):
        def __init__(self):
            super().__init__()
            self.step = nn.Linear(4, 4, bias=False)
            with torch.no_grad():
                self.step.weight.copy_(torch.eye(4) / 10)

        def forward(self, x):
            while x.max() > 1:
                x = self.step(x)
            return x.norm()

    # 500 -> 50 -> 5 -> 0.5 is three steps. params: 16. macs: 3 * 2*16 = 96
    return Case(
        model=Settle(),
        args=(torch.full((2, 4), 500.0),),
        kwargs={},
        params=16,
        trainable=16,
        macs=96,
        out_shapes=[()],
    )


@case(kind="side effects")
def mid_training():
    """Summarized during training: statistics, per-layer modes and the RNG must not change."""
    m = nn.Sequential(
        nn.Conv2d(2, 4, 3, bias=False),
        nn.BatchNorm2d(4),
        nn.Dropout(0.5),
        nn.Conv2d(4, 3, 1, bias=False),
        nn.BatchNorm2d(3),
    ).train()
    m[4].eval()
    # params: 72 + 8 + 12 + 6 = 98. macs: 2*9 * (72 + 12) = 1512
    return Case(
        model=m,
        args=(torch.randn(2, 2, 5, 5),),
        kwargs={},
        params=98,
        trainable=98,
        macs=1512,
        out_shapes=[(2, 3, 3, 3)],
    )


@case(kind="misleads symbolic tracing")
def branches_on_type_and_none():
    """forward asks whether its input is a tensor, and whether an omitted argument is None."""

    class Either(nn.Module):
        def __init__(self):
            super().__init__()
            self.dense, self.gate = nn.Linear(4, 6), nn.Linear(6, 6)

        def forward(self, x, mask=None):
            if isinstance(x, torch.Tensor):
                x = self.dense(x)
            return x if mask is None else self.gate(x) * mask

    # params: 30 + 42. macs: only `dense` runs, 3 * 24 = 72
    return Case(
        model=Either(),
        args=(torch.randn(3, 4),),
        kwargs={},
        params=72,
        trainable=72,
        macs=72,
        out_shapes=[(3, 6)],
    )


@case(kind="side effects")
def keeps_state_between_calls():
    """forward writes to its module: none of that may outlast the summary."""

    class Remember(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(4, 2)
            self.register_buffer("steps", torch.zeros(()))
            self.calls, self.history = 0, []

        def forward(self, x):
            self.last = x
            self.calls += 1
            self.steps += 1
            self.history.append(x)
            return self.fc(x + torch.ones(4))

    # params: 10. macs: 3 * 8 = 24
    return Case(
        model=Remember(),
        args=(torch.randn(3, 4),),
        kwargs={},
        params=10,
        trainable=10,
        macs=24,
        out_shapes=[(3, 2)],
    )
