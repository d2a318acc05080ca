"""Places the boxes and wires of a layered layout on a grid of characters.

A wire is known by its source, which is the index of the row whose output it carries. A port is the
column at which a wire enters or leaves a box, and a pin is the column at which it leaves a rank.

Wires from different sources never share a column between two ranks. So they meet only at right
angles, and a drawing can be read in just one way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from summarize.view.layout.ranks import LayeredLayout, Slot
from summarize.view.layout.wires import Wire, route

_GAP = 1
_MARGIN = 2  # a frame's border and the space inside it
FRAME_WIDTH = 2 * _MARGIN  # what a frame adds to its contents

Size = tuple[int, int]


@dataclass
class Box:
    """A row's box, a frame around other boxes, or a lane, which is a wire that passes a rank.

    A lane has no height. `x` and `y` are relative to the parent, and all else to the box itself.
    """

    row: int | None
    width: int
    height: int
    style: int = 0
    x: int = 0
    y: int = 0
    ports_in: dict[int, int] = field(default_factory=dict)
    ports_out: dict[int, int] = field(default_factory=dict)
    children: list[Box] = field(default_factory=list)
    wires: list[Wire] = field(default_factory=list)
    title_x: int = 0


@dataclass(frozen=True)
class BoxLayout:
    """Turns a layered layout into nested boxes with coordinates.

    `sizes` gives the outer size of a row's box in each style of text, the widest first.
    `title_width` gives the width of a frame's title.
    """

    layers: LayeredLayout
    sizes: Callable[[int], Sequence[Size]]
    title_width: Callable[[int], int]
    centred: bool = False

    def place(self, frame: int | None, room: int) -> Box:
        """Place the contents of a frame, or of the top level for None, aiming at `room` columns."""
        ranks = self.layers.ranks[frame]
        boxes = self._boxes(ranks, room)
        lanes: dict[int, list[int]] = {}
        whole = self._stack(frame, boxes, {}, lanes)
        # A lane that was pushed aside on its way down does better to start where it ended up.
        if any(len(set(columns)) > 1 for columns in lanes.values()):
            outermost = {
                source: max(xs, key=lambda x: abs(x - xs[0])) for source, xs in lanes.items()
            }
            whole = self._stack(frame, boxes, outermost, {})
        self._enclose(whole)
        return whole

    def _stack(
        self,
        frame: int | None,
        ranks: list[list[Box]],
        lane_wishes: dict[int, int],
        lanes: dict[int, list[int]],
    ) -> Box:
        """Put the ranks below each other and wire them. `lanes` receives each lane's columns."""
        whole = Box(frame, 0, 0)
        pins: dict[int, int] = {}
        origins: dict[int, int] = {}
        y = 0 if frame is None else 1
        for slots, boxes in zip(self.layers.ranks[frame], ranks):
            wishes = self._wishes(slots, boxes, pins, origins, lane_wishes)
            self._arrange(slots, boxes, wishes, pins)
            targets = _ports(boxes)
            if boxes is ranks[0]:
                readers = _ports([box for box in boxes if box.height])
                for source, xs in (targets | readers).items():
                    pins[source] = (xs[0] + xs[-1]) // 2 if len(targets) == 1 else xs[0]
                whole.ports_in, origins = dict(pins), dict(pins)
            y = route(whole.wires, pins, targets, y)
            bottom = y + max(box.height for box in boxes)
            pins = {}
            for slot, box in zip(slots, boxes):
                box.y, end = y, y + box.height
                for source, port in box.ports_out.items():
                    pins[source] = box.x + port
                    whole.wires.append(Wire(source, pins[source], end - 1, bottom - end + 1, True))
                    if not slot.passing:
                        origins[source] = pins[source]
                if slot.passing:
                    lanes.setdefault(slot.row, []).append(box.x)
                else:
                    whole.children.append(box)
            y = bottom
        whole.ports_out = pins
        whole.height = y if frame is None else y + 1
        return whole

    def _boxes(self, ranks: list[list[Slot]], room: int) -> list[list[Box]]:
        """Make the boxes of each rank, in the widest style of text at which the rank fits."""
        made = []
        spare = room - 2 * max(sum(slot.passing for slot in rank) for rank in ranks)
        for rank in ranks:
            rows = [slot.row for slot in rank if not slot.passing]
            sizes = [self.sizes(row) for row in rows if row not in self.layers.ranks]
            share = (spare - _GAP * (len(rows) - 1)) // max(len(rows), 1)
            styles = range(len(sizes[0]) if sizes else 1)
            fitting = (s for s in styles if sum(size[s][0] for size in sizes) <= share * len(sizes))
            style = next(fitting, styles[-1])
            made.append([self._box(slot, style, share) for slot in rank])
        # Boxes with a rank to themselves share one width, so that lanes beside them run straight.
        singles = [[box for box in boxes if box.height] for boxes in made]
        lone = [boxes[0] for boxes in singles if len(boxes) == 1 and not boxes[0].children]
        widest = max((box.width for box in lone), default=0)
        for box in lone:
            box.width = widest
            box.ports_out = dict.fromkeys(box.ports_out, widest // 2)
        return made

    def _box(self, slot: Slot, style: int, room: int) -> Box:
        if slot.passing:
            return Box(None, 1, 0, ports_in={slot.row: 0}, ports_out={slot.row: 0})
        if slot.row in self.layers.ranks:
            return self.place(slot.row, room - FRAME_WIDTH)
        width, height = self.sizes(slot.row)[style]
        width = max(width, 4 * len(self.layers.reads(slot)) + 3) | 1  # odd, so it has a middle
        ports = dict.fromkeys(self.layers.gives(slot), width // 2)
        return Box(slot.row, width, height, style, ports_out=ports)

    def _wishes(
        self,
        slots: list[Slot],
        boxes: list[Box],
        pins: dict[int, int],
        origins: dict[int, int],
        lane_wishes: dict[int, int],
    ) -> list[float]:
        """Find the best left edge for each box of a rank: below the middle of what feeds it."""
        wishes: list[float] = []
        for slot, box in zip(slots, boxes):
            sources = [source for source in self.layers.reads(slot) if source in pins]
            if slot.passing:
                wishes.append(lane_wishes.get(slot.row, pins.get(slot.row, 0)))
            elif self.centred or not sources:
                wishes.append(
                    wishes[-1] if wishes and pins and not self.centred else -(box.width // 2)
                )
            else:
                ports = [
                    box.ports_in[source] if box.children else box.width // 2 for source in sources
                ]
                middle = sum(origins[source] - port for source, port in zip(sources, ports)) / len(
                    sources
                )
                straight = [pins[source] - port for source, port in zip(sources, ports)]
                nearest = min(straight, key=lambda x: abs(x - middle))
                wishes.append(nearest if abs(nearest - middle) <= 4 else middle)
        return wishes

    def _arrange(
        self, rank: list[Slot], boxes: list[Box], wishes: list[float], pins: dict[int, int]
    ) -> None:
        """Set each box's x. Lanes, and boxes that nothing feeds, make way for the others."""
        anchored = [not slot.passing and (self.layers.reads(slot) or not pins) for slot in rank]
        weights = [1_000_000 if flag else 1 for flag in anchored]
        lefts = _spread(wishes, [box.width + _GAP for box in boxes], weights)
        owners = {x: source for source, x in pins.items()}
        edge = lefts[0]
        for slot, box, left in zip(rank, boxes, lefts):
            box.x = max(left, edge)
            if slot.passing or box.children:  # the ports of a lane or a frame are already fixed
                while not _is_clear(box, owners):
                    box.x += 1
            else:
                while not self._choose_ports(slot, box, pins, owners):
                    box.x += 1
            edge = box.x + box.width + _GAP

    def _choose_ports(
        self, slot: Slot, box: Box, pins: dict[int, int], owners: dict[int, int]
    ) -> bool:
        """Choose where wires enter the box. Return False if other wires are in the way."""
        centre = box.x + box.width // 2
        sources = sorted(self.layers.reads(slot), key=lambda source: pins.get(source, centre))
        taken: dict[int, int] = {}
        first = box.x + 2
        for at, source in enumerate(sources):  # from left to right, so that wires need not cross
            columns = range(first, box.x + box.width - 2 * (len(sources) - at))
            wish = pins.get(source, centre) if len(sources) > 1 else centre
            nearest = sorted(columns, key=lambda x: abs(x - wish))
            free = (
                x for x in nearest if all(owners.get(x + d, source) == source for d in (-1, 0, 1))
            )
            if (column := next(free, None)) is None:
                return False
            taken[column], first = source, column + 2
        box.ports_in = {source: column - box.x for column, source in taken.items()}
        return True

    def _enclose(self, whole: Box) -> None:
        """Move the contents to start at the margin, and find a place for the title."""
        margin = 0 if whole.row is None else _MARGIN
        left = min([box.x for box in whole.children] + [wire.x for wire in whole.wires])
        right = max([b.x + b.width for b in whole.children] + [wire.x + 1 for wire in whole.wires])
        shift = margin - left
        for box in whole.children:
            box.x += shift
        whole.wires = [
            Wire(source, x + shift, y, n, vertical) for source, x, y, n, vertical in whole.wires
        ]
        whole.ports_in = {source: x + shift for source, x in whole.ports_in.items()}
        whole.ports_out = {source: x + shift for source, x in whole.ports_out.items()}
        whole.width = right - left + 2 * margin
        if whole.row is None:
            return
        needed = self.title_width(whole.row)
        whole.title_x = 2
        for port in sorted(whole.ports_in.values()):
            if port >= whole.title_x + needed:
                break
            whole.title_x = port + 2
        whole.width = max(whole.width, whole.title_x + needed + 1)


def _ports(boxes: list[Box]) -> dict[int, list[int]]:
    """For each source, the columns at which its wire enters the boxes, from left to right."""
    columns: dict[int, list[int]] = {}
    for box in boxes:
        for source, port in box.ports_in.items():
            columns.setdefault(source, []).append(box.x + port)
    return columns


def _is_clear(box: Box, owners: dict[int, int]) -> bool:
    return all(owners.get(box.x + port, source) == source for source, port in box.ports_in.items())


def _spread(wishes: list[float], widths: list[int], weights: list[int]) -> list[int]:
    """Find left edges in order, without overlap, closest to the wishes (isotonic regression)."""
    offsets = list(accumulate(widths, initial=0))
    pools: list[tuple[float, int, int]] = []
    for wish, offset, weight in zip(wishes, offsets, weights):
        level, total, count = wish - offset, weight, 1
        while pools and pools[-1][0] > level:
            other, other_total, other_count = pools.pop()
            level = (level * total + other * other_total) / (total + other_total)
            total, count = total + other_total, count + other_count
        pools.append((level, total, count))
    levels = [round(level) for level, _, count in pools for _ in range(count)]
    return [level + offset for level, offset in zip(levels, offsets)]
