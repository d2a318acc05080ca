"""A function or a method, as a module whose children are the modules that it uses."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from summarize.capture.references import reached, variable_for
from summarize.capture.training_mode import switch_mode
from summarize.engine.tensors import torch_private
from summarize.records.graph import Graph
from summarize.records.paths import UniqueNames, join_path, lineage

Member = nn.Module | nn.Parameter


class Function(nn.Module):
    """A module whose `forward` is a function. `members` has what that function can reach."""

    members: dict[str, Member]

    def train(self, mode: bool = True) -> Function:
        for member in self.members.values():
            if isinstance(member, nn.Module):
                switch_mode(member, training=mode)
        self.training = mode
        return self


def as_module(function: Callable[..., Any], arguments: Mapping[str, Any]) -> nn.Module:
    """The module that stands for a function. Modules among its arguments are children too."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, nn.Module) and function in (owner.forward, owner.__call__):
        return owner
    members = _outermost_members({"": function, **arguments})
    return _function_module(function, members, members)


def narrowed(model: Function, graph: Graph) -> Function:
    """The model with only the members, or the parts of them, that were used in this pass."""
    called = {call.module for call in graph.calls}
    used = {weight.name for module in graph.modules for weight in module.weights if weight.used}
    touched = {holder for path in called | used for holder in lineage(path)}

    def parts(members: Mapping[str, Any], above: str) -> dict[str, Member]:
        kept = {}
        for name, member in members.items():
            if (path := join_path(above, name)) in called or path in used:
                kept[name] = member
            elif path in touched:
                inner = (*torch_private.own_parameters(member), *torch_private.children_of(member))
                kept[name] = _with_members(
                    _new_module(nn.Module, type(member).__name__), parts(dict(inner), path)
                )
                kept[name].training = member.training
        return kept

    shown = parts(model.members, "")
    # A method's paths are those of its own module, unless it calls that.
    own = variable_for(getattr(model.forward, "__self__", None))
    if list(shown) == [own] and own not in called:
        shell: Any = shown[own]
        shown = dict((*torch_private.own_parameters(shell), *torch_private.children_of(shell)))
    return _function_module(model.forward, model.members, shown)


def _function_module(
    function: Any, members: dict[str, Member], shown: Mapping[str, Member]
) -> Function:
    model: Function = _with_members(_new_module(Function, _name_of(function)), shown)
    training = any(getattr(member, "training", False) for member in members.values())
    vars(model).update(forward=function, members=members, training=training)
    return model


def _new_module(base: type[nn.Module], name: str) -> Any:
    """An empty module whose class has this name."""
    return type(name, (base,), {})()


def _with_members(module: Any, members: Mapping[str, Member]) -> Any:
    # Not by `setattr`, as a variable may be called `train` or `forward`.
    for name, member in members.items():
        is_module = isinstance(member, nn.Module)
        table = torch_private.CHILDREN if is_module else torch_private.PARAMETERS
        vars(module)[table][name] = member
    return module


def _name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    name = getattr(function, "__name__", type(function).__name__).strip("<>")
    return f"{type(function.__self__).__name__}.{name}" if inspect.ismethod(function) else name


def _outermost_members(starts: Mapping[str, Any]) -> dict[str, Member]:
    """The modules and parameters that these values lead to, without those inside another."""
    found = [(name, value) for name, value in reached(starts) if isinstance(value, Member)]
    modules = [member for _, member in found if isinstance(member, nn.Module)]
    inside = {id(x) for m in modules for x in (*m.modules(), *m.parameters()) if x is not m}
    names = UniqueNames()
    return {
        names.take(name.replace(".", "_")): member
        for name, member in found
        if id(member) not in inside
    }
