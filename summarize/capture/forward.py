"""One forward pass of a twin, under one tracer and one engine."""

from __future__ import annotations

import inspect
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import torch
from torch import nn
from torch.fx.proxy import TraceError

from summarize.capture.inputs import Inputs
from summarize.capture.late_layers import layers_built, stray_layer
from summarize.capture.model_copy import ModelCopy
from summarize.capture.recording import callsite
from summarize.capture.recording.assemble import assemble
from summarize.capture.recording.modules import ModuleIndex
from summarize.capture.recording.recorder import Recorder
from summarize.capture.recording.values import ValueObserver
from summarize.capture.tracers.fx import FxTracer
from summarize.capture.tracers.fx_graph import GraphBuilder
from summarize.capture.tracers.hooks import ErrorContext, Given, HookTracer
from summarize.engine.dataflow import Step
from summarize.engine.real_mode import RealMode
from summarize.engine.recording_mode import MAX_OPERATORS, RecordingMode
from summarize.engine.shape_mode import ShapeMode
from summarize.engine.tensors import torch_private
from summarize.records import symptoms
from summarize.records.failure import Failure, FailureKind, Operand
from summarize.records.graph import Graph
from summarize.records.messages import (
    Message,
)
from summarize.records.unsupported import (
    READS_MEMORY,
    NeedsRealRun,
    OutOfSight,
    TooLong,
    UnsupportedError,
    unsupported_errors_raised,
)

TracerName = Literal["auto", "fx", "hooks"]

# Passes take turns, or one would note what another has changed as the state to go back to. One
# that has waited long goes ahead, as the other may be waiting for it.
_turn = threading.RLock()
_SECONDS_TO_WAIT = 5
_RETURNS_NOTHING = Message(
    "returns_none", "The model returns None. Does its `forward` lack a `return`?"
)


class RunOptions(NamedTuple):
    """How to make a pass."""

    mode: str = "same"
    tracer: TracerName = "hooks"
    may_execute: bool = True  # whether real kernels may compute a value that ghosts are asked for
    real: bool = False  # real tensors instead of ghosts
    values: bool = False  # keep their statistics
    copy_weights: bool = False  # for a real run that changes them
    gradients: bool = False
    itemizes: bool = False  # keep the MACs of each operator
    max_operators: int = MAX_OPERATORS
    max_computed_bytes: float = math.inf
    trusts_users_layers: bool = True  # or a packed one is taken for a plain linear layer
    other_values: bool = False  # make up unusual values for the inputs
    builder: Callable[[Recorder, Mapping[int, Any]], GraphBuilder] = GraphBuilder
    fallback_reason: str = ""  # a reason against torch.fx that is known beforehand


class RunResult(NamedTuple):
    """What a pass left. `graph` holds what ran, even if it failed."""

    graph: Graph
    failure: Failure | None
    has_all_data: bool
    builder: GraphBuilder
    options: RunOptions
    read_made_up_values: bool
    users_packed_layers: frozenset[str]  # the paths of those that ran as written
    operators: int
    products: dict[tuple[str, int], int]  # if itemized: MACs by node, and number within the node

    def with_note(self, note: Message) -> RunResult:
        return self._replace(graph=self.graph.with_notes(note))


@contextmanager
def hooked(twin: ModelCopy, tracer: HookTracer, model: nn.Module) -> Iterator[nn.Module]:
    """A hooked twin of the model, and a process that its running leaves as it was."""
    has_turn = _turn.acquire(timeout=_SECONDS_TO_WAIT)
    try:
        with torch.inference_mode(False), torch_private.compiler_off():
            copy = twin.of(model)
            for module in twin.modules:
                tracer.attach(module, is_layer=id(module) in twin.unpacker.decoded)
            for kind in set(map(type, twin.modules)):
                twin.guard.watch(kind)
                if not str(getattr(kind.__call__, "__module__", "")).startswith("torch."):
                    tracer.attach_class(kind)
            yield copy
    finally:
        failed = tracer.error_context is not None
        tracer.generators.restore()
        tracer.close()
        twin.discard(for_debugger=failed)
        if has_turn:
            _turn.release()


