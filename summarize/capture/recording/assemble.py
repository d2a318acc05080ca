"""Turning what the recorder holds into a frozen Graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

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
from summarize.engine.lazy_values import Evaluator
from summarize.records.graph import Call, Graph, Node, Origin, UniqueNames, join_path
from summarize.records.messages import (
    Message,
)

# They only rearrange, but a reader looks for them.
_LANDMARKS = {"flatten", "detach"}
_CACHES = (".cache", ".past_key_values")
_NOT_SIGNALS = {"bool", "int32", "int64"}


def assemble(
    recorder: Recorder,
    module_index: ModuleIndex,
    origin: Origin,
    tracer: Literal["fx", "hooks"],
    notes: Sequence[Message] = (),
    evaluator: Evaluator | None = None,
) -> Graph:
    """The records of a pass that has ended. `evaluator` computed its values, if it had ghosts."""
    observer = recorder.observer
    module_index.add_strangers(registered=origin == "scan")
    no_gradient = observer.review(module_index.parameters) if observer else ()
    calls, nodes = _freeze(recorder, module_index)
    alarms = (
        (
            *dead_activations(nodes, origin),
            *observer.alarms(module_index.paths, module_index.parameters),
        )
        if observer
        else ()
    )
    choices = recorder.dispatch_mode.choices.used
    experts = experts_in(module_index.modules, nodes, choices) if origin == "forward" else ()
    steps = [] if origin == "structure" else recorder.steps
    notes = [*notes, *notes_on_steps(steps), *notes_on_weights(module_index, has_run=bool(steps))]
    if evaluator:
        notes += notes_on_values(evaluator)
    return Graph(
        tuple(module_index.modules),
        calls,
        nodes,
        origin,
        peak_bytes=recorder.dispatch_mode.tracker.peak if origin == "forward" else None,
        tracer=tracer if nodes or origin != "structure" else None,
        executed=evaluator.ran_kernels if evaluator else origin != "structure",
        guessed=evaluator is not None and evaluator.guessed,
        notes=tuple(notes),
        nonfinite=observer.first_nonfinite() if observer else None,
        no_gradient=no_gradient,
        asides=tuple(asides_on(evaluator)) if evaluator else (),
        cache_bytes=recorder.cache_bytes,
        experts=tuple(experts),
        alarms=alarms,
    )


def _freeze(
    recorder: Recorder, module_index: ModuleIndex
) -> tuple[tuple[Call, ...], tuple[Node, ...]]:
    """The recorded frames and steps as Calls and Nodes. Sets each step's unique `name`."""
    paths = [module_index.paths.get(id(frame.module), "") for frame in recorder.frames] or [""]
    types = {module.path: module.type for module in module_index.modules}
    names = UniqueNames()
    nodes = []
    signals: set[Step] = set()
    done: set[Step] = set()
    for step in recorder.steps:
        path = paths[step.call]
        is_layer = step.kind == "layer"
        step.name = names.take(path if is_layer else step.name or join_path(path, step.type))
        sources = {}
        for source in step.sources:
            source = source.merged_into or source
            if source in done:
                sources[source] = source.name
        done.add(step)
        if _carries_signal(step, not signals.isdisjoint(sources)):
            signals.add(step)
        weights: tuple[str, ...] = ()
        if step.weights and not is_layer:
            weights = tuple(
                dict.fromkeys(filter(None, map(module_index.weight_names.get, step.weights)))
            )
        nodes.append(
            Node(
                step.name,
                step.kind,
                types[path] if is_layer else step.type,
                path,
                tuple(sources.values()),
                step.inputs if step.kind != "op" else tuple(map(tensor_info, step.operands)),
                step.outputs,
                step.macs,
                step.activation_bytes,
                step.call,
                step.settings,
                weights,
                step.uncounted,
                not is_layer and _is_chore(step, step in signals),
                step.remark,
                step.line,
            )
        )
    calls = [
        Call(
            paths[frame.index],
            frame.parent.index if frame.parent else None,
            frame.start if frame.parent else 0,
            frame.stop if frame.parent and frame.stop is not None else len(nodes),
            frame.inputs,
            frame.outputs,
        )
        for frame in recorder.frames
    ]
    return tuple(calls), tuple(nodes)


def _is_chore(step: Step, carries_signal: bool) -> bool:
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
    dtypes = {output.dtype for output in step.outputs}
    if step.kind == "input":
        return not (dtypes and dtypes <= _NOT_SIGNALS) and "mask" not in step.name
    return dtypes != {"bool"} and (fed_by_signal or bool(step.weights) or step.random)
