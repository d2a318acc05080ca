"""The one recorder that both tracers feed: module calls and torch functions become steps."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from torch import Tensor, nn
from torch.jit import ScriptModule

from summarize.capture.recording.caches import cache_in
from summarize.capture.recording.endless import STEPS_BETWEEN_LOOKS, refuse_endless_loop
from summarize.capture.recording.values import ValueObserver
from summarize.engine.dataflow import Step, TensorState
from summarize.engine.operators.names import function_name, spell_arguments
from summarize.engine.recording_mode import RecordingMode
from summarize.engine.shape_tensor import ShapeTensor
from summarize.engine.tensors import torch_private
from summarize.engine.tensors.containers import named_tensors, part_name, parts_of, tensors_in
from summarize.engine.tensors.meta import TensorMeta, dtype_name
from summarize.engine.unseen import OUTSIDE_TORCH
from summarize.process.interpreter import MAX_NESTING
from summarize.records.graph import Kind, TensorInfo
from summarize.records.unsupported import TooLong

MAX_STEPS_PER_CALL = 100_000
OTHER_THREADS = "work in other threads"
# Code may rely on these returning the very tensor, as in `x.to(dtype) is x`.
_MAY_RETURN_SELF = {"to", "type", "type_as", "contiguous", "float", "double", "half", "long", "cpu"}


@dataclass(eq=False, slots=True)
class ModuleCall:
    """A module call while it is being recorded."""

    module: nn.Module | None
    index: int
    parent: ModuleCall | None
    depth: int
    start: int
    started: int
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...] = ()
    stop: int | None = None
    steps: int = 0
    calls_others: bool = False
    layer: Step | None = None
    variable: str = ""  # what the code of a scan calls the module


@lru_cache(maxsize=4096)
def tensor_info(meta: TensorMeta) -> TensorInfo:
    return TensorInfo(meta.shape, dtype_name(meta.dtype))


def is_builtin_layer(module: nn.Module) -> bool:
    """Whether we know beforehand that the module calls no other."""
    kind: type = type(module)
    return _is_builtin_layer(kind, bool(torch_private.children_of(module)))


@lru_cache(maxsize=1024)
def _is_builtin_layer(kind: type, has_children: bool) -> bool:
    if kind is nn.MultiheadAttention or issubclass(kind, ScriptModule):
        return True
    return kind.__module__.startswith(("torch.nn.", "torch.ao.")) and not has_children


class Recorder:
    """Holds the steps and calls of one pass.

    With `aliases`, a step that returns its input returns a view of it, so that edges stay exact.
    """

    def __init__(
        self,
        dispatch_mode: RecordingMode,
        *,
        aliases: bool = True,
        observer: ValueObserver | None = None,
    ):
        self.dispatch_mode = dispatch_mode
        self.observer = observer
        self.steps: list[Step] = []
        self.frames: list[ModuleCall] = []
        self.frame: ModuleCall | None = None
        self.cache_bytes: int | None = None
        self.max_steps: float = MAX_STEPS_PER_CALL
        self._steps_until_look = STEPS_BETWEEN_LOOKS
        self._aliases = aliases

    def add_inputs(self, arguments: dict[str, Any]) -> None:
        for argument, value in arguments.items():
            for name, tensor in named_tensors(value, argument):
                self.add_input(name, tensor)

    def add_input(self, name: str, tensor: Tensor) -> None:
        step = self.new_step("input", "input")
        step.name = name
        state = self.dispatch_mode.state_of(tensor)
        if (first := state.producer) and first.kind == "input":
            step.same_as, step.remark = first, f"same as {first.name}"
        else:
            state.claim(step)
        step.outputs = self._describe([tensor], step)
        self.steps.append(step)

    def add_outputs(self, output: Any) -> None:
        parts = [(part_name("output", key), value) for key, value in parts_of(output)]
        for name, value in parts if len(parts) > 1 else [("output", output)]:
            if tensors := tensors_in(value):
                step = self.new_step("output", "output")
                step.name = name
                step.read(map(self.dispatch_mode.state_of, tensors))
                self.dispatch_mode.check_result(step, tensors)
                step.inputs = step.outputs = self._describe(tensors, None)
                self.steps.append(step)

    def add_cache(self, output: Any, model: nn.Module, given: dict[str, Any]) -> None:
        if cache := cache_in(output, model, given, self._is_recurrent_state):
            self.cache_bytes = cache.nbytes

    def _is_recurrent_state(self, tensor: Tensor) -> bool:
        step = self.dispatch_mode.state_of(tensor).producer
        return step is not None and isinstance(self.frames[step.call].module, nn.RNNBase)

    def enter(
        self, module: nn.Module | None, args: Any, kwargs: Any, whole: bool = False
    ) -> ModuleCall:
        """Open a call. It is one step if it is torch's own layer, or is to be taken `whole`."""
        parent = self.frame
        depth = parent.depth + 1 if parent else 0
        if depth > MAX_NESTING:
            raise TooLong(f"its modules call each other more than {MAX_NESTING} levels deep")
        if parent:
            self._count_step(parent)
            parent.calls_others = True
        if self.observer and module is not None:
            self.observer.check_weights(module)
        # One level into objects: deeper lie caches, which every layer is handed whole.
        if len(args) == 1 and not kwargs and type(args[0]) is ShapeTensor:
            inputs: tuple[TensorInfo, ...] = (tensor_info(args[0].tensor_state.meta),)
        else:
            given = tensors_in((*args, *kwargs.values()), objects_deep=1)
            inputs = tuple(
                [tensor_info(self.dispatch_mode.state_of(tensor).meta) for tensor in given]
            )
        clock = self.dispatch_mode.tracker.clock
        frame = ModuleCall(module, len(self.frames), parent, depth, len(self.steps), clock, inputs)
        self.frames.append(frame)
        self.frame = frame
        if whole or (parent and module is not None and is_builtin_layer(module)):
            frame.layer = self.new_step("layer", "")
            self.dispatch_mode.begin(frame.layer)
        return frame

    def leave(self, frame: ModuleCall, output: Any) -> Any:
        """Close the call, and return what the caller is to get instead of `output`."""
        tensors = tensors_in(output, objects_deep=1 if frame.parent else 8)
        if self.dispatch_mode.unseen.is_suspected:
            self._charge_unseen_work(tensors)
        layer = frame.layer
        if layer is None and frame.parent and not frame.calls_others:
            layer = self._merge_into_layer(frame)
        if layer is None:
            frame.outputs = self._describe(tensors, None)
        else:
            output = self._finish(layer, output, tensors)
            layer.inputs, frame.outputs = frame.inputs, layer.outputs
        self.abandon(frame)
        return output

    def abandon(self, frame: ModuleCall) -> None:
        frame.stop = len(self.steps)
        self.frame = frame.parent
        if frame.layer:
            self.dispatch_mode.end()

    def op(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Call a torch function between layers, and record it if it gives a tensor or does work."""
        dispatch_mode = self.dispatch_mode
        if self.frame:
            self._count_step(self.frame)
        step = self.new_step("op", function_name(func))
        dispatch_mode.begin(step)
        try:
            result = dispatch_mode.call(func, args, kwargs)
            if step.type == "setitem":
                dispatch_mode.state_of(args[0]).claim(step)
                tensors = [args[0]]
            else:
                tensors = [result] if isinstance(result, Tensor) else tensors_in(result, 0)
            if tensors or step.macs or step.uncounted:  # `backward` gives none
                if step.computes:
                    step.settings = spell_arguments(args, kwargs)
                result = self._finish(step, result, tensors)
            return result
        finally:
            dispatch_mode.end()

    def note_other_thread(self) -> None:
        """Mark the current call as having a module run in a thread where we can count nothing."""
        step = self.dispatch_mode.step
        if step is None:
            step = self.new_step("op", OTHER_THREADS)
            self.steps.append(step)
        step.leave_uncounted(OTHER_THREADS)

    def _charge_unseen_work(self, results: list[Tensor]) -> None:
        """Mark the current call, and not the next reader, if its results came from outside."""
        step = self.dispatch_mode.step or self.new_step("op", OUTSIDE_TORCH)
        self.dispatch_mode.check_result(step, results)
        if step.type == OUTSIDE_TORCH and step.uncounted:
            step.outputs = self._describe(results, step)
            self.steps.append(step)

    def new_step(self, kind: Kind, type_name: str) -> Step:
        step = Step(
            kind, type_name, self.frame.index if self.frame else 0, self.dispatch_mode.tracker.clock
        )
        if self.observer:
            self.observer.begin(step)
        return step

    def _count_step(self, frame: ModuleCall) -> None:
        frame.steps += 1
        self._steps_until_look -= 1
        if not self._steps_until_look and self.max_steps < math.inf:
            self._steps_until_look = STEPS_BETWEEN_LOOKS
            refuse_endless_loop()
        if frame.steps > self.max_steps:
            raise TooLong(f"one call of `forward` took more than {MAX_STEPS_PER_CALL:,} steps")

    def _finish(self, step: Step, result: Any, tensors: list[Tensor]) -> Any:
        counted, infos = [], []
        for tensor in tensors:
            state = (
                tensor.tensor_state
                if type(tensor) is ShapeTensor
                else self.dispatch_mode.state_of(tensor)
            )
            infos.append(tensor_info(state.meta))
            storage, producer = state.storage, state.producer
            if producer is not step and not (producer and producer.merged_into is step):
                step.read([state])
                if tensor is result:
                    result = self._passed_through(tensor, state, step)
            elif storage.born > step.started and storage not in counted:
                counted.append(storage)
                step.activation_bytes += storage.nbytes
        step.outputs = self._describe(tensors, step) if self.observer else tuple(infos)
        self.steps.append(step)
        return result

    def _passed_through(self, tensor: Tensor, state: TensorState, step: Step) -> Tensor:
        """What to return for a step that returned its input, so that their readers stay apart."""
        if state.weight is not None or (step.kind == "op" and step.type in _MAY_RETURN_SELF):
            return tensor
        if (
            self._aliases
            and not tensor.requires_grad
            and state.meta.strided
            and not tensor.is_quantized
        ):
            tensor = self.dispatch_mode.alias(tensor)
            self.dispatch_mode.state_of(tensor).claim(step)
        elif step.kind == "layer" or step.type == "flatten":
            state.claim(step)
        return tensor

    def _merge_into_layer(self, frame: ModuleCall) -> Step:
        """One step for all the ops of a call that made no other call."""
        layer = self.new_step("layer", "")
        layer.started = frame.started
        inner, self.steps[frame.start :] = self.steps[frame.start :], []
        for step in inner:
            step.merged_into = layer
            layer.sources.update(step.sources)
            layer.weights += step.weights
            layer.macs += step.macs
            layer.random |= step.random
            if step.uncounted:
                layer.leave_uncounted(*step.uncounted)
        layer.settings = " ".join(
            [f"{step.type}({step.settings})" for step in inner if step.computes]
        )
        return layer

    def _describe(self, tensors: list[Tensor], step: Step | None) -> tuple[TensorInfo, ...]:
        infos = [tensor_info(self.dispatch_mode.state_of(tensor).meta) for tensor in tensors]
        if self.observer:
            infos = [self.observer.describe(t, info, step) for t, info in zip(tensors, infos)]
        return tuple(infos)
