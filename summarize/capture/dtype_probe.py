"""One pass that finds the dtypes of many made-up inputs."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from summarize.capture.inputs import Inputs, InputSpec
from summarize.capture.model_copy import ModelCopy
from summarize.capture.recording.recorder import Recorder
from summarize.capture.running import CopyInUse, run_on_copy
from summarize.capture.tracers.hooks import HookTracer
from summarize.engine.operators.schema import flatten
from summarize.engine.shape_mode import ShapeMode
from summarize.engine.tensors import torch_private
from summarize.records import symptoms
from summarize.records.paths import reachable


def probe_dtypes(model: nn.Module, inputs: Inputs) -> dict[str, InputSpec]:
    """The inputs that some step refused as floats, each with a dtype that the step took."""
    dispatch_mode = ShapeMode(may_execute=False)
    guessed = {name: spec for name, spec in inputs.specs.items() if not spec.fixed}
    tracer = _CastingTracer(Recorder(dispatch_mode), guessed)

    def follow(in_use: CopyInUse) -> dict[str, InputSpec]:
        tracer.recorder.start(in_use.model, in_use.arguments)
        # The next pass will report any error.
        with suppress(Exception), in_use.running("same", gradients=False), tracer:
            in_use.call()
        return tracer.found

    return run_on_copy(model, inputs, ModelCopy(dispatch_mode), tracer, follow)


class _CastingTracer(HookTracer):
    """A tracer that casts a made-up float input where a function refuses it, and goes on."""

    def __init__(self, recorder: Recorder, guessed: dict[str, InputSpec]) -> None:
        super().__init__(recorder)
        self.found: dict[str, InputSpec] = {}
        self._guessed = guessed

    def call_function(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            return super().call_function(func, args, kwargs)
        except Exception as error:
            if not symptoms.mentions_dtypes(error):
                raise
            dtype = torch.bool if symptoms.needs_booleans(error) else torch.int64
            for operand in flatten([args, list(kwargs.values())]):
                name = self._nearest_guessed_input(operand)
                if name is not None and operand.is_floating_point():
                    with suppress(Exception):
                        cast = self._with_cast(operand, dtype, (args, kwargs))
                        result = super().call_function(func, *cast)
                        self.found[name] = replace(self._guessed[name], dtype=dtype, fixed=True)
                        return result
            raise

    def _with_cast(self, operand: Tensor, dtype: torch.dtype, arguments: Any) -> Any:
        with self.dispatch_mode.unrecorded():
            cast = operand.to(dtype)
        return torch_private.map_instances(Tensor, lambda t: cast if t is operand else t, arguments)

    def _nearest_guessed_input(self, tensor: Tensor) -> str | None:
        origins = self.dispatch_mode.state_of(tensor).origins()
        inputs = (s.name for s in reachable(origins, lambda s: s.sources) if s.kind == "input")
        return next((name for name in inputs if name in self._guessed), None)
