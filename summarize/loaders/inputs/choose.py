"""Complete the input sizes that a user gave, which may be none, into arguments for `summary`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

from torch import nn

from summarize.capture.inputs import positional_names
from summarize.engine.tensors.meta import Shape
from summarize.loaders.inputs.guess import guess_inputs
from summarize.loaders.inputs.interface import ModelInterface
from summarize.loaders.inputs.shapes import likely_shapes
from summarize.loaders.inputs.sizes import GivenShape, InputSize
from summarize.loaders.models.loaded import LoadedModel
from summarize.records.messages import Message


class ChosenInputs(NamedTuple):
    """The inputs to run a model on."""

    kwargs: dict[str, Any]  # `input_size`, `dtypes` and `input_kwargs`, as `summary` takes them
    notes: tuple[Message, ...] = ()
    guessed: tuple[InputSize, ...] = ()  # the sizes that we guessed, to name if `forward` fails


def choose_inputs(
    loaded: LoadedModel, sizes: Sequence[InputSize] = (), *, will_resize: bool = False
) -> ChosenInputs:
    """Return the given sizes, with the model's default or guessed inputs for the rest.

    Sizes without a name replace the model's main inputs in order. If there are more of them than
    that, they go to `forward` in order. Pass `will_resize` if the sizes are to be varied
    afterwards, as `max_batch` does.
    """
    if loaded.hf_model is not None:
        return _choose_for_hf_model(ModelInterface(loaded.hf_model), sizes, will_resize)
    if len(sizes) > len(loaded.default_shapes) and not any(size.name for size in sizes):
        shapes, dtypes = [size.shape for size in sizes], [size.dtype for size in sizes]
        return ChosenInputs({"input_size": shapes, "dtypes": dtypes})
    named = _by_name(sizes, loaded.model, list(loaded.default_shapes))
    return ChosenInputs(_size_kwargs(_with_defaults(named, loaded.default_shapes), named))


def _choose_for_hf_model(
    interface: ModelInterface, sizes: Sequence[InputSize], will_resize: bool
) -> ChosenInputs:
    if not (interface.arguments or sizes):
        return ChosenInputs({})
    named = _by_name(sizes, interface.model, interface.main_inputs)
    given = {name: size.shape for name, size in named.items()}
    if "attention_mask" in given and "input_ids" in interface.main_inputs:
        given.setdefault("input_ids", given["attention_mask"])
    has_named_axes = any(not isinstance(n, int) for shape in given.values() for n in shape)
    shapes: Mapping[str, GivenShape]
    data: dict[str, object] = {}
    notes: list[Message] = []
    # The search needs whole numbers and token ids. Without them, only the main inputs are added.
    if has_named_axes or "inputs_embeds" in given:
        defaults = {name: likely_shapes(name, interface, 1)[0] for name in interface.main_inputs}
        shapes = _with_defaults(named, defaults) | given
        left_out = [name for name in interface.likely_inputs if name not in shapes]
        if left_out and has_named_axes:
            note = f"With named axes it ran without {' and '.join(left_out)}."
            notes = [Message("source", note)]
        if "inputs_embeds" in named and "input_ids" not in named:
            shapes = {name: shape for name, shape in shapes.items() if name != "input_ids"}
    else:
        (shapes, data), notes = guess_inputs(interface, cast(dict[str, Shape], given), will_resize)
    guessed = [InputSize(name, shape, None) for name, shape in shapes.items() if name not in named]
    kwargs = _size_kwargs(shapes, named) | {"input_kwargs": data}
    return ChosenInputs(kwargs, tuple(notes), tuple(guessed))


def _by_name(
    sizes: Sequence[InputSize], model: nn.Module, names: list[str]
) -> dict[str, InputSize]:
    """Key the sizes by argument. Those without a name take `names`, if there are enough."""
    unnamed = [size for size in sizes if size.name is None]
    if len(names) < len(unnamed):
        names = positional_names(model, len(unnamed))
    named = dict(zip(names, unnamed)) | {size.name: size for size in sizes if size.name}
    if len(named) < len(sizes):
        raise ValueError("an input is given twice")
    return named


def _with_defaults(
    named: dict[str, InputSize], defaults: dict[str, Shape]
) -> dict[str, GivenShape]:
    """The given shapes and the default ones, which take the batch size of the first given one."""
    batch = next((size.shape[:1] for size in named.values()), (1,))
    shapes = {name: (*batch, *shape[1:]) for name, shape in defaults.items()}
    return shapes | {name: size.shape for name, size in named.items()}


def _size_kwargs(
    shapes: Mapping[str, GivenShape], named: dict[str, InputSize]
) -> dict[str, object]:
    dtypes = {name: size.dtype for name, size in named.items() if name in shapes}
    return {"input_size": shapes, "dtypes": dtypes} if shapes else {}
