"""Turning the steps and calls that a recorder holds into a frozen Graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Literal

from summarize.capture.recording.aliases import aliases_of
from summarize.capture.recording.arguments import OperandNames
from summarize.capture.recording.calls import ModuleCall
from summarize.capture.recording.constructors import new_call, new_node
from summarize.capture.recording.dead import dead_activations
from summarize.capture.recording.experts import experts_in
from summarize.capture.recording.modules import ModuleIndex
from summarize.capture.recording.notes import (
    asides_on,
    notes_on_steps,
    notes_on_values,
    notes_on_weights,
)
from summarize.capture.recording.recorder import Recorder, tensor_info
from summarize.engine.dataflow import Step
from summarize.engine.shape_mode import ShapeMode
from summarize.records.graph import Call, Graph, Node, Origin, TensorInfo
from summarize.records.messages import Message
from summarize.records.paths import UniqueNames, join_path

# They only rearrange, but a reader looks for them.
_LANDMARKS = {"flatten", "detach"}
_CACHES = (".cache", ".past_key_values")
_MASKS, _NOT_SIGNALS = {"bool"}, {"bool", "int32", "int64"}


def assemble(
    recorder: Recorder,
    index: ModuleIndex,
    origin: Origin,
    tracer: Literal["fx", "hooks"],
    notes: Sequence[Message] = (),
) -> Graph:
    """The records of a pass that has ended. This also gives each step its unique `name`."""
    mode, observer = recorder.dispatch_mode, recorder.observer
    index.add_unlisted_modules(registered=origin == "scan")
    no_gradient = observer.review(index.parameters) if observer else ()
    maker = _RecordMaker(recorder, index)
    nodes = maker.nodes_for(recorder.steps)
    graph = Graph(
        tuple(index.modules),
        tuple([maker.call_for(call, len(nodes)) for call in recorder.calls]),
        nodes,
        origin,
        tracer=tracer if nodes or origin != "structure" else None,
        executed=origin != "structure",
        notes=tuple(notes),
        no_gradient=no_gradient,
        cache_bytes=recorder.cache_bytes,
        snapshots=recorder.variables.snapshots() if recorder.variables else None,
    )
    if origin == "structure":
        return graph.with_notes(*notes_on_weights(index, has_run=False))
    graph = graph.with_notes(
        *notes_on_steps(recorder.steps), *notes_on_weights(index, has_run=bool(nodes))
    )
    if origin == "forward":
        experts = tuple(experts_in(index.modules, nodes, mode.choices.used))
        graph = replace(graph, peak_bytes=mode.tracker.peak, experts=experts)
    if observer:
        alarms = (*dead_activations(nodes, origin), *observer.alarms(index.paths, index.parameters))
        graph = replace(graph, alarms=alarms, nonfinite=observer.first_nonfinite())
    if isinstance(mode, ShapeMode):
        evaluator = mode.evaluator
        graph = replace(
            graph.with_notes(*notes_on_values(evaluator)),
            executed=evaluator.ran_kernels,
            guessed=evaluator.guessed,
            asides=tuple(asides_on(evaluator)),
        )
    return graph


class _RecordMaker:
    """Names steps and turns them into Nodes. After that, it turns module calls into Calls."""

    def __init__(self, recorder: Recorder, index: ModuleIndex) -> None:
        self._paths = [index.paths.get(id(call.module), "") for call in recorder.calls] or [""]
        self._aliases = aliases_of(recorder.calls, self._paths, index.modules)
        self._weight_names = index.weight_names
        self._names_of = OperandNames(recorder.dispatch_mode, index.weight_names, index.held).of
        self._types = {module.path: module.type for module in index.modules}
        self._done: set[Step] = set()
        self._with_signal: set[Step] = set()

    def nodes_for(self, steps: list[Step]) -> tuple[Node, ...]:
        names, paths, aliases = UniqueNames(), self._paths, self._aliases
        # The ops inside layers come last, so that they never change what another step is called.
        for step in chain(steps, chain.from_iterable(step.ops for step in steps)):
            path = aliases[step.call] if step.call in aliases else paths[step.call]
            wanted = path if step.kind == "layer" else step.name or join_path(path, step.type)
            step.name = names.take(wanted)
        return tuple(map(self._node, steps))

    def call_for(self, call: ModuleCall, node_count: int) -> Call:
        path = caller = self._paths[call.index]
        parent, start, stop = None, 0, node_count  # the model's call covers its inputs and outputs
        if call.parent:
            parent, start = call.parent.index, call.start
            stop, caller = node_count if call.stop is None else call.stop, self._paths[parent]
        return new_call(
            path,
            parent,
            start,
            stop,
            call.inputs,
            call.outputs,
            self._aliases.get(call.index, ""),
            call.arguments,
            self._names_of(call.given, caller),
            call.result,
            self._names_of(call.returned, path) if call.returned else (),
            call.located.line,
        )

    def _node(self, step: Step) -> Node:
        ops = tuple(map(self._node, step.ops)) if step.ops else ()
        sources = {}
        for source in step.sources:
            if source.merged_into is not step.merged_into:  # seen from outside, a layer is one step
                source = source.merged_into or source
            if source in self._done:
                sources[source] = source.name
        self._done.add(step)
        has_signal = _carries_signal(step, not self._with_signal.isdisjoint(sources))
        if has_signal:
            self._with_signal.add(step)
        path, is_layer = self._paths[step.call], step.kind == "layer"
        weights: tuple[str, ...] = ()
        if step.weights and not is_layer:
            weights = tuple(dict.fromkeys(filter(None, map(self._weight_names.get, step.weights))))
        return new_node(
            step.name,
            step.kind,
            self._types[path] if is_layer else step.type,
            path,
            tuple(sources.values()),
            tuple(map(tensor_info, step.operands)) if step.kind == "op" else step.inputs,
            step.outputs,
            step.macs,
            step.activation_bytes,
            step.call,
            step.settings,
            weights,
            step.uncounted,
            not is_layer and _is_bookkeeping(step, has_signal),
            step.remark,
            step.line,
            ops,
            step.arguments,
            self._names_of(step.given, path) if step.given else (),
            does_nothing=is_layer and _does_nothing(step),
        )


def _does_nothing(layer: Step) -> bool:
    """Whether the layer only hands its one input on, as dropout does in eval mode."""
    if layer.activation_bytes or layer.weights or not len(layer.inputs) == len(layer.outputs) == 1:
        return False
    return layer.inputs[0].shape == layer.outputs[0].shape and all(
        step.returns_input and not (step.computes or step.uncounted)
        for step in layer.ops or [layer]
    )


def _is_bookkeeping(step: Step, carries_signal: bool) -> bool:
    """Whether the step only rearranges, casts or builds a mask, so that views hide it."""
    if step.kind != "op":
        return step.kind == "output" and step.name.endswith(_CACHES)
    if step.macs or step.uncounted or step.landmark:
        return False
    works = carries_signal and (step.computes or step.type in _LANDMARKS)
    return not works or (step.type == "cat" and _joins_nothing(step))


def _joins_nothing(step: Step) -> bool:
    """Whether a `cat` is only a copy, as it is onto an empty cache."""
    shapes = [operand.shape for operand in step.operands if operand.numel()]
    return bool(step.outputs) and shapes == [step.outputs[0].shape]


def _carries_signal(step: Step, fed_by_signal: bool) -> bool:
    """Whether the step holds data or learned values, rather than masks, indices or positions."""
    outputs = step.outputs
    if step.kind == "input":
        return not _are_all(outputs, _NOT_SIGNALS) and "mask" not in step.name
    return (fed_by_signal or bool(step.weights) or step.random) and not _are_all(outputs, _MASKS)


def _are_all(tensors: tuple[TensorInfo, ...], dtypes: set[str]) -> bool:
    for tensor in tensors:
        if tensor.dtype not in dtypes:
            return False
    return bool(tensors)
