"""The recorder, which turns module calls and torch functions into steps. Every tracer feeds one."""

from __future__ import annotations

import sys
from functools import lru_cache
from types import FrameType
from typing import Any

from torch import Tensor, nn

from summarize.capture.recording.arguments import ArgumentWriter
from summarize.capture.recording.caches import cache_in
from summarize.capture.recording.calls import ModuleCall, is_builtin_layer
from summarize.capture.recording.source_lines import (
    NOWHERE,
    Author,
    Located,
    current_line,
    locate_forward,
    locate_step,
)
from summarize.capture.recording.values import ValueObserver
from summarize.capture.recording.variables import VariableLog
from summarize.engine.dataflow import Operand, Step, TensorState
from summarize.engine.operators.names import function_name, is_reflected, spell_arguments
from summarize.engine.recording_mode import RecordingMode
from summarize.engine.shape_tensor import ShapeTensor
from summarize.engine.tensors.containers import named_tensors, part_name, parts_of, tensors_in
from summarize.engine.tensors.meta import TensorMeta, dtype_name, is_ordinary
from summarize.engine.unseen import OUTSIDE_TORCH
from summarize.process.interpreter import MAX_NESTING
from summarize.records.graph import MAY_RETURN_SELF, Kind, TensorInfo
from summarize.records.unsupported import MAY_BE_ENDLESS, TooLong, too_deep

MAX_STEPS_PER_CALL = 100_000
OTHER_THREADS = "work in other threads"


@lru_cache(maxsize=4096)
def tensor_info(meta: TensorMeta) -> TensorInfo:
    return TensorInfo(meta.shape, dtype_name(meta.dtype))


