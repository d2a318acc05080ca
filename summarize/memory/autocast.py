"""CUDA's autocast for tensors that are on the CPU, from the lists in torch's own header."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from summarize.engine.operators.schema import describe, flatten
from summarize.engine.tensors import torch_private

Kernel = Callable[..., Any]
_HEADER = Path(torch.__file__).parent / "include" / "ATen" / "autocast_mode.h"
_ELIGIBLE_DTYPES = (torch.float16, torch.bfloat16, torch.float32)


class _Casts(threading.local):
    """Autocast's cache, by which each trainable weight is cast only once in a block."""

    def __init__(self) -> None:
        self.by_id: dict[tuple[int, torch.dtype], tuple[Tensor, Tensor]] = {}


casts = _Casts()


@contextmanager
def outside_autocast() -> Iterator[None]:
    """Leave the caller's autocast blocks. Cached casts are freed only when the outermost ends."""
    with torch.autocast("cpu", enabled=False), torch_private.autocast_depth_zero():
        yield


def listed_operators() -> Iterator[tuple[str, Any]]:
    """Yield a rule, such as "FP32", and an operator, for each that CUDA's autocast handles."""
    lists = r"#define AT_FORALL_(?!DEPRECATED)(\w+)\(_\)((?:.*\\\n)+.*)"
    for name, body in re.findall(lists, _HEADER.read_text()):
        as_macros = re.findall(r"\b_\((\w+)(?:, (\w+))?\)", body)
        as_strings = re.findall(r'"(\w+)\.(\w+)"', body)
        for operator, overload in as_macros + as_strings:
            yield name, getattr(getattr(torch.ops.aten, operator), overload or "default")


def with_autocast(rule: str, operator: Any, kernel: Kernel) -> Kernel:
    """Wrap a kernel so that, under autocast, its arguments are first cast by this rule."""

    def casting(*args: Any, **kwargs: Any) -> Any:
        if not torch.is_autocast_enabled("cuda"):
            return kernel(*args, **kwargs)
        dtype = torch.get_autocast_dtype("cuda")
        if rule == "FP32_SET_OPT_DTYPE":
            at = describe(operator).arguments.index("dtype")
            if _is_eligible(args[0]) and describe(operator).argument(at, args, kwargs) is None:
                args, kwargs = args[:at], {**kwargs, "dtype": torch.float32}
            return kernel(*args, **kwargs)
        if rule == "PROMOTE":
            dtypes = {tensor.dtype for tensor in flatten(args) if _is_eligible(tensor)}
            dtype = dtype if dtypes == {dtype} else torch.float32
        elif rule != "LOWER_PRECISION_FP":
            dtype = torch.float32
        cast = partial(_cast, dtype)
        return kernel(*map(cast, args), **{name: cast(value) for name, value in kwargs.items()})

    return casting


def _is_eligible(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype in _ELIGIBLE_DTYPES


def _cast(dtype: torch.dtype, value: Any) -> Any:
    if type(value) is list:
        return [_cast(dtype, item) for item in value]
    if not _is_eligible(value) or value.dtype is dtype:
        return value
    is_weight = value.dtype is torch.float32 and value.requires_grad and value.is_leaf
    if not (is_weight and torch.is_autocast_cache_enabled() and torch_private.autocast_depth()):
        return value.to(dtype)
    if (key := (id(value), dtype)) not in casts.by_id:
        casts.by_id[key] = value, value.to(dtype)
    return casts.by_id[key][1]