def set_mode(recorder: Recorder, model: nn.Module, mode: str) -> None:
    # An override of `train` may touch weights, and an exported model refuses it.
    if mode != "same":
        with recorder.dispatch_mode.aside(), suppress(NotImplementedError):
            model.train(mode == "train")


def run_once(model: nn.Module, inputs: Inputs, run_options: RunOptions) -> RunResult:
    """One pass. Raises TraceError if only torch.fx will do and it gives way."""
    dispatch_mode: RecordingMode = (
        RealMode(
            isolated=True, copy_weights=run_options.copy_weights, contrast=run_options.other_values
        )
        if run_options.real
        else ShapeMode(
            may_execute=run_options.may_execute,
            contrast=run_options.other_values,
            forward_only=not run_options.gradients,
        )
    )
    dispatch_mode.max_operators = run_options.max_operators
    if isinstance(dispatch_mode, ShapeMode):
        dispatch_mode.evaluator.max_bytes = run_options.max_computed_bytes
    run = _run(dispatch_mode, model, inputs, run_options)
    dispatch_mode.settle(failed=run.failure is not None)
    return run


def _run(
    dispatch_mode: RecordingMode, model: nn.Module, inputs: Inputs, run_options: RunOptions
) -> RunResult:
    recorder = Recorder(
        dispatch_mode, observer=ValueObserver(dispatch_mode) if run_options.values else None
    )
    twin = ModelCopy(dispatch_mode, trusts_users_layers=run_options.trusts_users_layers)
    builder = run_options.builder(recorder, twin.originals)
    fx = (
        FxTracer(recorder, builder, strict=run_options.tracer == "fx")
        if run_options.tracer != "hooks"
        else None
    )
    tracer = fx or HookTracer(recorder)
    products: list[tuple[Step, int]] = []
    if run_options.itemizes:
        dispatch_mode.listeners.append(
            lambda call, macs: products.append((call.step, macs)) if macs else None
        )
    with hooked(twin, tracer, model) as copy, unsupported_errors_raised() as unsupported:
        _require_data(twin, run_options)
        arguments = inputs.realize(dispatch_mode, twin)
        _require_data(twin, run_options)
        twin.seal()
        recorder.add_inputs(arguments)
        args, kwargs = inputs.split(arguments)
        error, slips = None, list[Message]()
        try:
            if not run_options.real:
                _refuse_exact_type_tests(twin.modules)
            with (
                torch.set_grad_enabled(run_options.gradients),
                torch_private.optimized_execution(False),
                dispatch_mode,
            ):
                set_mode(recorder, copy, run_options.mode)
                with layers_built(twin, copy, slips), tracer:
                    output = tracer.run(lambda: copy(*args, **kwargs), arguments)
                slips += [_RETURNS_NOTHING] * (output is None)
                recorder.add_outputs(output)
                recorder.add_cache(output, copy, arguments)
            # Only now, as an error in the model would matter more.
            if fx and (late := run_options.fallback_reason or _objection_to(twin)):
                fx.fall_back(late)
        except Exception as raised:
            error = raised
        has_all_data = not (twin.has_meta_tensors or twin.unpacker.is_sharded)
        caught = unsupported[0] if unsupported and not isinstance(error, UnsupportedError) else None
        if caught and (error or run_options.real or (run_options.may_execute and has_all_data)):
            error, caught = caught, None  # it is the cause, or another pass can do without it
        fallback_reason = fx.fallback_reason if fx else ""
        if fallback_reason and run_options.tracer == "fx":
            raise TraceError(f"torch.fx cannot follow this model: {fallback_reason}.") from error
        module_index = ModuleIndex(
            recorder, {"": copy}, twin.originals, twin.unpacker.weight_formats
        )
        evaluator = dispatch_mode.evaluator if isinstance(dispatch_mode, ShapeMode) else None
        used: Literal["fx", "hooks"] = "fx" if fx and not fallback_reason else "hooks"
        graph = assemble(
            recorder, module_index, "forward", used, (*inputs.notes, *slips), evaluator
        )
        return RunResult(
            _with_caveats(graph, fallback_reason, caught),
            _failure(error, tracer, module_index) if error else None,
            has_all_data,
            builder,
            run_options,
            dispatch_mode.read_made_up_values,
            frozenset(module_index.paths.get(id(layer), "") for layer in twin.unpacker.undecoded),
            dispatch_mode.tracker.clock,
            _by_node(products),
        )


