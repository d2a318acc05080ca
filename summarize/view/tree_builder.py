"""Builds the tree of items from a graph's calls. Each parameter counts in exactly one item."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property

from summarize.process.progress import report_progress
from summarize.records.graph import Graph, Module, Node, Weight
from summarize.records.paths import lineage
from summarize.view.dataflow import Dataflow
from summarize.view.tags import (
    NEVER_RAN,
    WEIGHT_ALARMS,
    Tag,
    TagKind,
    alarms_by_node,
    alarms_by_weight,
)
from summarize.view.tree_item import UNMEASURED, Measured, TreeItem

_MODES = {True: frozenset({True}), False: frozenset({False}), None: frozenset[bool]()}
_NOTABLE_SHARE = 0.005  # of the whole model
_CONTAINERS = ("ModuleList", "ModuleDict", "ParameterList", "ParameterDict")


class TreeBuilder:
    """Builds the items of one graph."""

    def __init__(self, graph: Graph, dataflow: Dataflow) -> None:
        self._graph, self._dataflow = graph, dataflow
        self._modules = {module.path: module for module in graph.modules}
        self._times_called = Counter([call.module for call in graph.calls])
        self._active = {""} if graph.calls else set()  # the called modules, and their ancestors
        for path in self._times_called:
            while path not in self._active:
                self._active.add(path)
                path = path.rpartition(".")[0]
        self._called_aliases = {
            holder for call in graph.calls if call.alias for holder in lineage(call.alias)
        }
        self._submodules: dict[str, list[Module]] = defaultdict(list)
        for module in graph.modules[1:]:
            self._submodules[module.path.rpartition(".")[0]].append(module)
        self._inner_calls: dict[int | None, list[int]] = defaultdict(list)
        for index, call in enumerate(graph.calls):
            self._inner_calls[call.parent].append(index)
        self._node_alarms, self._weight_alarms = alarms_by_node(graph), alarms_by_weight(graph)
        self._nonfinite_holders = {  # a buffer has no row, so its module gets the tag
            name.rpartition(".")[0]: tag
            for name, tag in self._weight_alarms.items()
            if tag.kind is TagKind.WEIGHT_NOT_FINITE
        }
        self._counted_at: dict[str, str] = {}  # the name under which each weight was counted
        self._visited: set[str] = set()
        self._held: dict[str, dict[str, Weight]] = {}

    def root(self) -> TreeItem:
        return self._call(0, "") if self._graph.calls else self.idle(self._graph.modules[0], "")

    def _call(self, index: int, caller: str) -> TreeItem:
        graph, shown_before = self._graph, self._dataflow.shown_before
        call = graph.calls[index]
        path = call.module
        module = self._modules[path]
        item = self._item_for(module, caller)
        if call.alias:
            item.label, item.path, item.same_as = _relative(call.alias, caller), call.alias, path
        item.start, item.stop = shown_before[call.start], shown_before[call.stop]
        if self._times_called[path] > 1 and graph.measured:
            item.tags += (Tag(TagKind.CALLS, self._times_called[path]),)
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

    def _count_layer(self, item: TreeItem, module: Module) -> None:
        if self._graph.measured:
            self._count(item, self._held_by(module).values())
            for idle in filter(
                self._has_only_unused_weights, self._submodules.get(module.path, ())
            ):
                item.tags += (Tag(TagKind.PART_NEVER_RAN, _relative(idle.path, module.path)),)
        else:
            self._count(item, module.weights)
            item.add_children(self._idle_children(module, module.path))

    def _add_steps(self, item: TreeItem, index: int, module: Module, *, is_first: bool) -> None:
        """Give a call its children: inner calls and ops, then unused parameters and submodules."""
        report_progress()
        nodes, calls, shown_before = (
            self._graph.nodes,
            self._graph.calls,
            self._dataflow.shown_before,
        )
        children, hidden_bytes, position = [], 0, calls[index].start
        own = Measured.of(calls[index])
        for inner in [*self._inner_calls.get(index, ()), None]:
            stop = calls[index].stop if inner is None else calls[inner].start
            for at in range(position, stop):
                if shown_before[at + 1] > shown_before[at]:
                    children.append(self._step(shown_before[at], module))
                else:
                    hidden_bytes += nodes[at].activation_bytes
                    own = own.plus(Measured.of(nodes[at]))
            if inner is not None:
                child, position = self._call(inner, module.path), calls[inner].stop
                if self._has_only_hidden_layers(inner, child):
                    own = own.plus(child.measured)
                else:
                    children.append(child)
        extras = self._leftovers(module, module.path) if is_first else []
        if hidden_bytes or own is not UNMEASURED:
            extras.append(self._rest(module, hidden_bytes, own, is_the_model=index == 0))
        children += extras
        if index == 0:  # the outputs go last, and all else keeps its order
            children.sort(key=lambda child: child.kind == "output")
        item.add_children(children)
        if item.holds_alarm and index > 0:
            _take_common_alarm(item)

    def _has_only_hidden_layers(self, index: int, item: TreeItem) -> bool:
        """Whether the call has only layers that the dataflow leaves out, and nothing to count."""
        if item.has_steps or item.params or item.activation_bytes or item.alarm:
            return False
        call = self._graph.calls[index]
        return any(node.does_nothing for node in self._graph.nodes[call.start : call.stop])

    def _rest(
        self, module: Module, nbytes: int, measured: Measured, *, is_the_model: bool
    ) -> TreeItem:
        """The item for what a call does besides its visible steps."""
        label, examples = "hidden ops", "copies, casts, masks"
        if is_the_model and measured.saved_bytes:
            label, examples = "the loss, hidden ops", ""
        elif self._graph.timing:
            label, examples = "Python, hidden ops", ""
        item = TreeItem("rest", label, examples, module.path)
        item.activation_bytes, item.measured = nbytes, measured
        if measured is not UNMEASURED:
            item.is_notable = measured.share_of(self._all_measured) > _NOTABLE_SHARE
        return item

    @cached_property
    def _all_measured(self) -> Measured:
        total = self._graph.total
        return Measured(total("seconds"), total("backward_seconds"), total("saved_bytes"))

    def _item_for(self, module: Module, caller: str) -> TreeItem:
        item = TreeItem("module", _relative(module.path, caller), module.type, module.path)
        item.settings, item.training = module.settings, module.training
        item.modes = _MODES[module.training]
        item.alarm = self._nonfinite_holders.get(module.path)
        return item

    def _step(self, position: int, module: Module) -> TreeItem:
        node = self._dataflow.nodes[position]
        item = TreeItem(node.kind, node.name, node.type, module.path, position, position + 1)
        if node.kind == "op":
            item.label, item.type, item.settings = node.type, "", node.settings
        elif node.type == node.kind:  # an input or an output shows its dtypes as its type
            item.type = ", ".join(dict.fromkeys(output.dtype for output in node.outputs))
        self._take_node(item, node)
        if self._dataflow.weights[position]:
            held = self._held_by(module)
            own = [held[name] for name in self._dataflow.weights[position] if name in held]
            own = [weight for weight in own if weight.identity not in self._counted_at]
            self._count(item, own)
            if 0 < len(own) <= 2 and node.kind == "op":
                item.type = ", ".join(_relative(weight.name, module.path) for weight in own)
        return item

    def _take_node(self, item: TreeItem, node: Node) -> None:
        item.node, item.inputs, item.outputs = node, node.inputs, node.outputs
        item.macs, item.activation_bytes = node.macs, node.activation_bytes
        item.measured = Measured.of(node)
        item.exact, item.guessed = not node.uncounted, self._graph.guessed
        if node.remark:
            item.tags += (Tag(TagKind.REMARK, node.remark),)
        item.alarm = self._node_alarms.get(node.name, item.alarm)

    def _held_by(self, module: Module) -> dict[str, Weight]:
        """The module's own parameters, and those of its submodules that are never called."""
        if module.path not in self._held:
            held = self._held[module.path] = {weight.identity: weight for weight in module.weights}
            for child in self._submodules.get(module.path, ()):
                if child.path not in self._times_called:
                    held.update(self._held_by(child))
        return self._held[module.path]

    def _has_only_unused_weights(self, module: Module) -> bool:
        weights = self._held_by(module).values()
        return (
            module.path not in self._active and bool(weights) and not any(w.used for w in weights)
        )

    def _count(self, item: TreeItem, weights: Iterable[Weight]) -> None:
        """Add the weights to the item. For one that another item has counted, add a tag."""
        for weight in weights:
            identity = weight.identity
            first = self._counted_at.get(identity)
            if first is None:
                self._counted_at[identity] = weight.name
                item.add_weight(weight)
                item.alarm = item.alarm or self._weight_alarms.get(identity)
            elif first != weight.name:
                tag = Tag(TagKind.SHARED, first.rpartition(".")[0] or first)
                if tag not in item.tags:
                    item.tags += (tag,)

    def _leftovers(self, module: Module, host: str) -> list[TreeItem]:
        """Make items for the parameters and submodules that no step accounts for.

        Their labels are relative to the path `host`.
        """
        items = []
        for weight in module.weights:
            if self._counted_at.get(weight.identity) != weight.name:
                item = TreeItem("parameter", _relative(weight.name, host), "Parameter", module.path)
                item.settings = "×".join(map(str, weight.shape))
                if self._graph.measured and not weight.used:
                    item.tags = (Tag(TagKind.UNUSED),)
                self._count(item, [weight])
                items.append(item)
        return items + self._idle_children(module, host)

    def _idle_children(self, module: Module, host: str) -> list[TreeItem]:
        items = []
        for child in self._submodules.get(module.path, ()):
            if child.same_as is not None and child.path in self._called_aliases:
                continue
            if child.path not in self._active:
                item = self.idle(child, host)
                if item.params or item.tags or not self._graph.measured:
                    items.append(item)
            elif child.path not in self._times_called:
                items += self._leftovers(child, host)
        return items

    def idle(self, module: Module, host: str) -> TreeItem:
        """Make the item of a module that was never called. Its label is relative to `host`."""
        item = self._item_for(module, host)
        item.kind = "idle"
        if module.same_as is not None:
            item.modes = frozenset()
            item.tags = (Tag(TagKind.SAME_AS, module.same_as or "the model"),)
            return item
        held = self._held_by(module)
        submodules = self._submodules.get(module.path)
        is_unused = self._graph.measured and not any(weight.used for weight in held.values())
        is_empty_container = not submodules and module.type in _CONTAINERS
        if is_unused and (held or not (module.scripted or is_empty_container)):
            item.tags = (NEVER_RAN,)
        if submodules or not module.path:
            item.add_children(self._leftovers(module, module.path))
        else:
            self._count(item, list(module.weights))
        return item


def _take_common_alarm(item: TreeItem) -> None:
    """If all children with weights have the same alarm, show it once, on the item itself."""
    children = [c for c in item.children if c.params or c.alarm or c.holds_alarm]
    alarm = children[0].alarm
    if alarm in WEIGHT_ALARMS and all(c.alarm == alarm and not c.holds_alarm for c in children):
        item.alarm, item.holds_alarm = alarm, False
        for child in children:
            child.alarm = None


def _relative(path: str, caller: str) -> str:
    return path.removeprefix(f"{caller}.") if caller else path
