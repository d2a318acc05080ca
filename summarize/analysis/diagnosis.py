"""The message for a forward pass that failed: what worked, what did not, and the likely fix."""

from __future__ import annotations

from summarize.analysis.fixes import likely_fix
from summarize.analysis.upstream import source_name
from summarize.records.failure import POSSIBLE_CAUSES, Failure
from summarize.records.graph import Graph, Node
from summarize.records.units import printable, shape_text, shapes_text

_LAST_ROWS = 3
_MOST_OPERANDS, _LONGEST_PATH = 5, 200


def explain(failure: Failure, graph: Graph, *, has_data: bool) -> str:
    module = next(module for module in graph.modules if module.path == failure.module)
    path = module.path if len(module.path) <= _LONGEST_PATH else f"...{module.path[-60:]}"
    place = f"`{path}` ({module.type})" if path else module.type
    said = " ".join(str(failure.error).partition("Exception raised from")[0].split())
    said = said if len(said) <= 300 else f"{said[:300]}..."
    if failure.ours:
        lines = [f"summarize cannot follow {place}: {said}."]
        lines += [_way_round(failure, has_data)] * (failure.is_endless or not graph.executed)
    else:
        says_more = failure.function.replace("_", "") not in module.type.lower()
        step = f"{failure.function} in {place}" if says_more else place
        fix = likely_fix(failure, graph)
        lines = [f"{step} failed: {fix or said}"]
        if not (failure.certain or graph.executed or fix):
            lines.append(
                "It ran on shape-only tensors, so the fault may be ours. "
                "Real weights and execute=True would tell."
            )
    lines += [note for note in graph.notes if note.startswith(POSSIBLE_CAUSES)]
    worked = [node for node in graph.nodes if not node.bookkeeping][-_LAST_ROWS:]
    lines += _section("Last steps", _rows(worked))
    lines += _section("Failed at", [failure.location] if failure.location else [])
    operands = [
        f"{shape_text(operand.shape)} {operand.info.dtype}, "
        + (
            "a parameter"
            if operand.is_weight
            else f"from `{origin}`"
            if (origin := source_name(operand.source, graph))
            else "a buffer or constant"
        )
        for operand in failure.operands()[:_MOST_OPERANDS]
    ]
    lines += _section("Operands", operands)
    if not failure.ours and fix:
        lines += _section(type(failure.error).__name__, [said])
    return "\n".join(map(printable, lines))


def _way_round(failure: Failure, has_data: bool) -> str:
    if failure.is_endless:
        return "This looks like an endless loop or recursion."
    if has_data:
        return "This needs real kernels: leave out execute=False."
    return "This needs real kernels, and so real weights rather than ones on the meta device."


def _rows(nodes: list[Node]) -> list[str]:
    names = [n.name if n.kind == "op" or n.name == n.type else f"{n.name} {n.type}" for n in nodes]
    width = max(map(len, names), default=0)
    return [f"{name:<{width}}  {shapes_text(node.outputs, 2)}" for name, node in zip(names, nodes)]


def _section(label: str, lines: list[str]) -> list[str]:
    return [f"  {'' if at else label:<13} {line}" for at, line in enumerate(lines)]
