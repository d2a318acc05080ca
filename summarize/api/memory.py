"""Will it fit? The memory of a training step, and the largest batch for a budget."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from summarize.api.batches import largest, measured_from_two_examples
from summarize.api.errors import TargetWarning
from summarize.api.loaded_runs import run_loaded
from summarize.api.printing import should_print
from summarize.api.remedies import try_remedies
from summarize.api.result import Summary
from summarize.api.steps import Step
from summarize.api.summary import InputSize
from summarize.api.targets import Model, opened, with_a_model
from summarize.capture.inputs import InputArguments
from summarize.capture.places import charged
from summarize.memory.notes import notes_on
from summarize.memory.settings import StepOptions
from summarize.process.progress import working
from summarize.records.cards import card_of_size
from summarize.records.memory import Remedy
from summarize.records.messages import Message, error_with_terms
from summarize.records.units import parse_bytes, shape_text
from summarize.render.reports.memory import MemoryReport

Optimizer = str | Callable[[list[nn.Parameter]], torch.optim.Optimizer] | None


def training_memory(
    model: Model,
    input_size: InputSize | None = None,
    optimizer: Optimizer = "auto",
    loss: Callable[..., Tensor] | str | None = None,
    autocast: torch.dtype | str | None = None,
    device: torch.device | str | None = None,
    *,
    input_data: Any = None,
    input_kwargs: Mapping[str, Any] | None = None,
    dtypes: Any = None,
    axes: Mapping[str, int] | None = None,
    decode: bool = False,
    step: Callable[..., object] | None = None,
    accumulate: int = 1,
    gpu: str | int | None = None,
    gpus: int | None = None,
    shard: Literal["ddp", "fsdp"] | None = None,
    checkpointing: bool = False,
    lora: int | None = None,
    quantize: Literal["nf4", "int8"] | None = None,
    verbose: bool | None = None,
    trust: bool = False,
) -> MemoryReport:
    """The memory of a steady-state training step, found without allocating it.

    The model or target and its inputs are given as to `summary`. The model is left as it was.

    Args:
        optimizer: The name of a torch optimizer, "adamw8bit", or a function from parameters to an
            optimizer. "auto" is the model's `configure_optimizers`, or else AdamW. None gives the
            memory of inference.
        loss: A function of the model's output, a criterion, or a name such as "mse". By default
            it is the model's own, and else cross-entropy.
        autocast: The dtype for mixed precision.
        device: "cpu" or "cuda", whether or not this machine has it. By default the model's own,
            which is the CPU for a model on the meta device.
        decode: With `optimizer=None`: one step of generation, with the cache full to the length
            of the input's second axis.
        step: One iteration of your own loop, `step(model, optimizer, *inputs, **named)`. It takes
            the place of `loss`, `autocast` and `accumulate`.
        accumulate: The number of batches whose gradients are added up for each update.
        gpu: A card such as "A100-80GB", or a size. It implies CUDA, and gives `fits`.
        gpus: How many there are. The figures are then one rank's.
        shard: How they share the work: "ddp", the default, or "fsdp".
        checkpointing: Whether repeated blocks are computed again in the backward pass.
        lora: The rank of adapters on the linear layers. All other weights are then frozen.
        quantize: How linear layers store their weights. To train them, give `lora` too.
    """
    given = InputArguments(input_size, input_data, input_kwargs, dtypes, axes or {})
    usual = optimizer, loss, autocast, device, decode, step, accumulate, gpu, gpus, shard
    options = StepOptions(*usual, checkpointing, lora, quantize)
    with opened(model, trust) as found:
        loaded = with_a_model(found, "measure")
        report, notes = run_loaded(loaded, given, partial(_report, options=options))
    report = replace(report, notes=(*map(str, notes), *report.notes))
    if report.fits is False:
        report = replace(report, try_remedies=partial(_remedies, model, trust, given, options))
    if should_print(verbose, sys._getframe(1)):
        report.show()
    return report


def _report(model: nn.Module, given: InputArguments, options: StepOptions) -> MemoryReport:
    step = Step.of(model, given, options)
    with working("following a training step"):
        step, footprint = step.measured()
        forward = step.forward()
        footprint = step.with_doubt_of_inputs(footprint, forward)
    activity = "generation" if options.decode else "inference"
    if options.step:
        activity = "your step"
    shapes = ", ".join(map(shape_text, step.inputs.shapes[:3]))
    setting = [footprint.optimizer or activity, shapes, *step.training.words]
    notes = (*map(str, step.inputs.notes), *footprint.notes, *notes_on(footprint, step.training))
    by_layer = None
    if footprint.saved_by_place and not forward.failure:
        by_layer = Summary(charged(forward.graph, "saved_bytes", dict(footprint.saved_by_place)))
    footprint = replace(footprint, notes=notes, saved_by_place=())
    return MemoryReport(**vars(footprint), setting=tuple(filter(None, setting)), summary=by_layer)


def _remedies(
    model: Model, trust: bool, given: InputArguments, options: StepOptions
) -> list[Remedy]:
    with opened(model, trust) as found:
        work = partial(try_remedies, options=options)
        return run_loaded(with_a_model(found, "measure"), given, work)[0]


def max_batch(
    model: Model,
    input_size: InputSize | None = None,
    budget: int | float | str | None = None,
    optimizer: Optimizer = "auto",
    loss: Callable[..., Tensor] | str | None = None,
    autocast: torch.dtype | str | None = None,
    device: torch.device | str | None = None,
    *,
    input_data: Any = None,
    input_kwargs: Mapping[str, Any] | None = None,
    dtypes: Any = None,
    axes: Mapping[str, int] | None = None,
    decode: bool = False,
    step: Callable[..., object] | None = None,
    accumulate: int = 1,
    gpu: str | int | None = None,
    gpus: int | None = None,
    shard: Literal["ddp", "fsdp"] | None = None,
    checkpointing: bool = False,
    lora: int | None = None,
    quantize: Literal["nf4", "int8"] | None = None,
    axis: int | str | None = None,
    trust: bool = False,
) -> int:
    """The largest batch that fits the `gpu` or the budget, or 0 if none does.

    Unless it has a name such as "B", the batch is the first axis of the first input, and of every
    input that agrees with it there, or the length of a list of examples. Given ones are repeated.
    `axis` varies another instead, by its number or name, and so gives the longest context.
    `budget` is a number of bytes, or text such as "24GB" or "24 GiB", the default. On CUDA it
    means a card of that size, and elsewhere it limits the peak. For the rest see `training_memory`.
    A note on a target, such as that its bytes are an estimate, comes as a warning.
    """
    given = InputArguments(input_size, input_data, input_kwargs, dtypes, axes or {})
    usual = optimizer, loss, autocast, device, decode, step, accumulate, gpu, gpus, shard
    options = StepOptions(*usual, checkpointing, lora, quantize)
    if gpu is not None and budget is not None:
        raise ValueError("give gpu or budget, not both")
    budget = "24GiB" if budget is None else budget
    work = partial(_largest, options=options, budget=budget, axis=axis)
    with opened(model, trust) as found:
        loaded = with_a_model(found, "measure")
        (size, on_size), notes = run_loaded(loaded, given, work, will_resize=True)
    for note in (*notes, *on_size):
        warnings.warn(error_with_terms(TargetWarning, note), stacklevel=2)
    return size


def _largest(
    model: nn.Module,
    given: InputArguments,
    options: StepOptions,
    budget: int | float | str,
    axis: int | str | None,
) -> tuple[int, list[Message]]:
    """The largest size, and the notes on it."""
    step, limit = Step.of(model, given, options), parse_bytes(budget)
    if step.training.on_cuda:
        card = step.training.card or card_of_size(budget)
        step, limit = replace(step, training=replace(step.training, card=card)), card.room
    with working("searching for the largest batch"):
        step, footprint, varied = measured_from_two_examples(step, axis)
        doubts = step.with_doubt_of_inputs(footprint, step.forward()).doubts
        size = largest(step, footprint, varied, limit)
    notes = [f"The size is rough: {doubt}." for doubt in doubts]
    if varied.is_time_major:
        notes.append("The batch is taken to be the second axis, as a layer has batch_first=False.")
    return size, [Message("estimate", note) for note in notes]
