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
from summarize.capture.model_copy import Twin
from summarize.capture.recording import callsite
from summarize.capture.recording.assemble import assemble
from summarize.capture.recording.modules import Inventory
from summarize.capture.recording.recorder import Recorder
from summarize.capture.recording.values import ValueObserver
from summarize.capture.tracers.fx import FxTracer
from summarize.capture.tracers.fx_graph import GraphBuilder
from summarize.capture.tracers.hooks import Given, HookTracer, Mishap
from summarize.engine.dataflow import Step
from summarize.engine.real_mode import RealEngine
from summarize.engine.recording_mode import MAX_OPERATORS, Engine
from summarize.engine.shape_mode import GhostEngine
from summarize.engine.tensors import torch_private
from summarize.records import symptoms
from summarize.records.failure import Failure, Operand
from summarize.records.graph import Graph
from summarize.records.unsupported import (
    READS_MEMORY,
    NeedsRealRun,
    Obstacle,
    OutOfSight,
    TooLong,
    obstacles_met,
)

TracerName = Literal["auto", "fx", "hooks"]

# Passes take turns, or one would note what another has changed as the state to go back to. One
# that has waited long goes ahead, as the other may be waiting for it.
_turn = threading.RLock()
_SECONDS_TO_WAIT = 5
_RETURNS_NOTHING = "The model returns None. Does its `forward` lack a `return`?"


class Setup(NamedTuple):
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
    contrast: bool = False  # make up unusual values for the inputs
    builder: Callable[[Recorder, Mapping[int, Any]], GraphBuilder] = GraphBuilder
    objection: str = ""  # a reason against torch.fx that is known beforehand


class Outcome(NamedTuple):
    """What a pass left. `graph` holds what ran, even if it failed."""

    graph: Graph
    failure: Failure | None
    has_all_data: bool
    builder: GraphBuilder
    setup: Setup
    read_made_up_values: bool
    users_packed_layers: frozenset[str]  # the paths of those that ran as written
    operators: int
    products: dict[tuple[str, int], int]  # if itemized: MACs by node, and number within the node


@contextmanager
def hooked(twin: Twin, tracer: HookTracer, model: nn.Module) -> Iterator[nn.Module]:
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
        failed = tracer.mishap is not None
        tracer.generators.restore()
        tracer.close()
        twin.discard(for_debugger=failed)
        if has_turn:
            _turn.release()


def set_mode(recorder: Recorder, model: nn.Module, mode: str) -> None:
    # An override of `train` may touch weights, and an exported model refuses it.
    if mode != "same":
        with recorder.engine.aside(), suppress(NotImplementedError):
            model.train(mode == "train")


def attempt(model: nn.Module, inputs: Inputs, setup: Setup) -> Outcome:
    """One pass. Raises TraceError if only torch.fx will do and it gives way."""
    engine: Engine = (
        RealEngine(isolated=True, copy_weights=setup.copy_weights, contrast=setup.contrast)
        if setup.real
        else GhostEngine(
            may_execute=setup.may_execute, contrast=setup.contrast, forward_only=not setup.gradients
        )
    )
    engine.max_operators = setup.max_operators
    if isinstance(engine, GhostEngine):
        engine.evaluator.max_bytes = setup.max_computed_bytes
    outcome = _run(engine, model, inputs, setup)
    engine.settle(failed=outcome.failure is not None)
    return outcome


