"""Shapes and totals in named axes are those of a plain summary, wherever they claim to hold."""

import pickle
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import summarize
from examples.cnn import Net
from tests.models import Fn, small_transformer, summary
from tests.oracles import snapshot


def assert_right_or_refused(model, size, named, **sizes):
    """Returns the figures that have a formula at these sizes."""
    plain, answered = summary(model, tuple(sizes.get(n, n) for n in size)), set()
    for figure, formula in named.formulas.items():
        if any(piece.holds_at(sizes) for piece in formula.pieces):
            assert formula(**sizes) == getattr(plain, figure), (figure, str(formula), sizes)
            answered.add(figure)
        else:
            with pytest.raises(ValueError, match="holds for"):
                formula(**sizes)
    return answered


class Attention(nn.Module):
    """One head of 8, which returns its keys and values, of at most `window` tokens."""

    def __init__(self, window=None, positions=None):
        super().__init__()
        self.words, self.qkv, self.window = nn.Embedding(9, 8), nn.Linear(8, 24), window
        self.places = positions and nn.Embedding(positions, 8)

    def forward(self, ids, cache=None):
        x = self.words(ids)
        if self.places:
            x = x + self.places(torch.arange(ids.shape[1]))
        q, *new = self.qkv(x).chunk(3, -1)
        k, v = [torch.cat(pair, 1) for pair in zip(cache, new)] if cache else new
        kept = slice(self.window and -self.window, None)
        return (q @ k.mT).softmax(-1) @ v, (k[:, kept], v[:, kept])


def test_a_language_model_by_arithmetic():
    model = Attention()
    before, s = snapshot(model), summary(model, ("B", "T"), axes={"B": 1, "T": 8})
    assert snapshot(model) == before
    assert (s.outputs[0].shape, s.outputs[0].axes) == ((1, 8, 8), ("B", "T", "8"))
    assert (s.macs, s.cache_bytes, dict(s.axes)) == (8 * (192 + 16 * 8), 512, {"B": 1, "T": 8})
    assert str(s.formulas["macs"]) == "B·T·(192 + 16·T)"
    assert s.formulas["macs"](B=8, T=8192) == 8 * 8192 * (192 + 16 * 8192)
    assert s.formulas["cache_bytes"](B=3, T=77) == 3 * 77 * 2 * 8 * 4


def test_without_names_there_is_one_pass_and_with_them_at_most_seven():
    passes = mock.Mock()
    model = Fn(lambda m, x: (passes(), m.fc(x))[1], fc=nn.Linear(4, 4))
    s = summary(model, (2, 3, 4))
    assert (passes.call_count, s.outputs[0].axes, dict(s.formulas)) == (1, None, {})
    summary(model, ("B", "T", 4))
    assert passes.call_count <= 1 + 7


def with_class_token(m, x):
    tokens = m.patches(x).flatten(2).mT
    return m.encoder(torch.cat([tokens[:, :1], tokens], 1))


def test_compound_sizes():
    model = Fn(with_class_token, patches=nn.Conv2d(3, 64, 16, 16), encoder=small_transformer())
    s = summary(model.eval(), ("B", 3, "H", "W"))
    assert s["patches"].calls[0].outputs[0].axes == ("B", "64", "H/16", "W/16")
    assert s.outputs[0].axes == ("B", "H·W/256+1", "64")
    assert "H and W multiples of 16" in s.formulas["macs"].holds
    assert "macs" in assert_right_or_refused(model, ("B", 3, "H", "W"), s, B=3, H=48, W=400)
    assert not assert_right_or_refused(model, ("B", 3, "H", "W"), s, B=3, H=50, W=400)


def test_one_name_is_one_axis_and_two_add_up():
    model = Fn(lambda _, a, b: torch.cat([a, b], 1).flatten(0, 1))
    s = summary(model, [("B", "S", 4), ("B", "T", 4)], axes={"B": 4, "S": 4, "T": 4})
    assert s.outputs[0].axes == ("B·S+B·T", "4")


def padded(m, x):
    return m.fc(F.pad(x, (0, 0, 0, -x.shape[1] % 64)))


AWKWARD = {
    "window": lambda: Attention(window=300),
    "small window": lambda: Attention(window=12),
    "positions": lambda: Attention(positions=200),
    **{
        name: lambda f=forward: Fn(
            lambda m, ids: f(m, m.words(ids)), words=nn.Embedding(9, 4), fc=nn.Linear(4, 4)
        )
        for name, forward in {
            "blocks": padded,
            "blocks when long": lambda m, x: padded(m, x) if x.shape[1] > 150 else m.fc(x),
            "long": lambda m, x: m.fc(m.fc(x)) if x.shape[1] > 512 else m.fc(x),
            "short": lambda m, x: x if x.shape[1] < 8 else m.fc(x),
            "even": lambda m, x: m.fc(x[:, ::2]),
            "loop": lambda m, x: torch.stack([m.fc(token) for token in x.unbind(1)], 1),
            "copy unless alone": lambda m, x: m.fc(x).transpose(0, 1).contiguous(),
        }.items()
    },
}


