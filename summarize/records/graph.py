"""The frozen records that a capture leaves behind. Everything else is derived from them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from summarize.records.findings import Finding
from summarize.records.formulas import Formula, Span
from summarize.records.messages import Message, MessageKind
from summarize.records.snapshots import Snapshots
from summarize.records.source_line import SourceLine

Kind = Literal["input", "layer", "op", "output"]
Phase = Literal["forward", "backward", "update"]
Origin = Literal["forward", "structure", "scan", "autograd"]
TENSOR = "$"  # stands for a tensor among a call's arguments
HELD = "self."  # starts the name of an operand that is a parameter, a buffer or an attribute
# Whether these return the very tensor or a copy depends on its strides and dtype.
MAY_RETURN_SELF = {"to", "type", "type_as", "contiguous", "float", "double", "half", "long", "cpu"}


@dataclass(frozen=True, slots=True)
class Thumbnail:
    """A few small grey pictures. `pixels` is base64 of one byte each; 255 stands for NaN or inf."""

    count: int
    height: int
    width: int
    pixels: str


@dataclass(frozen=True, slots=True)
class Stats:
    """What a tensor held. The moments and the histogram cover its finite values only."""

    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    zeros: float
    nans: int
    infs: int
    histogram: tuple[int, ...] = ()
    thumbnail: Thumbnail | None = None


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """A tensor without its data.

    Attributes:
        shape: Its sizes.
        dtype: A name such as "float32".
        stats: If values were kept: `min`, `max`, `mean`, `std`, the share of `zeros`, and the
            numbers of `nans` and `infs`.
        axes: If axes were named: its sizes in those names.
    """

    shape: tuple[int, ...]
    dtype: str
    stats: Stats | None = None
    axes: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class Weight:
    """One parameter of one module. A tied one names its first holder in `shared_with`."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    count: int
    bytes: int
    trainable: bool
    shared_with: str | None = None
    used: bool = False
    grad_norm: float | None = None
    thumbnail: Thumbnail | None = None

    @property
    def identity(self) -> str:
        """The name that all holders of this parameter have in common."""
        return self.shared_with or self.name


