"""What kind of thing each of torch's operators is, read once from its schema and tags."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch

from summarize.engine.tensors import torch_private
from summarize.engine.tensors.meta import TensorMeta

_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
_QUERIES = {"dim", "numel", "size", "stride", "is_contiguous"}  # operators for nested tensors
_UNSET = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
}
_COPIES = {"clone", "_to_copy", "lift_fresh_copy", "_assert_tensor_metadata"}


@dataclass(frozen=True, eq=False, slots=True)
class Op:
    """One overload of an operator, such as `aten::add.Tensor`."""

    func: torch_private.Operator
    namespace: str
    name: str
    arguments: tuple[str, ...]
    writes: tuple[int, ...]  # the positions of the arguments that it changes
    returns: tuple[int | None, ...]  # for each result: its position, if it is one of `writes`
    tags: frozenset[str]
    is_query: bool  # it only asks about a tensor, as for its size
    is_view: bool
    is_composite: bool  # torch decomposes it into other operators
    reads_only_shape: bool  # as `zeros_like` does
    needs_no_data: bool  # it reads only a shape, or makes a literal
    changes_only_values: bool  # it is element-wise and in place
    computes: bool  # it is neither a view nor a copy
    is_random: bool
    depends_on_values: bool  # values decide its result's shape, or it returns one as a number
    chooses: bool  # it picks the largest few along an axis, as a router does

    @property
    def family(self) -> str:
        """The name that an operator shares with its in-place form."""
        return self.name.removesuffix("_")

    @property
    def leaves_unset(self) -> bool:
        """Whether it returns uninitialized memory."""
        return self.name in _UNSET

    @property
    def qualified_name(self) -> str:
        return f"{self.namespace}::{self.name}"

    def argument(self, position: int, args: Any, kwargs: Any) -> Any:
        return args[position] if position < len(args) else kwargs.get(self.arguments[position])


@lru_cache(maxsize=4096)
def describe(func: torch_private.Operator) -> Op:
    schema = torch_private.schema_of(func)
    namespace, _, name = schema.name.partition("::") if schema else ("higher", "", func.name())
    arguments = schema.arguments if schema else []
    written = {
        position: argument.alias_info.before_set
        for position, argument in enumerate(arguments)
        if argument.alias_info and argument.alias_info.is_write
    }
    results = schema.returns if schema else []
    returns = tuple(_written_argument(result.alias_info, written) for result in results)
    tags = frozenset(tag.name for tag in getattr(func, "tags", ()))
    is_view = bool(schema and func.is_view) or name in _UNDECLARED_VIEWS
    reads_only_shape = namespace == "aten" and (name.endswith("_like") or name.startswith("new_"))
    return Op(
        func=func,
        namespace=namespace,
        name=name,
        arguments=tuple(argument.name for argument in arguments),
        writes=tuple(written),
        returns=returns,
        tags=tags,
        is_query=namespace in ("profiler", "prim") or name.startswith("sym_") or name in _QUERIES,
        is_view=is_view,
        is_composite=bool(schema) and torch_private.is_composite(func),
        reads_only_shape=reads_only_shape,
        needs_no_data=reads_only_shape or name == "lift_fresh",
        changes_only_values="pointwise" in tags and tuple(written) == returns == (0,),
        computes=not (is_view or name in _COPIES or "inplace_view" in tags),
        # The CPU's attention has the tag for a dropout that it refuses.
        is_random="nondeterministic_seeded" in tags and not name.endswith("attention_for_cpu"),
        # `index` has the tag for the sake of boolean masks alone.
        depends_on_values=name != "index"
        and not tags.isdisjoint(("data_dependent_output", "dynamic_output_shape")),
        chooses=name in ("topk", "argmax", "max") and any(a.name == "dim" for a in arguments),
    )


def _written_argument(alias_info: Any, written: dict[int, set[str]]) -> int | None:
    """The position of the changed argument that a result is an alias of, if there is one."""
    if not alias_info:
        return None
    return next((at for at, aliases in written.items() if aliases == alias_info.before_set), None)


def overloads_of(namespace: str, name: str) -> list[Op]:
    """Each overload of an operator, or none if there is no such operator."""
    packet = getattr(getattr(torch.ops, namespace), name, None)
    return [describe(getattr(packet, each)) for each in packet.overloads()] if packet else []


def map_metas(value: Any, replace: Callable[[TensorMeta], Any]) -> Any:
    """An operator's arguments or results with each `TensorMeta` replaced, in order."""
    if type(value) is TensorMeta:
        return replace(value)
    if type(value) in (tuple, list):
        return type(value)([map_metas(item, replace) for item in value])
    if type(value) is dict:
        return {key: map_metas(item, replace) for key, item in value.items()}
    return value


def flatten(value: Any, wanted: type = torch.Tensor) -> list[Any]:
    """The tensors, or other `wanted` objects, among an operator's arguments or results."""
    if isinstance(value, wanted):  # tested first, because a TensorMeta is a tuple
        return [value]
    if not isinstance(value, (tuple, list)):
        return []
    found: list[Any] = []
    for item in value:
        if isinstance(item, wanted):
            found.append(item)
        elif isinstance(item, (tuple, list)):
            found += flatten(item, wanted)
    return found
