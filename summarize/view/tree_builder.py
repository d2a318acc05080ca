"""The tree of calls as items, with every parameter counted in exactly one of them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from summarize.process.progress import pulse
from summarize.records.graph import Graph, Module, Node, Weight
from summarize.view.dataflow import Flow
from summarize.view.tags import (
    NEVER_RAN,
    WEIGHT_ALARMS,
    Mark,
    Oddity,
    alarms_by_node,
    alarms_by_weight,
)
from summarize.view.tree_item import Item


class Outline:
    """Builds the items of one graph."""

    def __init__(self, graph: Graph, flow: Flow) -> None:
        self._graph, self._flow = graph, flow
        self._modules = {module.path: module for module in graph.modules}
        self._times_called = Counter([call.module for call in graph.calls])
        self._active = {""} if graph.calls else set()
        for path in self._times_called:
            while path not in self._active:
                self._active.add(path)
                path = path.rpartition(".")[0]
        self._submodules: dict[str, list[Module]] = defaultdict(list)
        for module in graph.modules[1:]:
            self._submodules[module.path.rpartition(".")[0]].append(module)
        self._inner_calls: dict[int | None, list[int]] = defaultdict(list)
        for index, call in enumerate(graph.calls):
            self._inner_calls[call.parent].append(index)
        self._node_alarms, self._weight_alarms = alarms_by_node(graph), alarms_by_weight(graph)
        self._spoilt_holders = {  # a buffer has no row to mark
            name.rpartition(".")[0]: mark
            for name, mark in self._weight_alarms.items()
            if mark.kind is Oddity.WEIGHT_NOT_FINITE
        }
        self._counted_at: dict[str, str] = {}
        self._visited: set[str] = set()
        self._held: dict[str, dict[str, Weight]] = {}

    def root(self) -> Item:
        return self._call(0, "") if self._graph.calls else self.idle(self._graph.modules[0], "")

    def _call(self, index: int, caller: str) -> Item:
        graph, shown_before = self._graph, self._flow.shown_before
        call = graph.calls[index]
        path = call.module
        module = self._modules[path]
        item = self._item_for(module, caller)
        item.start, item.stop = shown_before[call.start], shown_before[call.stop]
        if self._times_called[path] > 1 and graph.measured:
            item.marks += (Mark(Oddity.CALLS, self._times_called[path]),)
        is_first = path not in self._visited
        self._visited.add(path)
        only = graph.nodes[call.start] if call.stop == call.start + 1 else None
        if only and only.kind == "layer" and only.call == index:
            item.kind = "layer"
            self._take_node(item, only)
            if is_first:
                self._count_layer(item, module)
        else:
            item.inputs, item.outputs = call.inputs, call.outputs
            self._add_steps(item, index, module, is_first=is_first)
        return item

    def _count_layer(self, item: Item, module: Module) -> None:
        if self._graph.measured:
            self._count(item, self._held_by(module).values())
            for idle in filter(self._is_dead_weight, self._submodules.get(module.path, ())):
                item.marks += (Mark(Oddity.PART_NEVER_RAN, _relative(idle.path, module.path)),)
        else:
            self._count(item, module.weights)
            item.add_children(self._idle_children(module, module.path))

    def _add_steps(self, item: Item, index: int, module: Module, *, is_first: bool) -> None:
        """Give a call its inner calls and its ops, and then what the module has besides."""
        pulse()
        nodes, calls, shown_before = self._graph.nodes, self._graph.calls, self._flow.shown_before
        children, hidden_bytes, position = [], 0, calls[index].start
        for inner in [*self._inner_calls.get(index, ()), None]:
            stop = calls[index].stop if inner is None else calls[inner].start
            for at in range(position, stop):
                if shown_before[at + 1] > shown_before[at]:
                    children.append(self._step(shown_before[at], module))
                else:
                    hidden_bytes += nodes[at].activation_bytes
            if inner is not None:
                children.append(self._call(inner, module.path))
                position = calls[inner].stop
        extras = self._leftovers(module, module.path) if is_first else []
        if hidden_bytes:
            extras.append(Item("rest", "copies, casts, masks", "", module.path))
            extras[-1].activation_bytes = hidden_bytes
        children += extras
        if not index:  # the outputs go last, and all else keeps its order
            children.sort(key=lambda child: child.kind == "output")
        item.add_children(children)
        if item.holds_alarm and index:
            _take_common_alarm(item)

    def _item_for(self, module: Module, caller: str) -> Item:
        item = Item("module", _relative(module.path, caller), module.type, module.path)
        item.settings, item.training = module.settings, module.training
        item.modes = _MODES[module.training]
        item.alarm = self._spoilt_holders.get(module.path)
        return item

    def _step(self, position: int, module: Module) -> Item:
        node = self._flow.nodes[position]
        if node.kind == "op":
            item = Item(
                "op", node.type, "", module.path, position, position + 1, settings=node.settings
            )
        else:
            dtypes = dict.fromkeys(output.dtype for output in node.outputs)
            item = Item(
                node.kind,
                node.name,
                ", ".join(dtypes) if node.type == node.kind else node.type,
                module.path,
                position,
                position + 1,
            )
        self._take_node(item, node)
        if self._flow.weights[position]:
            held = self._held_by(module)
            own = [held[name] for name in self._flow.weights[position] if name in held]
            own = [weight for weight in own if weight.identity not in self._counted_at]
            self._count(item, own)
            if 0 < len(own) <= 2 and node.kind == "op":
                item.type = ", ".join(_relative(weight.name, module.path) for weight in own)
        return item

    def _take_node(self, item: Item, node: Node) -> None:
        item.node, item.inputs, item.outputs = node, node.inputs, node.outputs
        item.macs, item.activation_bytes = node.macs, node.activation_bytes
        item.exact, item.guessed = not node.uncounted, self._graph.guessed
        if node.remark:
            item.marks += (Mark(Oddity.REMARK, node.remark),)
        item.alarm = self._node_alarms.get(node.name, item.alarm)

    def _held_by(self, module: Module) -> dict[str, Weight]:
        """Its own parameters, and those below it that no call of a submodule answers for."""
        if module.path not in self._held:
            held = self._held[module.path] = {weight.identity: weight for weight in module.weights}
            for child in self._submodules.get(module.path, ()):
                if child.path not in self._times_called:
                    held.update(self._held_by(child))
        return self._held[module.path]

    def _is_dead_weight(self, module: Module) -> bool:
        weights = self._held_by(module).values()
        return (
            module.path not in self._active and bool(weights) and not any(w.used for w in weights)
        )

    def _count(self, item: Item, weights: Iterable[Weight]) -> None:
        for weight in weights:
            identity = weight.identity
            first = self._counted_at.get(identity)
            if first is None:
                self._counted_at[identity] = weight.name
                item.add_weight(weight)
                item.alarm = item.alarm or self._weight_alarms.get(identity)
            elif first != weight.name:
                mark = Mark(Oddity.SHARED, first.rpartition(".")[0] or first)
                item.marks += (mark,) * (mark not in item.marks)

    def _leftovers(self, module: Module, host: str) -> list[Item]:
        """Rows for the parameters and submodules that no step accounts for."""
        items = []
        for weight in module.weights:
            if self._counted_at.get(weight.identity) != weight.name:
                item = Item("parameter", _relative(weight.name, host), "Parameter", module.path)
                item.settings = "×".join(map(str, weight.shape))
                item.marks = (Mark(Oddity.UNUSED),) * (self._graph.measured and not weight.used)
                self._count(item, [weight])
                items.append(item)
        return items + self._idle_children(module, host)

    def _idle_children(self, module: Module, host: str) -> list[Item]:
        items = []
        for child in self._submodules.get(module.path, ()):
            if child.path not in self._active:
                item = self.idle(child, host)
                if item.params or item.marks or not self._graph.measured:
                    items.append(item)
            elif child.path not in self._times_called:
                items += self._leftovers(child, host)
        return items

    def idle(self, module: Module, host: str) -> Item:
        item = self._item_for(module, host)
        item.kind = "idle"
        if module.same_as is not None:
            item.modes = frozenset()
            item.marks = (Mark(Oddity.SAME_AS, module.same_as or "the model"),)
            return item
        held = self._held_by(module)
        submodules = self._submodules.get(module.path)
        if self._graph.measured and not any(weight.used for weight in held.values()):
            item.marks = (NEVER_RAN,) * bool(
                held or not (module.scripted or _is_empty_container(module, submodules))
            )
        if submodules or not module.path:
            item.add_children(self._leftovers(module, module.path))
        else:
            self._count(item, list(module.weights))
        return item


_MODES = {flag: frozenset({flag} - {None}) for flag in (True, False, None)}


def _take_common_alarm(item: Item) -> None:
    """If all its weights have the same fault, say that once."""
    parts = [child for child in item.children if child.params or child.alarm or child.holds_alarm]
    alarm = parts[0].alarm
    if alarm in WEIGHT_ALARMS and all(p.alarm == alarm and not p.holds_alarm for p in parts):
        item.alarm, item.holds_alarm = alarm, False
        for part in parts:
            part.alarm = None


def _is_empty_container(module: Module, submodules: object) -> bool:
    return not submodules and module.type in (
        "ModuleList",
        "ModuleDict",
        "ParameterList",
        "ParameterDict",
    )


def _relative(path: str, caller: str) -> str:
    return path.removeprefix(f"{caller}.") if caller else path
