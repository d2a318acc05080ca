import pytest
import torch
from torch import nn

from summarize.torchinfo import summary
from tests.models import Fn


def test_torchinfo_arguments_and_names(capsys):
    model = Fn(lambda m, x, times: m.fc(x) * times, fc=nn.Linear(4, 2))
    result = summary(
        model,
        (5, 4),
        batch_dim=1,
        col_names=["output_size", "mult_adds"],
        col_width=16,
        row_settings=["ascii_only"],
        device="cuda",
        dtypes=[torch.FloatTensor],
        mode="train",
        cache_forward_pass=True,
        times=2,
    )
    assert result.inputs[0].shape == (5, 1, 4)
    assert (result.total_params, result.trainable_params, result.total_mult_adds) == (10, 10, 40)
    assert (result.total_param_bytes, result.total_output_bytes) == (40, 80)
    printed = capsys.readouterr().out
    assert printed.isascii()
    assert printed.splitlines()[2].split() == ["Layer", "Output", "MACs"]


@pytest.mark.parametrize(("batch_size", "batch"), [(-1, 1), (8, 8)])
def test_torchsummary_batch_size(batch_size, batch, capsys):
    assert summary(nn.BatchNorm1d(4), (4,), batch_size=batch_size, verbose=0).inputs[0].shape == (
        batch,
        4,
    )
    assert capsys.readouterr().out == ""


def test_an_unknown_column():
    with pytest.raises(ValueError, match="num_params"):
        summary(nn.ReLU(), col_names=["params"])