@pytest.mark.parametrize("length", [16, 100])
@pytest.mark.parametrize("name", AWKWARD)
def test_what_follows_no_single_formula_is_never_wrong(name, length):
    model = AWKWARD[name]()
    s = summary(model, ("B", "T"), axes={"B": 2, "T": length})
    for batch, tokens in [(1, 1), (1, 7), (2, 13), (3, 64), (6, 99), (6, 128), (3, 199), (7, 768)]:
        if tokens < 200 or name != "positions":
            assert_right_or_refused(model, ("B", "T"), s, B=batch, T=tokens)
    is_whole = all(len(f.pieces) == 1 and f.pieces[0].holds_at(s.axes) for f in s.formulas.values())
    assert s.notes or (is_whole and "macs" in s.formulas)


def test_a_window_has_pieces():
    s = summary(Attention(window=300), ("B", "T"), axes={"T": 128})
    cache = s.formulas["cache_bytes"]
    assert (cache(B=2, T=100), cache(B=7, T=4096)) == (2 * 100 * 64, 7 * 300 * 64)
    assert s.formulas["macs"](B=1, T=1000) == 1000 * (192 + 16 * 1000)


def formula_lines(model, length):
    lines = summary(model, ("B", "T"), axes={"T": length}).render(width=200).splitlines()
    return [line[12:] for line in lines if line.startswith(("Formula", "Shapes hold"))]


def test_a_range_is_printed_only_where_the_model_changes():
    assert ["for" in line for line in formula_lines(Attention(), 16)] == [False] * 3
    ends = {line.rpartition("for ")[2] for line in formula_lines(Attention(positions=200), 16)}
    assert ends == {"T up to 200"}


def test_any_batch_is_known_beyond_a_window():
    s = summary(Attention(window=100), ("B", "T"), axes={"T": 128})
    assert s.formulas["cache_bytes"](B=1000, T=4096) == 1000 * 100 * 64
    assert "Cache = 6.40k·B bytes, for T from 128\n" in s.render(width=80)
    below = summary(Attention(window=300), ("B", "T"), axes={"T": 128})
    assert below.formulas["cache_bytes"](B=1, T=4096) == 300 * 64


def test_only_leading_terms_are_printed():
    model = Fn(lambda m, x: m.wide(x) + m.small(m.row).sum(), wide=nn.Linear(4, 4000))
    model.small, model.row = nn.Linear(2, 3), torch.ones(2)
    s = summary(model, ("B", "T", 4))
    assert "MACs ≈ 16.0k·B·T\n" in s.render(width=80)
    assert s.formulas["macs"].exact == "16000·B·T+6"


def test_a_table_of_positions_ends_the_range():
    macs = summary(Attention(positions=200), ("B", "T"), axes={"T": 16}).formulas["macs"]
    assert macs(B=1, T=200) == 200 * (192 + 16 * 200)
    with pytest.raises(ValueError, match="T up to 200"):
        macs(B=1, T=201)
    with pytest.raises(ValueError, match="each of B and T"):
        macs(T=8)


layers = st.one_of(
    st.builds(
        nn.Conv2d, st.just(4), st.just(4), *map(st.sampled_from, ([1, 3, 4], [1, 2], [0, 1]))
    ),
    st.builds(nn.MaxPool2d, st.sampled_from([2, 3])),
    st.builds(nn.Upsample, scale_factor=st.just(2)),
    st.builds(nn.AdaptiveAvgPool2d, st.just((None, 24))),
)


@settings(max_examples=30)
@given(st.lists(layers, min_size=1, max_size=3), st.sampled_from([72, 100, 224]), st.data())
def test_random_networks_at_random_sizes(parts, side, data):
    model, size = nn.Sequential(*parts), ("B", 4, "H", "W")
    s = summary(model, size, axes={"H": side, "W": side})
    for piece in (piece for formula in s.formulas.values() for piece in formula.pieces):
        sizes = {
            span.axis: span.multiple
            * data.draw(st.integers(span.least // span.multiple, span.most // span.multiple))
            for span in piece.spans
        }
        assert assert_right_or_refused(model, size, s, **sizes)


def test_an_example_that_does_not_divide_is_marked():
    s = summary(nn.Conv2d(3, 4, 3, 2, 1), ("B", 3, "H", "W"), axes={"H": 33, "W": 32})
    assert (s.outputs[0].shape, s.outputs[0].axes) == ((1, 4, 17, 16), ("B", "4", "≈H/2", "W/2"))
    assert any("rounded" in note for note in s.notes)


def test_an_axis_that_the_model_fixes():
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 2))
    with pytest.raises(ValueError, match="fixes H at 32"):
        summary(model, ("B", 3, "H", 32), axes={"H": 32})
    with pytest.raises(ValueError, match="fixes D at 20"):
        summary(nn.Linear(20, 2), ("B", "D"))


