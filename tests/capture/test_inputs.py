import pytest
import torch
from torch import nn

from tests.models import Fn, summary


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.fc = nn.Embedding(10, 4), nn.Linear(3, 4)

    def forward(self, words, features):
        return self.embed(words.flip(1)).mean(1) + self.fc(features)


@pytest.mark.parametrize(
    "size", [(1, 4), [1, 4], torch.Size([1, 4]), [(1, 4)], (None, 4), (-1, 4), {"input": (1, 4)}]
)
def test_ways_to_write_a_size(size):
    assert [given.shape for given in summary(nn.Linear(4, 2), size).inputs] == [(1, 4)]


@pytest.mark.parametrize("size", [[(2, 5), (2, 3)], {"words": (2, 5), "features": (2, 3)}])
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_dtypes_follow_the_model(size, dtype):
    s = summary(Pair().to(getattr(torch, dtype)), size)
    assert [given.dtype for given in s.inputs] == ["int64", dtype]


@pytest.mark.parametrize("dtypes", [[torch.int32, None], {"words": "int32"}])
def test_given_dtypes_win(dtypes):
    assert summary(Pair(), [(2, 5), (2, 3)], dtypes=dtypes).inputs[0].dtype == "int32"


def test_a_mask_becomes_boolean():
    s = summary(Fn(lambda _, x, hide: x.masked_fill(hide, 0)), [(2, 3), (2, 3)])
    assert [given.dtype for given in s.inputs] == ["float32", "bool"]


@pytest.mark.parametrize("middle", [nn.BatchNorm2d(4), nn.ReLU()])
def test_a_missing_batch_axis_is_added_with_a_note(middle):
    s = summary(
        nn.Sequential(nn.Conv2d(3, 4, 3), middle, nn.Flatten(), nn.Linear(144, 2)), (3, 8, 8)
    )
    assert s.inputs[0].shape == (1, 3, 8, 8)
    assert "batch 1 was added" in s.notes[0]


@pytest.mark.parametrize(
    ("options", "error", "advice"),
    [
        ({"input_size": (1, -4)}, ValueError, "positive"),
        ({"input_size": (1, 4.0)}, TypeError, "whole numbers"),
        ({"input_size": 4}, TypeError, r"\(1, 4\)"),
        ({"input_size": "1x4"}, TypeError, "shape"),
        ({"input_size": ()}, ValueError, "empty"),
        ({"input_size": torch.ones(1, 4)}, TypeError, "input_data"),
        ({"input_size": (1, 4), "input_data": torch.ones(1, 4)}, ValueError, "not both"),
        ({"input_size": (1, 4), "dtypes": "real"}, TypeError, "torch.int64"),
        ({"input_size": (1, 4), "dtypes": [None, None]}, ValueError, "one for each"),
        ({"input_size": (1, 4), "input_kwargs": {"input": 1}}, ValueError, "twice"),
        ({"columns": ["size"]}, ValueError, "params"),
        ({"format": "yaml"}, ValueError, "markdown"),
        ({"mode": "test"}, ValueError, "'eval'"),
        ({"depth": -1}, ValueError, "0 or more"),
        ({"focus": "nowhere"}, ValueError, "no module"),
        ({"values": True}, ValueError, "input"),
    ],
)
def test_mistakes_say_what_to_write(options, error, advice):
    with pytest.raises(error, match=advice):
        summary(nn.Linear(4, 2), **options)


def test_classes_and_data_are_no_models():
    with pytest.raises(TypeError, match="pass an instance"):
        summary(nn.ReLU)
    with pytest.raises(TypeError, match=r"torch\.nn\.Module"):
        summary(torch.ones(1))


def test_one_tensor_given_twice_is_not_taken_for_unread():
    x = torch.ones(2, 3)
    s = summary(Fn(lambda _, a, b, c: a * b), input_data=[x, x, x.clone()])
    first, second, third, product, _ = s.nodes
    assert (second.remark, product.sources) == (f"same as {first.name}", (first.name,))
    assert [note.partition(".")[0] for note in s.notes] == [f"No step reads `{third.name}`"]
