"""Finds mixtures of experts: a router picks k of n, and nearby parameters come n times."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from summarize.engine.choices import Choice
from summarize.records.graph import Experts, Module, Node
from summarize.records.paths import is_within, lineage

_LEVELS_UP = 3  # from the step that chooses, through a router, to the block that has the experts


def experts_in(
    modules: Sequence[Module], nodes: Sequence[Node], choices: Iterable[Choice]
) -> Iterator[Experts]:
    """Yield each mixture whose router was seen to choose, then those known only by their name."""
    by_router: dict[tuple[int, int], list[Choice]] = defaultdict(list)
    for choice in choices:
        by_router[choice.step.call, choice.options].append(choice)
    named = [m for m in modules if m.path.endswith("experts") and "shared" not in m.path]
    if not (by_router or named):
        return
    children: dict[str, list[Module]] = defaultdict(list)
    for module in modules[1:]:
        children[module.path.rpartition(".")[0]].append(module)
    by_path, taken = {module.path: module for module in modules}, list[str]()
    positions = {node.name: at for at, node in enumerate(nodes)}
    for (_, count), picks in by_router.items():
        at = positions.get((picks[0].step.merged_into or picks[0].step).name)
        if at is None:
            continue
        # Without a top-k, each choice of the best one adds an expert.
        chosen = max((pick.chosen for pick in picks if pick.chosen), default=len(picks))
        for block in islice(lineage(nodes[at].module), _LEVELS_UP):
            found = {
                path: params
                for path, params in _expert_holders(by_path[block], count, children)
                if not _only_happens_to_match(by_path[path], nodes, at)
            }
            if not found:
                continue
            if not any(is_within(path, other) for path in found for other in taken):
                taken += found
                yield Experts(block, count, min(chosen, count), sum(found.values()))
            break
    for module in named:
        path = module.path
        is_taken = any(is_within(other, path) or is_within(path, other) for other in taken)
        if not is_taken and (params := _params(module, children)):
            yield Experts(path, len(children.get(path, ())) or 1, None, params)


def _expert_holders(
    module: Module, count: int, children: dict[str, list[Module]], depth: int = 2
) -> Iterator[tuple[str, int]]:
    """Yield the path and the number of parameters of each module here that holds `count` experts.

    They are a list of equal modules, a stack of matrices, or matrices that are joined row-wise.
    """
    inner, own = children.get(module.path, []), module.weights
    is_named = _is_named_expert(module)
    is_list = len(inner) == count and (is_named or module.type in ("ModuleList", "ModuleDict"))
    sizes = {_params(child, children) for child in inner} if is_list else set()
    # Beside a router's own matrix, only stacks of matrices are the experts'.
    stacks = [w for w in own if w.shape[:1] == (count,) and (len(w.shape) > 2 or is_named)]
    is_joined = all(
        len(w.shape) == 2 and w.shape[0] > count and not w.shape[0] % count for w in own
    )
    if len(sizes) == 1 and sizes != {0}:
        yield module.path, count * sizes.pop()
    elif any(len(weight.shape) == 3 for weight in stacks) and "Conv" not in module.type:
        yield module.path, sum(weight.count for weight in stacks)
    elif is_named and own and is_joined:
        yield module.path, sum(weight.count for weight in own)
    elif depth:
        for child in inner:
            if "shared" not in child.path.rpartition(".")[2]:
                yield from _expert_holders(child, count, children, depth - 1)


def _only_happens_to_match(module: Module, nodes: Sequence[Node], choice: int) -> bool:
    """Whether the module is a plain list of layers, which starts to run before the choice."""
    if module.weights or _is_named_expert(module):
        return False
    runs = (at for at, node in enumerate(nodes) if is_within(node.module, module.path))
    return next(runs, 0) <= choice


def _is_named_expert(module: Module) -> bool:
    return "expert" in f"{module.path.rpartition('.')[2]} {module.type}".lower()


def _params(module: Module, children: dict[str, list[Module]]) -> int:
    own = sum(weight.count for weight in module.weights if weight.shared_with is None)
    return own + sum(_params(child, children) for child in children.get(module.path, ()))