def _run(engine: Engine, model: nn.Module, inputs: Inputs, setup: Setup) -> Outcome:
    recorder = Recorder(engine, observer=ValueObserver(engine) if setup.values else None)
    twin = Twin(engine, trusts_users_layers=setup.trusts_users_layers)
    builder = setup.builder(recorder, twin.originals)
    fx = (
        FxTracer(recorder, builder, strict=setup.tracer == "fx")
        if setup.tracer != "hooks"
        else None
    )
    tracer = fx or HookTracer(recorder)
    products: list[tuple[Step, int]] = []
    if setup.itemizes:
        engine.listeners.append(
            lambda call, macs: products.append((call.step, macs)) if macs else None
        )
    with hooked(twin, tracer, model) as copy, obstacles_met() as obstacles:
        _require_data(twin, setup)
        arguments = inputs.realize(engine, twin)
        _require_data(twin, setup)
        twin.seal()
        recorder.add_inputs(arguments)
        args, kwargs = inputs.split(arguments)
        error, slips = None, list[str]()
        try:
            if not setup.real:
                _refuse_exact_type_tests(twin.modules)
            with (
                torch.set_grad_enabled(setup.gradients),
                torch_private.optimized_execution(False),
                engine,
            ):
                set_mode(recorder, copy, setup.mode)
                with layers_built(twin, copy, slips), tracer:
                    output = tracer.run(lambda: copy(*args, **kwargs), arguments)
                slips += [_RETURNS_NOTHING] * (output is None)
                recorder.add_outputs(output)
                recorder.add_cache(output, copy, arguments)
            # Only now, as an error in the model would matter more.
            if fx and (late := setup.objection or _objection_to(twin)):
                fx.give_way(late)
        except Exception as raised:
            error = raised
        has_all_data = not (twin.has_meta_tensors or twin.unpacker.is_sharded)
        caught = obstacles[0] if obstacles and not isinstance(error, Obstacle) else None
        if caught and (error or setup.real or (setup.may_execute and has_all_data)):
            error, caught = caught, None  # it is the cause, or another pass can do without it
        objection = fx.objection if fx else ""
        if objection and setup.tracer == "fx":
            raise TraceError(f"torch.fx cannot follow this model: {objection}.") from error
        inventory = Inventory(recorder, {"": copy}, twin.originals, twin.unpacker.packings)
        evaluator = engine.evaluator if isinstance(engine, GhostEngine) else None
        used: Literal["fx", "hooks"] = "fx" if fx and not objection else "hooks"
        graph = assemble(recorder, inventory, "forward", used, (*inputs.notes, *slips), evaluator)
        return Outcome(
            _with_caveats(graph, objection, caught),
            _failure(error, tracer, inventory) if error else None,
            has_all_data,
            builder,
            setup,
            engine.read_made_up_values,
            frozenset(inventory.paths.get(id(layer), "") for layer in twin.unpacker.undecoded),
            engine.ledger.clock,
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


def _require_data(twin: Twin, setup: Setup) -> None:
    if setup.real and twin.has_meta_tensors:
        raise ValueError("tensors on the meta device hold no data: leave out execute and values")
    if setup.real and twin.unpacker.is_sharded:
        raise ValueError("a sharded model cannot run alone: leave out execute and values")


def _objection_to(twin: Twin) -> str:
    if twin.unpacker.is_sharded or twin.unpacker.is_offloaded:
        return "its weights are sharded or offloaded"
    return "it draws from a generator of Python or NumPy" * twin.guard.drew_numbers()


def _with_caveats(graph: Graph, objection: str, caught: Obstacle | None) -> Graph:
    if objection:
        graph = replace(graph, asides=(*graph.asides, f"torch.fx gave way to hooks: {objection}."))
    if caught:
        note = (
            f"The model caught our error that {caught}, and went on. A real run may take "
            "another path, so the figures are estimates."
        )
        graph = replace(graph, guessed=True, notes=(*graph.notes, note))
    return graph


def _refuse_exact_type_tests(modules: list[nn.Module]) -> None:
    """Ask for a real run if a `forward` has `type(x) is Tensor`, which a ghost fails unawares."""
    for kind in set(map(type, modules)):
        code = getattr(inspect.unwrap(inspect.getattr_static(kind, "forward")), "__code__", None)
        if code is not None and callsite.tests_for_exact_tensor(code):
            raise NeedsRealRun(f"{kind.__name__} tests for the exact type torch.Tensor")


def _failure(error: Exception, tracer: HookTracer, inventory: Inventory) -> Failure:
    mishap = (
        tracer.mishap if tracer.mishap and tracer.mishap.error is error else Mishap(error, None)
    )

    location = callsite.line_that_raised(error)
    if symptoms.reads_raw_memory(error) and isinstance(tracer.engine, GhostEngine):
        error = (NeedsRealRun if mishap.function else OutOfSight)(READS_MEMORY)
        error.__cause__ = mishap.error

    def resolve(value: Any) -> Any:
        if isinstance(value, Given):
            step = value.source and (value.source.merged_into or value.source)
            return Operand(value.info, (step.name or None) if step else None, value.is_weight)
        return tuple(map(resolve, value)) if isinstance(value, tuple) else value

    return Failure(
        error,
        inventory.paths.get(id(mishap.frame.module), "") if mishap.frame else "",
        mishap.function,
        resolve(mishap.args),
        {name: resolve(value) for name, value in mishap.kwargs.items()},
        location,
        ours=isinstance(error, (Obstacle, RecursionError)) or symptoms.needs_fast_path(error),
        is_endless=isinstance(error, (TooLong, RecursionError)),
        certain=error is tracer.engine.refusal,
        stray_layer=stray_layer(error),
    )
