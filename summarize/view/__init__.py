"""Decides which rows and edges to show, once for all formats. It reads only the records."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from summarize.records.graph import Graph
from summarize.records.view_options import ViewOptions
from summarize.view.dataflow import Dataflow, layers_that_do_nothing, visible_dataflow
from summarize.view.edges import Edge, RowEdges, adjacency, edges_between, named_sources
from summarize.view.focus import as_one_row, focused
from summarize.view.folding import RepeatFolder, average_copies
from summarize.view.loops import Loops
from summarize.view.merging import merge_chains, merge_ops, shorten_lists, unwrapped
from summarize.view.opening import OpeningPlanner, descendants, open_to_depth
from summarize.view.rows import Row, rows_of
from summarize.view.similarity import ValueSimilarity
from summarize.view.tree_builder import TreeBuilder
from summarize.view.tree_item import TreeItem

SCREEN_ROWS = 53  # with a title, totals and a legend, they fill a screen
_SMALL_MODEL_ROWS = 36  # up to here there is room for every step
# A run of this many light ops becomes one row: in any view, and in one that is short of rows.
_LONG_OP_RUN, _SHORT_OP_RUN = 9, 4


@dataclass(frozen=True)
class View:
    """The rows and edges that every format draws.

    `opened` holds the items whose children get rows too. A format that lacks room closes some.
    `hidden_types` are those of the layers that have no row because they do nothing.
    """

    graph: Graph
    options: ViewOptions
    dataflow: Dataflow
    loops: Loops
    root: TreeItem
    opened: frozenset[TreeItem]
    hidden_types: tuple[str, ...] = ()

    def with_all_layers(self) -> View:
        return build_view(self.graph, self.options, all_layers=True) if self.hidden_types else self

    def with_open(self, opened: set[TreeItem] | frozenset[TreeItem]) -> View:
        return replace(self, opened=frozenset(opened))

    def fully_open(self, *, unfolded: bool = False) -> View:
        view = self
        if unfolded:
            view = build_view(self.graph, replace(self.options, fold=False, depth=1))
        return view.with_open({item for item in descendants(view.root) if item.children})

    @cached_property
    def usually_frozen(self) -> bool:
        """Whether most rows with parameters are frozen. If so, the trainable ones are tagged."""
        shown = (child for holder in (self.root, *self.opened) for child in holder.children)
        frozen = [not item.trainable for item in shown if item.params and item not in self.opened]
        return bool(self.root.trainable) and sum(frozen) > max(len(frozen) // 2, 2)

    @cached_property
    def rows(self) -> list[Row]:
        return rows_of(self.root, self.opened, self.graph.modules[0].training, self.usually_frozen)

    @cached_property
    def vertices(self) -> list[int]:
        """The indices of the rows at which edges can start and end."""
        return [index for index, row in enumerate(self.rows) if row.is_vertex]

    @property
    def edges(self) -> dict[Edge, int]:
        """Every edge that leads to a later row, with a step whose output it carries."""
        return self._edges.forward

    @property
    def back_edges(self) -> list[Edge]:
        """The edges from one turn of a loop to the next."""
        return self._edges.back

    @cached_property
    def sources_of(self) -> dict[int, list[int]]:
        return adjacency((target, source) for source, target in self.edges)

    @cached_property
    def back_sources_of(self) -> dict[int, list[int]]:
        """For each row in a loop, the rows that it reads from the turn before."""
        return adjacency((target, source) for source, target in self.back_edges)

    @cached_property
    def named(self) -> set[int]:
        """The rows that get no wires. Each row that reads one of them names it instead."""
        if not self.options.fold:
            return set()
        return named_sources(self.rows, self.vertices, self.dataflow, self.edges, self.sources_of)

    @cached_property
    def wires(self) -> list[Edge]:
        """The edges to draw."""
        return [edge for edge in self.edges if edge[0] not in self.named]

    @cached_property
    def _edges(self) -> RowEdges:
        return edges_between(self.rows, self.dataflow, self.loops, focused=bool(self.options.focus))


def build_view(
    graph: Graph, options: ViewOptions, rows: int = SCREEN_ROWS, *, all_layers: bool = False
) -> View:
    """Build the view that the options ask for. If they give no depth, it has at most `rows`."""
    is_large = sum(not node.bookkeeping for node in graph.nodes) > _SMALL_MODEL_ROWS
    wants_all = all_layers or options != ViewOptions(columns=options.columns)
    hidden = layers_that_do_nothing(graph) if is_large and not wants_all else {}
    dataflow = visible_dataflow(graph, bookkeeping=options.bookkeeping, without=hidden)
    loops = Loops(dataflow)
    root = TreeBuilder(graph, dataflow).root()
    if options.focus:
        root = focused(graph, dataflow, root, options.focus, every_call=not options.fold)
    elif options.depth == 0:
        root = as_one_row(root)
    # A backward graph has no MACs to tell its light ops by.
    may_merge = options.fold and graph.origin != "autograd"
    if options.fold:
        folder = RepeatFolder(
            dataflow, ValueSimilarity(graph, dataflow) if dataflow.has_values else None
        )
        repeats_calls = len({call.module for call in graph.calls}) < len(graph.calls)
        # Recorded values differ from turn to turn, so one row could not show them.
        may_loop = repeats_calls and graph.measured and not dataflow.has_values
        tops = root.children if options.focus else [root]
        for item in tops:
            if may_loop:
                loops.fold(item)
            folder.fold(item)
            if any(item.measured):
                average_copies(item)
    if may_merge and not options.bookkeeping:
        merge_ops(root, dataflow, _LONG_OP_RUN, root.macs / 100)
    # A focused module takes a row of its own, and depth counts from there.
    extra = 1 if options.focus else 0
    if options.depth is not None:
        opened = open_to_depth(root, options.depth + extra)
    elif _fits(root, min(rows, _SMALL_MODEL_ROWS) if may_merge else rows):
        opened = open_to_depth(root, rows)
    else:
        if may_merge:
            merge_ops(root, dataflow, _SHORT_OP_RUN, root.macs / 100)
            merge_chains(root, dataflow)
            shorten_lists(root)
            root = unwrapped(root)
        opened = OpeningPlanner(root).open(rows, 1 + extra, may_shorten=options.fold)
    hidden_types = tuple(dict.fromkeys(hidden.values()))
    return View(graph, options, dataflow, loops, root, frozenset(opened), hidden_types)


def _fits(root: TreeItem, rows: int) -> bool:
    """Whether the tree takes at most `rows` rows when all but its merged rows are open."""
    pending = list(root.children)
    while pending and rows >= 0:
        item = pending.pop()
        rows -= 1
        if not item.is_merged:
            pending += item.shown
    return rows >= 0
