from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from summarize import diff
from tests.models import Fn, Residual, summary


def changes(a, b, size=(1, 8)):
    return [
        (change.kind, change.path) for change in diff(summary(a, size), summary(b, size)).changes
    ]


def test_three_edits_although_indices_shift(golden):
    a = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2))
    b = nn.Sequential(
        nn.Linear(8, 8), nn.Dropout(), nn.GELU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 5)
    )
    assert changes(a, b) == [("added", "1"), ("changed", "2"), ("changed", "5")]
    found = diff(summary(a, (1, 8)), summary(b, (1, 8)))
    assert (found.changes[2].params, found.changes[2].macs) == (27, 24)
    golden("diff.txt", found.render(width=80))
    golden("diff.md", found.to_markdown())


@given(
    kinds=st.lists(st.sampled_from([nn.ReLU, nn.Tanh, Residual]), min_size=1, max_size=12),
    data=st.data(),
)
def test_one_insertion_is_one_change(kinds, data):
    longer = list(kinds)
    longer.insert(
        data.draw(st.integers(0, len(kinds))), data.draw(st.sampled_from([nn.ReLU, Residual]))
    )
    a, b = (nn.Sequential(*(kind() for kind in row)) for row in (kinds, longer))
    assert [kind for kind, _ in changes(a, b)] == ["added"]
    assert [kind for kind, _ in changes(b, a)] == ["removed"]
    assert changes(a, a) == []


def test_constants_skips_and_heads():
    def model(forward):
        return Fn(forward, a=nn.Linear(8, 8), b=nn.Linear(8, 8))

    short = model(lambda m, x: m.b(y := m.a(x)) + y * 2)
    assert changes(short, model(lambda m, x: m.b(y := m.a(x)) + y * 3)) == [("changed", "")]
    assert changes(
        model(lambda m, x: m.b(y := m.a(x)) + y), model(lambda m, x: m.b(m.a(x)) + x)
    ) == [("changed", "")]
    assert changes(*(nn.TransformerEncoderLayer(8, heads) for heads in (1, 4))) == [
        ("changed", "self_attn")
    ]


def test_freezing_renaming_and_rewiring():
    def model(name="body", skip=False):
        return Fn(
            lambda m, x: getattr(m, name)(x) + x if skip else getattr(m, name)(x),
            **{name: Residual()},
        )

    frozen = nn.Sequential(Residual().requires_grad_(False), Residual())
    assert changes(nn.Sequential(Residual(), Residual()), frozen) == [("changed", "0")]
    assert changes(model(), model("trunk")) == [("renamed", "trunk")]
    assert changes(model(), model(skip=True)) == [("changed", "")]
