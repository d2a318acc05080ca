"""Complete the input sizes that a user gave, which may be none, into arguments for `summary`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

from torch import nn

from summarize.capture.inputs import InputArguments, dtypes_by_input, positional_names
from summarize.capture.sizes import parse_sizes
from summarize.engine.tensors.containers import tensors_in
from summarize.engine.tensors.meta import Shape
from summarize.loaders.inputs.interface import ModelInterface
from summarize.loaders.inputs.shapes import likely_shapes
from summarize.loaders.inputs.sizes import GivenShape, InputSize
from summarize.loaders.models.loaded import LoadedModel
from summarize.records.messages import INPUT_SIZE, Message, Term


class ChosenInputs(NamedTuple):
    """The inputs to run a model on."""

    arguments: InputArguments
    notes: tuple[Message, ...] = ()
    advice: Message | None = None  # names the sizes that we guessed, for when `forward` fails


def complete_inputs(
    loaded: LoadedModel, given: InputArguments, *, will_resize: bool = False
) -> ChosenInputs:
    """Return the given sizes, with the model's default or guessed inputs for the rest.

    Sizes without a name replace the model's main inputs in order. If there are more of them than
    that, they go to `forward` in order. The command gives `input_size` as a list of `InputSize`.
    Pass `will_resize` if the sizes are to be varied afterwards, as `max_batch` does.
    """
    sizes = given.input_size
    if not (isinstance(sizes, list) and sizes and isinstance(sizes[0], InputSize)):
        has_defaults = loaded.default_shapes or loaded.hf_model is not None
        has_tensors = sizes is None and tensors_in(given.input_kwargs)
        if given.input_data is not None or has_tensors or not has_defaults:
            return ChosenInputs(given)
        sizes = _sizes_in(given)
    if loaded.hf_model is not None:
        return _choose_for_hf_model(ModelInterface(loaded.hf_model), sizes, given, will_resize)
    if len(sizes) > len(loaded.default_shapes) and not any(size.name for size in sizes):
        shapes, dtypes = [size.shape for size in sizes], [size.dtype for size in sizes]
        return ChosenInputs(given._replace(input_size=shapes, dtypes=_dtypes(given, dtypes)))
    named = _by_name(sizes, loaded.model, list(loaded.default_shapes))
    return ChosenInputs(_with_shapes(given, _with_defaults(named, loaded.default_shapes), named))


def _sizes_in(given: InputArguments) -> list[InputSize]:
    """Python's `input_size` as the command has it. Each gets its dtype, unless those have names."""
    if given.input_size is None:
        return []
    unnamed, named = parse_sizes(given.input_size)
    names, shapes = [None] * len(unnamed) + list(named), [*unnamed, *named.values()]
    dtypes = dtypes_by_input(None if isinstance(given.dtypes, Mapping) else given.dtypes, shapes)
    return list(map(InputSize, names, shapes, dtypes))


def _choose_for_hf_model(
    interface: ModelInterface,
    sizes: Sequence[InputSize],
    arguments: InputArguments,
    will_resize: bool,
) -> ChosenInputs:
    from summarize.loaders.inputs.guess import guess_inputs  # no other model needs the search

    if not (interface.arguments or sizes):
        return ChosenInputs(arguments)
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
    own = arguments.input_kwargs or {}
    shapes = {name: shape for name, shape in shapes.items() if name in named or name not in own}
    arguments = _with_shapes(arguments._replace(input_kwargs={**data, **own}), shapes, named)
    guessed = {name: shape for name, shape in shapes.items() if name not in named}
    return ChosenInputs(arguments, tuple(notes), _advice(guessed, any_given=bool(sizes)))


def _advice(guessed: Mapping[str, GivenShape], *, any_given: bool) -> Message | None:
    if not guessed:
        return None
    flags = " ".join(f"-i {name}={'x'.join(map(str, shape))}" for name, shape in guessed.items())
    advice = Message(
        "error",
        "summarize guessed ",
        Term(f"input_size={guessed}", flags),
        ". If the model takes others, give them that way.",
    )
    layout = " With no ", INPUT_SIZE, " at all, the table shows their layout."
    return Message("error", advice, *layout) if any_given else advice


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


def _with_shapes(
    given: InputArguments, shapes: Mapping[str, GivenShape], named: dict[str, InputSize]
) -> InputArguments:
    if not shapes:
        return given
    dtypes = {name: size.dtype for name, size in named.items() if name in shapes}
    return given._replace(input_size=shapes, dtypes=_dtypes(given, dtypes))


def _dtypes(given: InputArguments, of_sizes: object) -> object:
    """Those of the sizes. But dtypes that have names, or came with no size, stay as they were."""
    stay = isinstance(given.dtypes, Mapping) or given.input_size is None
    return given.dtypes if stay else of_sizes
