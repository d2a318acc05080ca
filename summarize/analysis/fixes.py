"""Likely fixes, derived from the operands of the step that failed."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from math import prod
from typing import Any

from summarize.analysis.slips import not_a_tensor, wrong_arguments
from summarize.analysis.upstream import rounding_before, source_name, stride_before, upstream
from summarize.records import symptoms
from summarize.records.failure import Failure, Operand
from summarize.records.graph import Graph
from summarize.records.messages import Message
from summarize.records.units import shape_text
from summarize.records.unsupported import NO_ROOM, TOO_LARGE

_ELEMENTWISE = {"add", "sub", "mul", "div", "where", "maximum", "minimum", "masked_fill", "pow"}
_ELEMENTWISE |= {"mse_loss", "l1_loss", "and", "or", "eq", "lerp"}


def likely_fix(failure: Failure, graph: Graph) -> str | Message | None:
    if symptoms.overflows_a_size(failure.error):
        return f"{TOO_LARGE}."
    if symptoms.lacks_memory(failure.error):
        return NO_ROOM
    name = failure.function
    checks: list[Callable[[Failure, Graph], str | Message | None]] = [wrong_arguments, not_a_tensor]
    if failure.operands():
        checks += [check for pattern, check in _CHECKS if re.fullmatch(pattern, name)]
    for check in checks:
        # Arguments too odd for a check must not hide the real error behind one of ours.
        with suppress(ValueError, TypeError, IndexError, AttributeError):
            if fix := check(failure, graph):
                return fix
    return None


def _named(operand: Operand, graph: Graph) -> str:
    if name := source_name(operand.source, graph):
        return f"`{name}`"
    return "a parameter" if operand.is_weight else "a buffer or constant"


def _argument(failure: Failure, position: int, name: str, default: Any = None) -> Any:
    if position < len(failure.args):
        return failure.args[position]
    return failure.kwargs.get(name, default)


def _linear(failure: Failure, graph: Graph) -> str | None:
    x, weight = _argument(failure, 0, "input"), _argument(failure, 1, "weight")
    if not x.shape or x.shape[-1] == weight.shape[-1]:
        return None
    wanted, features = weight.shape[-1], x.shape[-1]
    for node in upstream(x.source, graph, first_only=True):
        before = node.inputs[0].shape[1:] if node.inputs else ()
        if len(before) > 1 and prod(before) == features and len(x.shape) == 2:
            return (
                f"`in_features` is {wanted}, "
                f"but the input has {features} = {shape_text(before)} features. "
                f"Set it to {features}, or change the input's size."
            )
        if not node.outputs or node.outputs[0].shape != x.shape or node.macs:
            break
    advice = f"Set it to {features}."
    if len(x.shape) > 2 and prod(x.shape[1:]) == wanted:
        advice = f"Flatten the input first: {shape_text(x.shape[1:])} = {wanted}."
    elif wanted in x.shape[1:-1]:
        advice = f"Axis {x.shape.index(wanted, 1)} has {wanted}: move it to the end."
    return f"`in_features` is {wanted}, but the input has {features} features. {advice}"


def _convolution(failure: Failure, graph: Graph) -> str | None:
    x, weight, *_ = failure.operands()
    spatial = len(weight.shape) - 2
    if len(x.shape) not in (spatial + 1, spatial + 2):
        return (
            f"it takes {spatial + 2} axes (batch, channels and {spatial} more), "
            f"but the input is {shape_text(x.shape)}."
        )
    transposed = "transpose" in failure.function
    wanted = weight.shape[0] if transposed else weight.shape[1] * _argument(failure, 6, "groups", 1)
    channels = x.shape[-spatial - 1]
    if channels != wanted:
        advice = f"Set it to {channels}."
        if x.shape[-1] == wanted:
            advice = f"The last axis has {wanted}: channels must come right after the batch."
        return f"`in_channels` is {wanted}, but the input has {channels} channels. {advice}"
    gaps = () if transposed else _argument(failure, 5, "dilation", ())
    reach = tuple(gap * (size - 1) + 1 for gap, size in zip(gaps, weight.shape[2:]))
    return _too_small(failure, x.shape[-spatial:], reach or weight.shape[2:])


def _pooling(failure: Failure, graph: Graph) -> str | None:
    spatial = int(re.findall(r"\d", failure.function)[0])
    kernel = _argument(failure, 1, "kernel_size")
    kernel = kernel if isinstance(kernel, tuple) else (kernel,) * spatial
    return _too_small(failure, failure.operands()[0].shape[-spatial:], kernel)


def _too_small(failure: Failure, size: tuple[int, ...], kernel: tuple[int, ...]) -> str | None:
    if not symptoms.needs_larger_input(failure.error):
        return None
    return (
        f"the input is down to {shape_text(size)}, too small for a {shape_text(kernel)} kernel. "
        "Use a larger input, more padding or less downsampling."
    )


def _channel_norm(failure: Failure, graph: Graph) -> str | None:
    x, *rest = failure.operands()
    if symptoms.needs_two_examples(failure.error):
        return (
            "in train mode it needs more than one value for each channel. "
            "Use a batch of 2 or more, or eval mode."
        )
    if not rest or len(x.shape) < 2 or rest[0].shape == x.shape[1:2]:
        return None
    setting = "num_channels" if failure.function == "group_norm" else "num_features"
    return (
        f"`{setting}` is {rest[0].shape[0]}, but the input has {x.shape[1]} channels. "
        f"Set it to {x.shape[1]}."
    )


def _layer_norm(failure: Failure, graph: Graph) -> str | None:
    wanted = _argument(failure, 1, "normalized_shape")
    found = failure.operands()[0].shape[-len(wanted) :] if isinstance(wanted, tuple) else wanted
    if found == wanted:
        return None
    return f"`normalized_shape` is {shape_text(wanted)}, but the input ends in {shape_text(found)}."


def _concatenation(failure: Failure, graph: Graph) -> str | None:
    first, *others = failure.operands()
    joined = None
    if failure.function == "cat":
        dim = _argument(failure, 1, "dim", failure.kwargs.get("axis", 0))
        joined = range(len(first.shape))[dim]
    for other in others:
        if len(other.shape) != len(first.shape):
            return _disagreement(first, other, [], graph)
        pairs = enumerate(zip(first.shape, other.shape))
        if axes := [axis for axis, (a, b) in pairs if a != b and axis != joined]:
            return _disagreement(first, other, [axis - len(first.shape) for axis in axes], graph)
    return None


def _broadcast(failure: Failure, graph: Graph) -> str | None:
    first, *others = failure.operands()
    for other in others:
        pairs = enumerate(zip(reversed(first.shape), reversed(other.shape)), 1)
        if axes := [-back for back, (a, b) in pairs if a != b and 1 not in (a, b)]:
            return _disagreement(first, other, sorted(axes), graph)
    return None


def _disagreement(a: Operand, b: Operand, axes: list[int], graph: Graph) -> str:
    """A sentence on how two operands differ in `axes`, which count from the end."""
    is_spatial = bool(axes) and len(a.shape) == len(b.shape) > 2 and min(axes) >= 2 - len(a.shape)
    shown = [shape_text(x.shape[2:] if is_spatial else x.shape) for x in (a, b)]
    sentence = f"{_named(a, graph)} is {shown[0]} and {_named(b, graph)} is {shown[1]}"
    if not axes:
        return f"{sentence}: they need the same number of axes."
    if is_spatial:
        for operand in sorted((a, b), key=lambda x: x.shape[axes[0]]):
            if rounding := rounding_before(
                operand, axes[0], max(a.shape[axes[0]], b.shape[axes[0]]), graph
            ):
                multiple = max(stride_before(x, axes[0], graph) for x in (a, b))
                return (
                    f"{sentence}: {rounding}. Use a size that is a multiple of {multiple}, "
                    "or pad or crop one of them."
                )
    return (
        f"{sentence}: they differ in axis {len(a.shape) + axes[0]} ({a.shape[axes[0]]} and "
        f"{b.shape[axes[0]]})."
    )


def _reshape(failure: Failure, graph: Graph) -> str | None:
    x = failure.operands()[0]
    if symptoms.needs_contiguous_input(failure.error):
        return "the input is not contiguous, as after a transpose. Use `reshape` instead of `view`."
    wanted = failure.args[1:]
    if len(wanted) == 1 and isinstance(wanted[0], tuple):
        wanted = wanted[0]
    if not wanted or not all(isinstance(size, int) for size in wanted):
        return None
    sentence = f"{shape_text(x.shape)} has {prod(x.shape)} elements, which do not fill {wanted}."
    splits_an_axis = len(wanted) > len(x.shape)
    for axis, size in enumerate(x.shape, -len(x.shape)):
        if not splits_an_axis or size in wanted:
            continue
        for count, block in zip(wanted, wanted[1:]):
            if block > 1 and count == size // block and size % block:
                multiple = block * stride_before(x, axis, graph)
                return f"{sentence} {block} does not divide {size}: use a multiple of {multiple}."
    if len(wanted) == 2 and len(x.shape) > 2:
        sentence += (
            f" Each example has {prod(x.shape[1:])} = {shape_text(x.shape[1:])}: use `flatten(1)`."
        )
    return sentence


def _product(failure: Failure, graph: Graph) -> str | None:
    a, b = failure.operands()[-2:]
    if not a.shape or not b.shape or a.shape[-1] == (rows := b.shape[-2:][0]):
        return None
    advice = " Transpose the second." if a.shape[-1] == b.shape[-1] else ""
    return (
        f"{_named(a, graph)} has {a.shape[-1]} columns, "
        f"but {_named(b, graph)} has {rows} rows.{advice}"
    )


def _embedding(failure: Failure, graph: Graph) -> str | None:
    indices, table = failure.operands()[:2]
    if isinstance(failure.error, IndexError):
        return f"`num_embeddings` is {table.shape[0]}, but {_named(indices, graph)} goes beyond it."
    if indices.info.dtype not in ("int64", "int32"):
        return (
            f"it looks up integers, but {_named(indices, graph)} is {indices.info.dtype}. "
            "Pass int64 indices."
        )
    return None


def _class_loss(failure: Failure, graph: Graph) -> str | None:
    scores, labels = (operand.shape for operand in failure.operands()[:2])
    if len(scores) > 2 and labels in (scores[:-1], (prod(scores[:-1]),)):
        return (
            f"it takes the classes in axis 1, but {shape_text(scores)} has them last. "
            "Pass `logits.flatten(0, -2)` and `labels.flatten()`."
        )
    if labels == (*scores[:1], 1, *scores[2:]):
        return "the labels have an axis too many. Pass `labels.squeeze(1)`."
    return None


def _dtypes(failure: Failure, graph: Graph) -> str | None:
    first, *others = sorted(failure.operands(), key=lambda operand: operand.is_weight)
    other = next((x for x in others if x.info.dtype != first.info.dtype), None)
    if other is None or not symptoms.mentions_types(failure.error):
        return None
    theirs = "the weights are" if other.is_weight else f"{_named(other, graph)} is"
    return (
        f"{_named(first, graph)} is {first.info.dtype}, but {theirs} {other.info.dtype}. "
        f"Convert it with `.to(torch.{other.info.dtype})`."
    )


_CHECKS = [
    ("linear", _linear),
    (r"conv(_transpose)?[123]d", _convolution),
    (r"(max|avg|lp)_pool[123]d.*", _pooling),
    ("(batch|instance|group)_norm", _channel_norm),
    ("(layer|rms)_norm", _layer_norm),
    ("cat|stack", _concatenation),
    ("|".join(_ELEMENTWISE), _broadcast),
    ("view|reshape", _reshape),
    ("matmul|b?mm|addmm", _product),
    ("embedding", _embedding),
    ("cross_entropy|nll_loss", _class_loss),
    (".+", _dtypes),
]