class Recorder:
    """Holds the steps and the module calls of one pass.

    With `aliases`, a step that returns its input returns a view of it instead. Those who read the
    input and those who read the result can then be told apart, so the edges stay exact.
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
        self.variables: VariableLog | None = None
        self.steps: list[Step] = []
        self.calls: list[ModuleCall] = []
        self.current: ModuleCall | None = None
        self.cache_bytes: int | None = None
        self.max_steps: float = MAX_STEPS_PER_CALL
        self.made_aliases = False
        self.aliases = aliases
        self._settings: dict[tuple[str, ...], str] = {}  # by the arguments that they are a part of
        self._writer = ArgumentWriter(dispatch_mode)
        self._outermost = NOWHERE  # the line for what happens outside the model's call
        self._next_located: Located | None = None

    def locate(self, caller: FrameType) -> None:
        """Find the line of the next op or call. Starting at its caller saves passing our frames."""
        if self.current and self.dispatch_mode.step is None:
            self._next_located = self._locate(caller, self.current)

    def _take_located(self, call: ModuleCall) -> Located:
        located, self._next_located = self._next_located, None
        return located or self._locate(sys._getframe(1), call)

    def _locate(self, frame: FrameType, call: ModuleCall) -> Located:
        frames: list[FrameType] = []
        located = locate_step(frame, call.located, frames)
        if self.variables:
            self.variables.note_step(call, frames)
        return located

    def start(self, model: nn.Module, arguments: dict[str, Any]) -> None:
        """Begin a pass of this model, with a step for each tensor among its arguments."""
        self._outermost = defined = locate_forward(model)
        # A NaN in a model of torch's own layers is best reported at the user's call.
        if defined is NOWHERE or (self.observer and defined.author <= Author.TORCH):
            self._outermost = Located(Author.CALLER, current_line())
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
        """Add a step for each part of what the model returned."""
        parts = [(part_name("output", key), value) for key, value in parts_of(output)]
        if len(parts) < 2:
            parts = [("output", output)]
        for name, value in parts:
            if tensors := tensors_in(value):
                step = self.new_step("output", "output")
                step.name = name
                step.read(map(self.dispatch_mode.state_of, tensors))
                self.dispatch_mode.check_result(step, tensors)
                step.inputs = step.outputs = self._describe(tensors, None)
                self.steps.append(step)

    def add_cache(self, output: Any, model: nn.Module, given: dict[str, Any]) -> None:
        """Note the size of the key-value cache or recurrent state, if the model returned one."""
        if cache := cache_in(output, model, given, self._is_recurrent_state):
            self.cache_bytes = cache.nbytes

    def _is_recurrent_state(self, tensor: Tensor) -> bool:
        step = self.dispatch_mode.state_of(tensor).producer
        return step is not None and isinstance(self.calls[step.call].module, nn.RNNBase)

    def enter(
        self, module: nn.Module | None, args: Any, kwargs: Any, as_one_step: bool = False
    ) -> ModuleCall:
        """Open a call. It is one step if it is torch's own layer, or `as_one_step` is set."""
        parent, mode = self.current, self.dispatch_mode
        depth, located = 0, self._outermost
        if parent:
            depth, located = parent.depth + 1, self._take_located(parent)
            if parent.module is None:  # a scan's block calls the model, and is no part of it
                located = Located(Author.CALLER, located.line)
            if depth > MAX_NESTING:
                open_modules = [id(call.module) for call in self.calls if call.stop is None]
                raise too_deep(MAX_NESTING, recurs=len(set(open_modules)) < len(open_modules))
            self._count_step(parent)
            parent.calls_others = True
        if self.observer and module is not None:
            self.observer.check_weights(module)
        if len(args) == 1 and not kwargs and type(args[0]) is ShapeTensor:  # the usual call
            inputs: tuple[TensorInfo, ...] = (tensor_info(args[0].tensor_state.meta),)
        else:
            # One level into objects: deeper lie caches, which every layer is handed whole.
            given = tensors_in((*args, *kwargs.values()), objects_deep=1)
            inputs = tuple([tensor_info(mode.state_of(tensor).meta) for tensor in given])
        start, clock = len(self.steps), mode.tracker.clock
        operands: list[Operand] = []
        words = self._writer.words(args, kwargs, operands)
        call = ModuleCall(
            module, len(self.calls), parent, depth, start, clock, located, inputs, words, operands
        )
        self.calls.append(call)
        self.current = call
        if as_one_step or (parent and module is not None and is_builtin_layer(module)):
            call.layer = self.new_step("layer", "")
            mode.begin(call.layer)
        return call

    def leave(self, call: ModuleCall, output: Any) -> Any:
        """Close the call, and return what its caller is to get in place of `output`."""
        if self.variables:
            self.variables.note_end(call, "return")
            self.variables.made = call
        tensors = tensors_in(output, objects_deep=1 if call.parent else 8)
        if self.dispatch_mode.unseen.is_suspected:
            self._charge_work_outside_torch(tensors)
        layer = call.layer
        if layer is None:
            call.returned = []
            call.result = self._writer.word(output, call.returned)
            if call.parent and not call.calls_others:
                layer = self._merge_into_layer(call)
        if layer is None:
            call.outputs = self._describe(tensors, None)
        else:
            output = self.finish(layer, output, tensors)
            layer.inputs, call.outputs = call.inputs, layer.outputs
        self._close(call)
        return output

    def abandon(self, call: ModuleCall) -> None:
        """Close the call without a result, as after an error."""
        if self.variables:
            self.variables.note_end(call, "error")
        self._close(call)

    def _close(self, call: ModuleCall) -> None:
        call.stop = len(self.steps)
        self.current = call.parent
        if call.layer:
            self.dispatch_mode.end()

    def op(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Call a torch function between layers, and record it if it gives a tensor or does work."""
        mode = self.dispatch_mode
        if self.current:
            self._count_step(self.current)
        step = self.new_step("op", function_name(func))
        # Before the call, which may change its operands in place.
        given: list[Operand] = []
        step.given = given
        step.arguments = self._writer.words(
            args[::-1] if is_reflected(func) else args, kwargs, given
        )
        if step.type == "lift_fresh" and (values := self._writer.literal(args[0])):
            step.arguments, step.given = (values,), []
        mode.begin(step)
        try:
            result = mode.call(func, args, kwargs)
            if step.type == "setitem":
                mode.state_of(args[0]).claim(step)
                tensors = [args[0]]
            else:
                tensors = [result] if isinstance(result, Tensor) else tensors_in(result, 0)
            if tensors or step.macs or step.uncounted:  # `backward` gives none
                if step.computes:
                    if step.arguments not in self._settings:
                        self._settings[step.arguments] = spell_arguments(args, kwargs)
                    step.settings = self._settings[step.arguments]
                result = self.finish(step, result, tensors)
                if self.variables:
                    self.variables.made = step
            return result
        finally:
            mode.end()

    def note_other_thread(self) -> None:
        """Mark the current call as having a module run in a thread where we can count nothing."""
        step = self.dispatch_mode.step
        if step is None:
            step = self.new_step("op", OTHER_THREADS)
            self.steps.append(step)
        step.leave_uncounted(OTHER_THREADS)

    def _charge_work_outside_torch(self, results: list[Tensor]) -> None:
        """Mark the current call, and not the next reader, if its results came from outside."""
        step = self.dispatch_mode.step or self.new_step("op", OUTSIDE_TORCH)
        self.dispatch_mode.check_result(step, results)
        if step.type == OUTSIDE_TORCH and step.uncounted:
            step.outputs = self._describe(results, step)
            self.steps.append(step)

    def new_step(self, kind: Kind, type_name: str) -> Step:
        """A step of the current call, at the line that is running. It is not yet in `steps`."""
        call = self.current
        if call is None:
            index, located = 0, self._outermost
        else:
            index = call.index
            located = call.located if kind == "layer" else self._take_located(call)
        step = Step(kind, type_name, index, self.dispatch_mode.tracker.clock, located.line)
        if self.observer:
            self.observer.begin(step)
        return step

    def _count_step(self, call: ModuleCall) -> None:
        call.steps_taken += 1
        if call.steps_taken > self.max_steps:
            steps = f"more than {MAX_STEPS_PER_CALL:,} steps"
            raise TooLong(f"one call of `forward` took {steps}, {MAY_BE_ENDLESS}")

    def finish(self, step: Step, result: Any, tensors: list[Tensor]) -> Any:
        """Record a step that gave these tensors, and return what to hand on for its `result`."""
        counted, infos, state_of = [], [], self.dispatch_mode.state_of
        for tensor in tensors:
            state = tensor.tensor_state if type(tensor) is ShapeTensor else state_of(tensor)
            infos.append(tensor_info(state.meta))
            storage, producer = state.storage, state.producer
            if producer is not step and not (producer and producer.merged_into is step):
                step.read([state])
                if tensor is result:
                    result = self._passed_through(tensor, state, step)
            elif storage.born > step.started and storage not in counted:
                counted.append(storage)
                step.activation_bytes += storage.nbytes
        if len(tensors) > 1:
            step.parts = {id(state_of(tensor)): at for at, tensor in enumerate(tensors)}
        step.outputs = self._describe(tensors, step) if self.observer else tuple(infos)
        self.steps.append(step)
        return result

    def _passed_through(self, tensor: Tensor, state: TensorState, step: Step) -> Tensor:
        """What to hand on for a step that returned its input."""
        step.returns_input = True
        if state.weight is not None or (step.kind == "op" and step.type in MAY_RETURN_SELF):
            return tensor  # code may rely on `x.to(dtype) is x`
        has_plain_views = isinstance(tensor, ShapeTensor) or is_ordinary(tensor)
        if self.aliases and has_plain_views and not tensor.requires_grad:
            self.made_aliases = True
            tensor = self.dispatch_mode.alias(tensor)
            self.dispatch_mode.state_of(tensor).claim(step)
        elif step.kind == "layer" or step.type == "flatten":
            state.claim(step)
        return tensor

    def _merge_into_layer(self, call: ModuleCall) -> Step:
        """One step for all the ops of a call that made no other call. It keeps them as `ops`."""
        layer = self.new_step("layer", "")
        layer.started = call.started
        layer.ops = self.steps[call.start :]
        del self.steps[call.start :]
        for op in layer.ops:
            op.merged_into = layer
            layer.sources.update(op.sources)
            layer.weights += op.weights
            layer.macs += op.macs
            layer.random |= op.random
            if op.uncounted:
                layer.leave_uncounted(*op.uncounted)
        layer.settings = " ".join([f"{op.type}({op.settings})" for op in layer.ops if op.computes])
        return layer

    def _describe(self, tensors: list[Tensor], step: Step | None) -> tuple[TensorInfo, ...]:
        infos = [tensor_info(self.dispatch_mode.state_of(tensor).meta) for tensor in tensors]
        if self.observer:
            infos = [self.observer.describe(t, info, step) for t, info in zip(tensors, infos)]
        return tuple(infos)