@dataclass(frozen=True, slots=True)
class Module:
    """A module and what it holds itself. A second name for a module has `same_as`.

    `settings` is what `print` shows in its brackets. One of torch's layers has `other_settings` for
    the arguments that `print` leaves out, unless they have their defaults. `masks` describes
    the triangles that it holds, as in `causal=tril(0)`. `buffers` has the names of its buffers.
    """

    path: str
    type: str
    settings: str = ""
    training: bool | None = None
    weights: tuple[Weight, ...] = ()
    buffer_bytes: int = 0
    same_as: str | None = None
    scripted: bool = False  # so the calls inside it cannot be seen
    other_settings: str = ""
    masks: str = ""
    buffers: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Call:
    """One call of a module. It made `nodes[start:stop]`, inside the call numbered `parent`.

    `alias` is the second name of a shared module, if it was called by that. `arguments`, `operands`
    and `line` are as on a Node. `result` and `returned` say in the same way what `forward` gave.
    `seconds` and its like are what belongs to none of its steps, such as the time of its Python.
    """

    module: str
    parent: int | None
    start: int
    stop: int
    inputs: tuple[TensorInfo, ...] = ()
    outputs: tuple[TensorInfo, ...] = ()
    alias: str = ""
    arguments: tuple[str, ...] = ()
    operands: tuple[str, ...] = ()
    result: str = ""
    returned: tuple[str, ...] = ()
    line: SourceLine | None = None
    seconds: float | None = None
    backward_seconds: float | None = None
    saved_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class Node:
    """One step of the dataflow.

    Attributes:
        name: Unique in the summary: the path a layer was called by, with `:2` the second time.
        kind: "input", "layer", "op" for a torch function between layers, or "output".
        type: The layer's class, or the function's name.
        module: The path of the layer, or of the module in whose `forward` the op is.
        sources: The names of the steps whose results it reads.
        inputs, outputs: The tensors that it takes and gives.
        macs: Its multiply-accumulates.
        activation_bytes: The new storage behind its outputs. A view has none.
        call: The number of the module call that it belongs to, in order of entry.
        settings: An op's plain arguments. For a layer of your own, the ops inside it.
        weights: The parameters that an op reads.
        uncounted: Work without a formula, which makes `macs` a lower bound.
        bookkeeping: Whether it only rearranges, casts or builds a mask, so that views hide it.
        remark: What its row says of it besides.
        line: The `file` and the `number` of the line that took the step. `location` writes it out.
        ops: For a layer of your own, the ops inside its `forward`, with their shapes and lines.
        arguments: All of an op's arguments as text, with `$` for each tensor.
        operands: For each `$`: the name of a step, with `[1]` for the second of its results, or
            `self.` and the path of a tensor that the model holds. It is empty for any other tensor.
        seconds, backward_seconds: With `time=True`, its median time, and that of its way back.
        saved_bytes: In the summary of a memory report, what it saves for the backward pass.
        does_nothing: Whether it is a layer that returns its input, as dropout does in eval mode.
    """

    name: str
    kind: Kind
    type: str
    module: str
    sources: tuple[str, ...] = ()
    inputs: tuple[TensorInfo, ...] = ()
    outputs: tuple[TensorInfo, ...] = ()
    macs: int = 0
    activation_bytes: int = 0
    call: int = 0
    settings: str = ""
    weights: tuple[str, ...] = ()
    uncounted: tuple[str, ...] = ()
    bookkeeping: bool = False
    remark: str = ""
    line: SourceLine | None = None
    ops: tuple[Node, ...] = ()
    arguments: tuple[str, ...] = ()
    operands: tuple[str, ...] = ()
    seconds: float | None = None
    backward_seconds: float | None = None
    saved_bytes: int | None = None
    does_nothing: bool = False

    @property
    def location(self) -> str:
        """The line that took the step, as `model.py:12`. If values were kept, its code follows.

        It is in your own code if any led to the step, or else in a library's, or else in torch's.
        """
        return str(self.line or "")


@dataclass(frozen=True, slots=True)
class Nonfinite:
    """The node at which a NaN or an infinity first arose."""

    node: str
    phase: Phase
    is_scaled: bool = False  # by a GradScaler, which expects some overflows


@dataclass(frozen=True, slots=True)
class Duration:
    """A median, and half the distance between the quartiles. One run has no spread."""

    seconds: float
    spread: float | None


@dataclass(frozen=True, slots=True)
class Timing:
    """The times of plain passes of so many `examples`, and where they were measured."""

    forward: Duration
    backward: Duration | None
    runs: int
    device: str
    threads: int
    examples: int


@dataclass(frozen=True, slots=True)
class Axis:
    """A named axis, and its size in the pass."""

    name: str
    size: int


@dataclass(frozen=True, slots=True)
class Experts:
    """In this module a token visits `chosen` of `count` experts, which together have `params`."""

    module: str
    count: int
    chosen: int | None  # None if we could not see the choice
    params: int


