"""The edits that turn one model into another."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import starmap

from summarize.records.changes import Change, Differences, Total
from summarize.records.families import family_of
from summarize.records.graph import Graph, Module
from summarize.records.totals import ModuleSummary, module_totals
from summarize.records.units import attributed, shape_text

_MOST_PAIRS_TO_WEIGH = 250_000
_TOTALS = {
    "Parameters": "params",
    "Trainable": "trainable_params",
    "MACs": "macs",
    "Weights": "param_bytes",
    "Activations": "activation_bytes",
}


@dataclass(eq=False)
class _Part:
    """A module. `design` is equal for parts that are built alike all the way down."""

    module: Module
    figures: ModuleSummary | None
    ops: tuple[str, ...]
    children: list[_Part] = field(default_factory=list)
    design: int = 0

    @property
    def name(self) -> str:
        return self.module.path.rpartition(".")[2]

    @property
    def build(self) -> tuple[object, ...]:
        weights = [
            (w.name.rpartition(".")[2], w.shape, w.dtype, bool(w.shared_with))
            for w in self.module.weights
        ]
        return self.module.type, self.module.settings, bool(self.module.same_as), *weights

    @property
    def trainable(self) -> tuple[bool, ...]:
        return (
            *(w.trainable for w in self.module.weights),
            *(t for child in self.children for t in child.trainable),
        )

    @property
    def text(self) -> str:
        return (
            f"{self.module.type}({self.module.settings})"
            if self.module.settings
            else self.module.type
        )


def differences(a: Graph, b: Graph) -> Differences:
    """Align two models by structure, so that an insertion does not change what follows."""
    with_ops = a.measured and b.measured
    title = f"{a.modules[0].type} → {b.modules[0].type}"
    own_notes = attributed([("Before", a.note_texts), ("After", b.note_texts)])
    if is_of_weights := a.is_only_weights or b.is_only_weights:
        a, b = _as_weights(a), _as_weights(b)
    designs: dict[object, int] = {}
    old, new = (_tree(graph, designs, with_ops) for graph in (a, b))

    is_sure = not (a.guessed or b.guessed)

    def total(label: str, name: str) -> Total:
        before, after = (getattr(root.figures, name) for root in (old, new))
        if is_of_weights and name == "trainable_params":
            before = after = None
        exact = a.macs_exact and b.macs_exact if name == "macs" else is_sure or "activ" not in name
        return Total(label, before, after, name.endswith("bytes"), exact)

    peak = Total("Peak", a.peak_bytes, b.peak_bytes, in_bytes=True, exact=is_sure)
    totals = (*starmap(total, _TOTALS.items()), peak)
    sizes = [
        ", ".join(shape_text(t.shape) for t in graph.ends("input")) or "none" for graph in (a, b)
    ]
    notes = (f"The inputs differ: {sizes[0]} and {sizes[1]}.",) * (sizes[0] != sizes[1])
    return Differences(title, tuple(_changes(old, new)), totals, (*notes, *own_notes))


def _as_weights(graph: Graph) -> Graph:
    """Only what a file of weights knows of a model, to compare it with such a file."""
    totals = module_totals(graph)
    modules = [
        Module(
            m.path,
            "weights",
            weights=tuple(replace(w, trainable=False, shared_with=None) for w in m.weights),
        )
        for m in graph.modules
        if not m.path or (m.same_as is None and totals[m.path].params)
    ]
    return Graph(tuple(modules))


def _tree(graph: Graph, designs: dict[object, int], with_ops: bool) -> _Part:
    totals = module_totals(graph)
    ops = _ops_by_module(graph) if with_ops else {}
    parts = {}
    for module in graph.modules:
        figures = totals.get(module.path)
        part = parts[module.path] = _Part(module, figures, tuple(ops.get(module.path, ())))
        if module.path:
            parts[module.path.rpartition(".")[0]].children.append(part)
    for part in reversed(parts.values()):
        key = (part.build, part.ops, *[(child.name, child.design) for child in part.children])
        part.design = designs.setdefault(key, len(designs))
    return parts[""]


def _ops_by_module(graph: Graph) -> dict[str, list[str]]:
    """What each module's `forward` does between layers, in its first call."""
    first_calls = {call.module: index for index, call in reversed(list(enumerate(graph.calls)))}
    ops: dict[str, list[str]] = defaultdict(list)
    nodes = {node.name: node for node in graph.nodes}

    def origin(name: str, call: int) -> str:
        """The kind of step in this call that a value came from."""
        inner = nodes[name].call
        while inner != call and graph.calls[inner].parent not in (call, None):
            inner = graph.calls[inner].parent or 0
        if inner == call:
            return nodes[name].type
        return types[graph.calls[inner].module] if graph.calls[inner].parent == call else "input"

    types = {module.path: module.type for module in graph.modules}
    order = {name: at for at, name in enumerate(nodes)}
    for node in graph.nodes:
        if node.call != first_calls.get(node.module) or node.bookkeeping:
            continue
        if node.kind == "op":
            # The nearest source changes with every inserted layer. The others are the skips.
            skips = [
                origin(name, node.call) for name in sorted(node.sources, key=order.__getitem__)[:-1]
            ]
            ops[node.module].append(
                f"{node.type}({', '.join(filter(None, [*skips, node.settings]))})"
            )
        elif node.settings:
            ops[node.module].append(node.settings)
    return ops


