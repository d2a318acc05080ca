"""What to show, decided once for all formats: pure functions of the records."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from summarize.records.graph import Graph
from summarize.records.view_options import ViewOptions
from summarize.view.dataflow import Flow, visible_flow
from summarize.view.edges import Edge, RowEdges, adjacency, edges_between, named_sources
from summarize.view.focus import as_one_row, focused
from summarize.view.folding import Folder
from summarize.view.loops import Loops
from summarize.view.merging import merge_chains, merge_ops, shorten_lists, unwrapped
from summarize.view.opening import Planner, below, open_to_depth
from summarize.view.rows import Row, rows_of
from summarize.view.similarity import Likeness
from summarize.view.tree_builder import Outline
from summarize.view.tree_item import Item

SCREEN_ROWS = 54  # with a title and totals, they fill a screen
_SMALL_MODEL_ROWS = 36  # up to here there is room for every step
_FLOOD, _RUN = 9, 4  # this many ops in a row are counted in any view, and where rows are short


@dataclass(frozen=True)
class View:
    """The rows and edges that every format draws. Only one that lacks room closes some more."""

    graph: Graph
    options: ViewOptions
    flow: Flow
    loops: Loops
    root: Item
    opened: frozenset[Item]

    def with_open(self, opened: set[Item] | frozenset[Item]) -> View:
        return replace(self, opened=frozenset(opened))

    def fully_open(self, *, unfolded: bool = False) -> View:
        view = (
            build_view(self.graph, replace(self.options, fold=False, depth=1)) if unfolded else self
        )
        return view.with_open({item for item in below(view.root) if item.children})

    @cached_property
    def usually_frozen(self) -> bool:
        """Whether most rows with parameters are frozen, so that the others get the mark."""
        shown = (child for holder in (self.root, *self.opened) for child in holder.children)
        frozen = [not item.trainable for item in shown if item.params and item not in self.opened]
        return bool(self.root.trainable) and sum(frozen) > max(len(frozen) // 2, 2)

    @cached_property
    def rows(self) -> list[Row]:
        return rows_of(self.root, self.opened, self.graph.modules[0].training, self.usually_frozen)

    @property
    def edges(self) -> dict[Edge, int]:
        """Every edge that leads down, with a step of the flow whose output it carries."""
        return self._edges.forward

    @property
    def back_edges(self) -> list[Edge]:
        """The edges from one turn of a loop to the next."""
        return self._edges.back

    @cached_property
    def sources_of(self) -> dict[int, list[int]]:
        return adjacency((target, source) for source, target in self.edges)

    @cached_property
    def named(self) -> set[int]:
        """The rows that their readers name, instead of being wired to them."""
        return (
            named_sources(self.rows, self.flow, self.edges, self.sources_of)
            if self.options.fold
            else set()
        )

    @cached_property
    def wires(self) -> list[Edge]:
        """The edges to draw."""
        return [edge for edge in self.edges if edge[0] not in self.named]

    @cached_property
    def _edges(self) -> RowEdges:
        return edges_between(self.rows, self.flow, self.loops, focused=bool(self.options.focus))


def build_view(graph: Graph, options: ViewOptions, rows: int = SCREEN_ROWS) -> View:
    """The view that the options ask for. With no depth given, it has at most so many rows."""
    flow = visible_flow(graph, bookkeeping=options.bookkeeping)
    loops = Loops(flow)
    root = Outline(graph, flow).root()
    if options.focus:
        root = focused(graph, flow, root, options.focus, every_call=not options.fold)
    elif options.depth == 0:
        root = as_one_row(root)
    # A backward graph has no MACs to tell its light ops by.
    merges = options.fold and graph.origin != "autograd"
    if options.fold:
        folder = Folder(flow, Likeness(graph, flow) if flow.has_values else None)
        # With values, each turn of a loop has its own.
        repeats_calls = len({call.module for call in graph.calls}) < len(graph.calls)
        may_loop = repeats_calls and graph.measured and not flow.has_values
        for item in root.children if options.focus else [root]:
            if may_loop:
                loops.fold(item)
            folder.fold(item)
    if merges and not options.bookkeeping:
        merge_ops(root, flow, _FLOOD, root.macs / 100)
    # A focused module takes a row of its own, and depth counts from there.
    extra = 1 if options.focus else 0
    if options.depth is not None:
        opened = open_to_depth(root, options.depth + extra)
    elif _fits(root, min(rows, _SMALL_MODEL_ROWS) if merges else rows):
        opened = open_to_depth(root, rows)
    else:
        if merges:
            merge_ops(root, flow, _RUN, root.macs / 100)
            merge_chains(root, flow)
            shorten_lists(root)
            root = unwrapped(root)
        opened = Planner(root).open(rows, 1 + extra, may_elide=options.fold)
    return View(graph, options, flow, loops, root, frozenset(opened))


def _fits(root: Item, rows: int) -> bool:
    return next(islice(below(root, merged=False), rows, None), None) is None