def test_an_axis_that_is_fixed_but_for_rounding():
    model = nn.Sequential(nn.MaxPool2d(4), nn.Flatten(), nn.Linear(49, 2))
    with pytest.raises(ValueError, match="fixes H at 28 and W at 28"):
        summary(model, ("B", 1, "H", "W"), axes={"H": 28, "W": 28})


@pytest.mark.parametrize(
    ("size", "axes", "more"),
    [
        ((1, 3, "H", "W"), {"H": 32, "W": 64}, {"H": 640, "W": 96}),
        (("B", 3, "H", "W"), {"B": 128, "H": 32, "W": 32}, {"B": 3, "H": 640, "W": 96}),
    ],
)
def test_the_batch_is_not_told_by_its_size(size, axes, more):
    model = nn.Conv2d(3, 4, 3, 2, 1)
    assert "macs" in assert_right_or_refused(model, size, summary(model, size, axes=axes), **more)


def test_a_batch_that_comes_second():
    s = summary(nn.LSTM(4, 8), ("seq", "batch", 4))
    assert dict(s.axes) == {"seq": 128, "batch": 1}
    assert s.formulas["macs"](seq=1000, batch=6) == 6000 * 4 * 8 * (4 + 8)


def test_a_step_that_only_other_sizes_have_does_not_confuse_its_kind():
    def forward(m, x):
        if x.shape[1] != 16:
            torch.cat([x[:1], x[:1]], 1)
        return torch.cat([m.fc(x), x], 1)

    s = summary(Fn(forward, fc=nn.Linear(4, 4)), ("B", "T", 4), axes={"T": 16})
    assert [n.outputs[0].axes for n in s.nodes if n.type == "cat"] == [("B", "2·T", "4")]


def test_sizes_are_found_for_sound_and_an_error_says_whose_they_were():
    assert summary(nn.Conv1d(1, 2, 4000), ("B", 1, "T")).axes["T"] >= 4000
    with pytest.raises(summarize.ForwardError, match=r"We chose the sizes .*axes="):
        summary(nn.Conv1d(2, 2, 4), ("B", 1, "T"))


@pytest.mark.parametrize(
    ("size", "axes", "error", "words"),
    [
        ((1, 4), {"T": 4}, ValueError, "no such axis"),
        (("B", 4), {"B": 0}, ValueError, "positive"),
        (("B", 4), {"B": 2.5}, ValueError, "whole"),
        (("B", 4), [2], TypeError, "dict"),
        (("B+1", 4), None, TypeError, "names such as"),
    ],
)
def test_bad_axes(size, axes, error, words):
    with pytest.raises(error, match=words):
        summary(nn.Linear(4, 4), size, axes=axes)


def unet(m, x, depth=3):
    if not depth:
        return x
    return torch.cat([x, F.interpolate(unet(m, m.pool(x), depth - 1), scale_factor=2)], 1)


def test_a_u_net_says_which_sizes_it_takes():
    model = Fn(unet, pool=nn.MaxPool2d(2))
    s = summary(model, ("B", 3, "H", "W"))
    assert "H and W multiples of 8" in s.formulas["activation_bytes"].holds
    for side in (98, 100):
        with pytest.raises(summarize.ForwardError, match="a multiple of 8"):
            summary(model, (1, 3, side, side))
    patches = Fn(lambda _, x: x.view(len(x), 3, x.shape[2] // 16, 16, x.shape[3] // 16, 16))
    with pytest.raises(summarize.ForwardError, match="a multiple of 16"):
        summary(patches, (1, 3, 100, 100))


@pytest.fixture(scope="module")
def named():
    return summary(Net().eval(), ("B", 3, "H", "W"), axes={"H": 64, "W": 64})


@pytest.mark.parametrize(
    "format", "table tree graph edges markdown mermaid dot html csv volumes".split()
)
def test_every_format_has_the_names(named, format):
    assert "H/2×W/2" in named.render(format).replace("\\u00d7", "×")


def test_ascii_and_latex():
    s = summary(Fn(lambda _, x: x.flatten(0, 1)[1:]), ("B", "T", 4))
    assert "(B*T-1)x4" in s.render(ascii=True)
    assert r"B$\cdot$T-1" in s.render("latex")


def test_files_keep_it_all(named, tmp_path):
    named.save(tmp_path / "s.json")
    for copy in (summarize.load(tmp_path / "s.json"), pickle.loads(pickle.dumps(named))):
        assert copy == named
        assert copy.formulas["macs"](B=1, H=64, W=64) == named.macs
    text = (tmp_path / "s.json").read_text()
    (tmp_path / "s.json").write_text(text.replace('"axis": "H"', '"axis": "Q"'))
    with pytest.raises(ValueError, match="damaged"):
        summarize.load(tmp_path / "s.json")
