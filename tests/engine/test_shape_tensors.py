"""What a model can do with a real tensor, it can do with a shape-only one too."""

import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.models import Fn, summary


def in_inference_mode(x):
    with torch.inference_mode():
        view = x.unflatten(1, (1, 1, 3))
    return x if view.is_inference() else x[:1]


def into_an_empty_tensor(x):
    values, indices = x.new_empty(0), x.new_empty(0, dtype=torch.long)
    return torch.sort(x, out=(values, indices))[0]


USES = {
    "pickling": lambda x: x[: int(pickle.loads(pickle.dumps(x)).sum())],
    "alignment": lambda x: x[: 1 + x[0, 1:].data_ptr() % 8 // 4],
    "an array": lambda x: x[: int(pytest.importorskip("numpy").asarray(x).sum())],
    "a view in inference mode": in_inference_mode,
    "several results": into_an_empty_tensor,
    "no subclass": lambda x: x.as_subclass(torch.Tensor) * 2,
    "channels last": lambda x: torch.empty(2, 3, 4, 5, memory_format=torch.channels_last) + x[0, 0],
    "a sparse matrix": lambda x: x.to_sparse_csr() @ x.T,
    "dropout": lambda x: x[: 1 + int(functional.dropout(x, 1.0).sum())],
}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("use", USES)
def test_a_use_gives_the_real_shape(use):
    x = torch.eye(4, 3)
    s = summary(Fn(lambda _, x: USES[use](x * 1)), input_data=x)
    assert s.outputs[0].shape == USES[use](x).shape


def test_a_gradient_does_not_stay_on_a_tensor_from_outside():
    class Outside:
        gain = torch.ones(3, requires_grad=True)

    def forward(_, x):
        with torch.enable_grad():
            (x * Outside.gain).sum().backward()
        return x

    summary(Fn(forward), (2, 3))
    assert Outside.gain.grad is None


def test_a_deformable_convolution_counts_as_a_plain_one():
    ops = pytest.importorskip("torchvision.ops")
    sizes = [(1, 3, 8, 8), (1, 18, 6, 6)]
    plain = summary(nn.Conv2d(3, 4, 3), sizes[0]).macs
    assert summary(ops.DeformConv2d(3, 4, 3), sizes).macs == plain == 4 * 6 * 6 * 27
