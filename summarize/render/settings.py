"""The one or two settings that define a layer, in few characters: `3×3 /2`, `8 heads`."""

from __future__ import annotations

import re
from functools import lru_cache

from summarize.render.page import joined
from summarize.view.rows import Row

_KEYWORD = re.compile(r"(\w+)=(\(.*?\)|\[.*?\]|[^,]+)")


def defining_settings(row: Row, *, brief: bool = False) -> str:
    """The settings to show beside the row's name. In a chain they are those of its first layer.

    If `brief`, dilation and groups are written as `d2`, `g8` and `dw`.
    """
    item = row.item
    if not item.settings or (row.is_open and item.kind == "chain"):
        return ""
    first = item.children[0] if item.kind == "chain" else item
    # A pool writes `3` for 3×3, so its type has to tell the number of axes.
    axes = re.search(r"(\d)d", first.type or first.label)
    return _defining(item.settings, int(axes[1]) if axes else 1, brief)


@lru_cache(maxsize=1024)
def _defining(settings: str, axes: int, brief: bool) -> str:
    values = dict(_KEYWORD.findall(settings))
    if kernel := re.findall(r"\d+", values.get("kernel_size", "")):
        if values.get("stride") == "None":  # a pool's default
            values["stride"] = values["kernel_size"]
        kernel = kernel * axes if len(kernel) == 1 else kernel
        window = "×".join(kernel) if len(kernel) > 1 else f"kernel {kernel[0]}"
        window = joined(" /", window, _unless_one(values, "stride"))
        dilation, groups = _unless_one(values, "dilation"), _unless_one(values, "groups")
        is_depthwise = settings.startswith(f"{groups}, ")
        if brief:
            groups = groups and ("dw" if is_depthwise else f"g{groups}")
            return joined(" ", window, dilation and f"d{dilation}", groups)
        groups = groups and ("depthwise" if is_depthwise else f"{groups} groups")
        return joined(", ", window, dilation and f"dilation {dilation}", groups)
    heads, layers = values.get("num_heads"), _unless_one(values, "num_layers")
    return joined(
        ", ",
        heads and ("1 head" if heads == "1" else f"{heads} heads"),
        layers and f"{layers} layers",
        "bidirectional" if values.get("bidirectional") == "True" else "",
    )


def _unless_one(values: dict[str, str], name: str) -> str:
    """A setting's numbers, as `2` for `(2, 2)` and `1×2` for `(1, 2)`. It is empty if all are 1."""
    numbers = re.findall(r"\d+", values.get(name, ""))
    if set(numbers) <= {"1"}:
        return ""
    return "×".join(numbers) if len(set(numbers)) > 1 else numbers[0]