def _by_node(products: list[tuple[Step, int]]) -> dict[tuple[str, int], int]:
    seen: Counter[str] = Counter()
    parts = {}
    for step, macs in products:
        if name := (step.merged_into or step).name:
            seen[name] += 1
            parts[name, seen[name]] = macs
    return parts


def _require_data(twin: ModelCopy, run_options: RunOptions) -> None:
    if run_options.real and twin.has_meta_tensors:
        raise ValueError("tensors on the meta device hold no data: leave out execute and values")
    if run_options.real and twin.unpacker.is_sharded:
        raise ValueError("a sharded model cannot run alone: leave out execute and values")


def _objection_to(twin: ModelCopy) -> str:
    if twin.unpacker.is_sharded or twin.unpacker.is_offloaded:
        return "its weights are sharded or offloaded"
    return "it draws from a generator of Python or NumPy" * twin.guard.drew_numbers()


def _with_caveats(graph: Graph, fallback_reason: str, caught: UnsupportedError | None) -> Graph:
    if fallback_reason:
        graph = replace(
            graph,
            asides=(
                *graph.asides,
                Message("no_fx_graph", f"torch.fx gave way to hooks: {fallback_reason}."),
            ),
        )
    if caught:
        note = (
            f"The model caught our error that {caught}, and went on. A real run may take "
            "another path, so the figures are estimates."
        )
        graph = replace(graph, guessed=True, notes=(*graph.notes, Message("estimate", note)))
    return graph


def _refuse_exact_type_tests(modules: list[nn.Module]) -> None:
    """Ask for a real run if a `forward` has `type(x) is Tensor`, which a ghost fails unawares."""
    for kind in set(map(type, modules)):
        code = getattr(inspect.unwrap(inspect.getattr_static(kind, "forward")), "__code__", None)
        if code is not None and callsite.tests_for_exact_tensor(code):
            raise NeedsRealRun(f"{kind.__name__} tests for the exact type torch.Tensor")


def _failure(error: Exception, tracer: HookTracer, module_index: ModuleIndex) -> Failure:
    error_context = (
        tracer.error_context
        if tracer.error_context and tracer.error_context.error is error
        else ErrorContext(error, None)
    )

    location = callsite.line_that_raised(error)
    if symptoms.reads_raw_memory(error) and isinstance(tracer.dispatch_mode, ShapeMode):
        error = (NeedsRealRun if error_context.function else OutOfSight)(READS_MEMORY)
        error.__cause__ = error_context.error

    def resolve(value: Any) -> Any:
        if isinstance(value, Given):
            step = value.source and (value.source.merged_into or value.source)
            return Operand(value.info, (step.name or None) if step else None, value.is_weight)
        return tuple(map(resolve, value)) if isinstance(value, tuple) else value

    kind: FailureKind = "raised"
    if isinstance(error, (TooLong, RecursionError)):
        kind = "too_long"
    elif isinstance(error, UnsupportedError) or symptoms.needs_fast_path(error):
        kind = "unsupported"
    elif error is tracer.dispatch_mode.refusal:
        kind = "bad_operands"
    return Failure(
        kind,
        error,
        module_index.paths.get(id(error_context.frame.module), "") if error_context.frame else "",
        error_context.function,
        resolve(error_context.args),
        {name: resolve(value) for name, value in error_context.kwargs.items()},
        location,
        stray_layer=stray_layer(error),
    )