@dataclass(frozen=True, slots=True)
class Graph:
    """All that is known of a model. `modules[0]` is the root, and `calls[0]` is its call."""

    modules: tuple[Module, ...]
    calls: tuple[Call, ...] = ()
    nodes: tuple[Node, ...] = ()
    origin: Origin = "structure"
    peak_bytes: int | None = None
    tracer: Literal["fx", "hooks"] | None = None
    executed: bool = False
    guessed: bool = False
    notes: tuple[Message, ...] = ()
    nonfinite: Nonfinite | None = None
    no_gradient: tuple[tuple[str, str], ...] = ()
    asides: tuple[Message, ...] = ()  # notes that a reader can do nothing about, so are not printed
    cache_bytes: int | None = None
    experts: tuple[Experts, ...] = ()
    axes: tuple[Axis, ...] = ()
    shapes_hold: tuple[Span, ...] = ()  # where the tensors' `axes` are true
    formulas: tuple[Formula, ...] = ()
    alarms: tuple[Finding, ...] = ()
    timing: Timing | None = None
    snapshots: Snapshots | None = field(default=None, compare=False, repr=False)

    @property
    def measured(self) -> bool:
        """Whether a forward pass was followed, so that MACs and activations are known."""
        return self.origin in ("forward", "scan")

    def with_notes(self, *notes: Message) -> Graph:
        """The same graph with these notes after its own."""
        return replace(self, notes=(*self.notes, *notes))

    def total(self, field: Literal["seconds", "backward_seconds", "saved_bytes"]) -> float:
        """The sum of a figure over all steps, and over what the calls have besides."""
        return sum(getattr(each, field) or 0 for each in (*self.nodes, *self.calls))

    def without_times(self) -> Graph:
        """The same graph as if it had not been timed."""
        if self.timing is None:
            return self
        return replace(
            self,
            nodes=tuple(replace(n, seconds=None, backward_seconds=None) for n in self.nodes),
            calls=tuple(replace(c, seconds=None, backward_seconds=None) for c in self.calls),
            notes=tuple(note for note in self.notes if note.kind != "timing"),
            timing=None,
        )

    def has_note(self, kind: MessageKind) -> bool:
        return any(note.kind == kind for note in self.notes)

    @property
    def note_texts(self) -> tuple[str, ...]:
        """The notes that are printed with the summary, as sentences."""
        return tuple(map(str, self.notes))

    @property
    def is_only_weights(self) -> bool:
        """Whether it was read from a file of weights, which does not say what is trainable."""
        return self.modules[0].training is None and not self.nodes

    @property
    def macs_exact(self) -> bool:
        """Whether the MACs are known, and neither a lower bound nor an estimate."""
        return self.measured and not self.guessed and not self.has_uncounted_work

    @property
    def has_uncounted_work(self) -> bool:
        """Whether some work has no formula, so that the MACs are a lower bound."""
        return any(node.uncounted for node in self.nodes)

    @property
    def active_params(self) -> int | None:
        """All parameters but those of the experts that a token does not visit, if that is known."""
        if self.origin != "forward" or any(bank.chosen is None for bank in self.experts):
            return None
        idle = sum(e.params // e.count * (e.count - (e.chosen or 0)) for e in self.experts)
        return sum(weight.count for weight in self.distinct_weights()) - idle

    @property
    def alarmed_nodes(self) -> set[str]:
        names = {name for alarm in self.alarms for name in alarm.nodes}
        return names | {self.nonfinite.node} if self.nonfinite else names

    def ends(self, kind: Literal["input", "output"]) -> tuple[TensorInfo, ...]:
        """The tensors that go into the model, or come out of it."""
        return tuple(t for node in self.nodes if node.kind == kind for t in node.outputs)

    def distinct_weights(self) -> list[Weight]:
        return [w for module in self.modules for w in module.weights if w.shared_with is None]


def _restore(record: Any, values: list[object]) -> None:
    """Unpickle a record, from a list of its values in the order of its fields.

    Fields that were appended since it was pickled get their defaults. Older pickles have text in
    place of a node's line and a graph's notes.
    """
    record.__init__(*values)
    if isinstance(record, Node) and isinstance(record.line, str):
        object.__setattr__(record, "line", SourceLine.from_saved(record.line))
    if isinstance(record, Graph):
        notes = tuple(Message("saved", note) for note in record.notes)
        object.__setattr__(record, "notes", notes)


Alarm = Finding  # its name in older pickles
_PICKLED = Thumbnail, Stats, TensorInfo, Weight, Module, Call, Node, Nonfinite, Finding, Span, Graph
for _record in _PICKLED:
    setattr(_record, "__setstate__", _restore)  # noqa: B010
