"""What happened to a tensor on its way to the step that failed."""

from __future__ import annotations

from collections.abc import Iterator

from summarize.records.failure import Operand
from summarize.records.graph import Graph, Node


def source_name(source: str | None, graph: Graph) -> str | None:
    """The nearest step that a reader knows, looking past views and casts."""
    for node in upstream(source, graph, first_only=True):
        if not node.bookkeeping or not node.sources:
            return node.name
    return None


def upstream(source: str | None, graph: Graph, *, first_only: bool = False) -> Iterator[Node]:
    """A node and its ancestors, latest first. `first_only` keeps to each one's first source."""
    wanted = {source}
    for node in reversed(graph.nodes):
        if node.name in wanted:
            wanted.update(node.sources[:1] if first_only else node.sources)
            yield node


def rounding_before(operand: Operand, axis: int, at_most: int, graph: Graph) -> str | None:
    """The step that halved an odd size on the way to the operand."""
    for node in upstream(operand.source, graph):
        shapes = [tensors[0].shape for tensors in (node.inputs, node.outputs) if tensors]
        if [len(shape) for shape in shapes] == [len(operand.shape)] * 2:
            before, after = shapes[0][axis], shapes[1][axis]
            if 1 < before <= at_most and before % 2 and after in (before // 2, before // 2 + 1):
                return f"`{node.name}` rounded {before} {'down' if after == before // 2 else 'up'}"
    return None


def stride_before(operand: Operand, axis: int, graph: Graph) -> int:
    """The most by which the axis is shrunk anywhere on the way to the operand."""
    strides: dict[str, float] = {}
    for node in reversed(list(upstream(operand.source, graph))):
        stride = max((strides[source] for source in node.sources), default=1.0)
        shapes = [tensors[0].shape for tensors in (node.inputs, node.outputs) if tensors]
        if [len(shape) for shape in shapes] == [len(operand.shape)] * 2 and not node.bookkeeping:
            before, after = (max(shape[axis], 1) for shape in shapes)
            stride *= _ratio(before, after) if before >= after else 1 / _ratio(after, before)
        strides[node.name] = stride
    return round(max(strides.values(), default=1))


def _ratio(larger: int, smaller: int) -> int:
    """The stride that shrinks `larger` to `smaller`, rounding either way. Powers of two win."""
    fitting = (n for n in (1, 2, 4, 8, 16, 32) if smaller in (larger // n, -(-larger // n)))
    return next(fitting, round(larger / smaller))
