"""Each shape rule against the real CPU kernel: shape, strides, dtype, and what it refuses."""

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from summarize.engine.operators.schema import describe
from summarize.engine.operators.shapes import apply_own_rule, infer
from summarize.engine.operators.shapes.rules import RULES, Refused, Unsure
from summarize.engine.tensors.meta import may_overlap, meta_of
from tests.engine.calls import CALLS, pair
from tests.engine.dice import Dice
from tests.engine.view_calls import VIEWS

aten = torch.ops.aten
pytestmark = pytest.mark.filterwarnings("ignore")


def frozen(value):
    if isinstance(value, (tuple, list)):
        return tuple(map(frozen, value))
    return meta_of(value) if torch.is_tensor(value) else value


def facts(result):
    """The stride of an axis with one element, or of an empty tensor, has no meaning."""
    layouts = [result] if hasattr(result, "shape") else [x for x in result if x is not None]
    return [
        (
            x.shape,
            x.dtype,
            [step for step, size in zip(x.stride, x.shape) if size > 1 and x.numel()],
        )
        for x in layouts
    ]


def test_every_rule_is_tested():
    assert set(RULES) - {*CALLS, *VIEWS} == {"flex_attention"}  # which has no CPU kernel of its own


@pytest.mark.parametrize("name", CALLS | VIEWS)
@given(data=st.data())
def test_rule_matches_the_real_kernel(name, data):
    op, *args = (CALLS | VIEWS)[name](Dice(data))
    kwargs = args.pop() if type(args[-1]) is dict else {}
    try:
        ours = apply_own_rule(describe(op), frozen(args), kwargs)
    except Unsure:
        ours = None
    except Refused:
        with pytest.raises((RuntimeError, IndexError, ValueError)):
            op(*args, **kwargs)
        return
    assume(ours is not None)
    with torch.no_grad():
        real = frozen(op(*args, **kwargs))
    count = 3 if name == "mkldnn_rnn_layer" else None  # its workspace is an estimate
    assert facts(ours)[:count] == facts(real)[:count]
    assert name not in VIEWS or ours == real  # every stride, and the offset


STRUCTURED = {
    "amax": lambda d: (aten.amax.default, d.tensor(d.shape()), d.ints(d.int(0, 2), -2, 2)),
    "any": lambda d: (aten.any.dim, d.tensor(d.shape(), torch.bool), d.int(-2, 2)),
    "cumsum": lambda d: (aten.cumsum.default, d.tensor(d.shape()), d.int(-2, 2)),
    "tril": lambda d: (aten.tril.default, d.tensor(d.shape(2))),
    "norm": lambda d: (aten.linalg_vector_norm.default, d.tensor(d.shape()), 2, [d.int(-2, 2)]),
    "topk": lambda d: (aten.topk.default, d.tensor(d.shape(1), d.dtype), d.int()),
    "mse_loss": lambda d: (aten.mse_loss.default, *[x.float() for x in pair(d)], d.int(0, 2)),
    "max_pool": lambda d: (aten.adaptive_max_pool2d.default, d.image().float(), d.ints(2)),
}


@pytest.mark.parametrize("name", STRUCTURED)
@given(data=st.data())
def test_structured_operators_match_the_real_kernel(name, data):
    op, *args = STRUCTURED[name](Dice(data))
    try:
        real = facts(frozen(op(*args)))
    except (RuntimeError, IndexError) as refusal:
        with pytest.raises(type(refusal)):
            infer(describe(op), frozen(args), {})
    else:
        assert facts(infer(describe(op), frozen(args), {})) == real


@pytest.mark.parametrize("rows", [4, 1 << 20])
def test_integers_are_refused_where_the_real_kernel_refuses_them(rows):
    x = meta_of(torch.zeros(4, 4, dtype=torch.int64)).fresh((rows, 4))
    with pytest.raises(RuntimeError, match="Long"):
        infer(describe(aten.mse_loss.default), (x, x), {})
    assert infer(describe(aten.cumsum.default), (x, 0), {}) == x


@given(data=st.data())
def test_views_that_share_an_element_are_never_called_disjoint(data):
    base = torch.arange(60).view(3, 4, 5)

    def part(size):
        start = data.draw(st.integers(0, size - 1))
        return slice(start, data.draw(st.integers(start + 1, size)), data.draw(st.integers(1, 2)))

    a, b = (base[tuple(map(part, base.shape))] for _ in range(2))
    shared = set(a.flatten().tolist()) & set(b.flatten().tolist())
    assert may_overlap(meta_of(a), meta_of(b)) or not shared