def _changes(old: _Part, new: _Part) -> Iterator[Change]:
    if old.design == new.design:
        if old.trainable == new.trainable:
            return
        if len(set(new.trainable)) == 1 or not new.children:  # freezing a backbone is one edit
            yield _change("changed", old, new, _state(old), _state(new))
            return
    if old.module.type != new.module.type and (old.module.path or not old.children):
        yield _change("changed", old, new, old.text, new.text)
        return
    if old.build != new.build:
        texts = [part.text for part in (old, new)]
        texts = texts if texts[0] != texts[1] else [_weights_text(part) for part in (old, new)]
        yield _change("changed", old, new, *texts, own_only=bool(old.children or new.children))
    elif old.ops != new.ops:
        yield _change(
            "changed",
            old,
            new,
            *(f"forward: {', '.join(p.ops) or 'layers only'}" for p in (old, new)),
            own_only=True,
        )
    elif [w.trainable for w in old.module.weights] != [w.trainable for w in new.module.weights]:
        yield _change("changed", old, new, _state(old), _state(new), own_only=True)
    for before, after in _align(old.children, new.children):
        if before is None or after is None:
            texts = [part.text if part else "" for part in (before, after)]
            yield _change("added" if after else "removed", before, after, *texts)
            continue
        if before.name != after.name and not after.name.isdigit():
            yield _change("renamed", before, after, before.name, after.name)
        yield from _changes(before, after)


def _change(
    kind: str,
    old: _Part | None,
    new: _Part | None,
    before: str,
    after: str,
    *,
    own_only: bool = False,
) -> Change:
    def params(part: _Part | None) -> int:
        if part is None or part.figures is None:
            return 0
        return (
            sum(weight.count for weight in part.module.weights) if own_only else part.figures.params
        )

    old_macs, new_macs = (
        part.figures.macs or 0 if part and part.figures else 0 for part in (old, new)
    )
    path = next(part.module.path for part in (new, old) if part)
    return Change(
        kind, path, before, after, params(new) - params(old), 0 if own_only else new_macs - old_macs
    )


def _state(part: _Part) -> str:
    return (
        "trainable" if all(part.trainable) else "partly frozen" if any(part.trainable) else "frozen"
    )


def _weights_text(part: _Part) -> str:
    weights = [
        (
            f"{w.name.rpartition('.')[2]} {shape_text(w.shape)} "
            f"{w.dtype}{' (tied)' * bool(w.shared_with)}"
        )
        for w in part.module.weights
    ]
    return ", ".join(weights) or (
        f"same as {part.module.same_as}" if part.module.same_as else part.text
    )


Pair = tuple[_Part | None, _Part | None]


def _align(old: list[_Part], new: list[_Part]) -> list[Pair]:
    """Named children pair up by name, and numbered ones so that the fewest edits are left."""
    by_name = {part.name: part for part in old if not part.name.isdigit()}
    named: list[Pair] = [(by_name[part.name], part) for part in new if part.name in by_name]
    paired = {part for pair in named for part in pair}
    rest = [[part for part in parts if part not in paired] for parts in (old, new)]
    runs = [(0, len(rest[0]), 0, len(rest[1]))]
    pairs = named
    if len(rest[0]) * len(rest[1]) > _MOST_PAIRS_TO_WEIGH:
        first, second = ([part.design for part in parts] for parts in rest)
        matcher = difflib.SequenceMatcher(None, first, second)
        runs = [(i, j, k, m) for _, i, j, k, m in matcher.get_opcodes()]
    for i, j, k, m in runs:
        befores, afters = rest[0][i:j], rest[1][k:m]
        while befores and afters and befores[-1].design == afters[-1].design:
            pairs.append((befores.pop(), afters.pop()))
        same = next(
            (n for n, (x, y) in enumerate(zip(befores, afters)) if x.design != y.design),
            min(len(befores), len(afters)),
        )
        pairs += [
            *zip(befores[:same], afters[:same]),
            *_fewest_edits(befores[same:], afters[same:]),
        ]
    order = {part: at for parts in (old, new) for at, part in enumerate(parts)}
    return sorted(pairs, key=lambda pair: next(order[part] for part in reversed(pair) if part))


def _fewest_edits(old: list[_Part], new: list[_Part]) -> list[Pair]:
    costs = [[float(i + j) for j in range(len(new) + 1)] for i in range(len(old) + 1)]
    for i, before in enumerate(old):
        for j, after in enumerate(new):
            costs[i + 1][j + 1] = min(
                costs[i][j] + _distance(before, after), costs[i][j + 1] + 1, costs[i + 1][j] + 1
            )
    pairs: list[Pair] = []
    i, j = len(old), len(new)
    while i or j:
        if i and j and costs[i][j] == costs[i - 1][j - 1] + _distance(old[i - 1], new[j - 1]):
            i, j = i - 1, j - 1
            pairs.append((old[i], new[j]))
        elif i and costs[i][j] == costs[i - 1][j] + 1:
            i -= 1
            pairs.append((old[i], None))
        else:
            j -= 1
            pairs.append((None, new[j]))
    return pairs[::-1]


def _distance(a: _Part, b: _Part) -> float:
    if a.design == b.design:
        return 0
    if not (a.name.isdigit() and b.name.isdigit()):
        return 3  # more than removing one and adding the other
    if a.module.type == b.module.type:
        return 0.75
    return 1 if family_of(a.module.type) == family_of(b.module.type) else 1.25
