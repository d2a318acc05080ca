"""Boxes and wires on a grid of characters, from the layered layout.

No two nets ever share a column between two ranks. So wires meet only at right angles, and a
drawing can be read in just one way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from summarize.view.layers import Layers, Slot

_GAP = 1
_MARGIN = 2  # a frame's border and the space inside it

Size = tuple[int, int]


class Wire(NamedTuple):
    """A straight piece of a net, from its top left end."""

    net: int
    x: int
    y: int
    length: int
    vertical: bool


@dataclass
class Block:
    """A box or a frame. `x` and `y` are relative to its parent; all else is relative to itself."""

    row: int | None
    width: int
    height: int
    style: int = 0
    x: int = 0
    y: int = 0
    ports_in: dict[int, int] = field(default_factory=dict)
    ports_out: dict[int, int] = field(default_factory=dict)
    children: list[Block] = field(default_factory=list)
    wires: list[Wire] = field(default_factory=list)
    title_x: int = 0


@dataclass(frozen=True)
class Placer:
    """`sizes` gives a box's outer size in each style, widest first. A frame has a `title_width`."""

    layers: Layers
    sizes: Callable[[int], Sequence[Size]]
    title_width: Callable[[int], int]
    centred: bool = False

    def place(self, frame: int | None, room: int) -> Block:
        ranks = self.layers.ranks[frame]
        whole = Block(frame, 0, 0)
        pins: dict[int, int] = {}
        origins: dict[int, int] = {}
        y = 0 if frame is None else 1
        for rank, blocks in zip(ranks, self._blocks(ranks, room)):
            self._arrange(rank, blocks, pins, origins)
            targets: dict[int, list[int]] = {}
            for block in blocks:
                for net, port in block.ports_in.items():
                    targets.setdefault(net, []).append(block.x + port)
            if rank is ranks[0]:
                pins = {
                    net: (xs[0] + xs[-1]) // 2 if len(targets) == 1 else xs[0]
                    for net, xs in targets.items()
                }
                whole.ports_in, origins = dict(pins), dict(pins)
            y = _route(whole.wires, pins, targets, y)
            bottom = y + max(block.height for block in blocks)
            pins = {}
            for slot, block in zip(rank, blocks):
                block.y = y
                for net, port in block.ports_out.items():
                    pins[net] = block.x + port
                    end = y + block.height
                    whole.wires.append(Wire(net, pins[net], end - 1, bottom - end + 1, True))
                    if not slot.passing:
                        origins[net] = pins[net]
                if not slot.passing:
                    whole.children.append(block)
            y = bottom
        whole.ports_out, whole.height = pins, y + (frame is not None)
        self._enclose(whole)
        return whole

    def _blocks(self, ranks: list[list[Slot]], room: int) -> list[list[Block]]:
        made = []
        spare = room - 2 * max(sum(slot.passing for slot in rank) for rank in ranks)
        for rank in ranks:
            rows = [slot.row for slot in rank if not slot.passing]
            boxes = [self.sizes(row) for row in rows if row not in self.layers.ranks]
            share = (spare - _GAP * (len(rows) - 1)) // max(len(rows), 1)
            styles = range(len(boxes[0]) if boxes else 1)
            fitting = (s for s in styles if sum(box[s][0] for box in boxes) <= share * len(boxes))
            style = next(fitting, styles[-1])
            made.append([self._block(slot, style, share) for slot in rank])
        # Boxes that have a rank to themselves share one width, so that lanes beside them run straight.
        singles = [[block for block in blocks if block.height] for blocks in made]
        lone = [blocks[0] for blocks in singles if len(blocks) == 1 and not blocks[0].children]
        widest = max((block.width for block in lone), default=0)
        for block in lone:
            block.width = widest
            block.ports_out = dict.fromkeys(block.ports_out, widest // 2)
        return made

    def _block(self, slot: Slot, style: int, room: int) -> Block:
        if slot.passing:
            return Block(None, 1, 0, ports_in={slot.row: 0}, ports_out={slot.row: 0})
        if slot.row in self.layers.ranks:
            return self.place(slot.row, room - 2 * _MARGIN)
        width, height = self.sizes(slot.row)[style]
        width = max(width, 2 * len(self.layers.reads(slot)) + 3) | 1
        return Block(
            slot.row,
            width,
            height,
            style,
            ports_out=dict.fromkeys(self.layers.gives(slot), width // 2),
        )

    def _arrange(
        self, rank: list[Slot], blocks: list[Block], pins: dict[int, int], origins: dict[int, int]
    ) -> None:
        """Set each block's x, as near below its sources as its neighbours allow."""
        wishes: list[float] = []
        for slot, block in zip(rank, blocks):
            nets = [net for net in self.layers.reads(slot) if net in pins]
            offsets = [block.ports_in.get(net, block.width // 2) for net in nets]
            if slot.passing and nets:
                wishes.append(pins[slot.row])
            elif self.centred or not nets:
                wishes.append(
                    wishes[-1] if wishes and pins and not self.centred else -(block.width // 2)
                )
            else:
                middle = sum(origins[net] - offset for net, offset in zip(nets, offsets)) / len(
                    nets
                )
                straight = min(
                    (pins[net] - o for net, o in zip(nets, offsets)), key=lambda x: abs(x - middle)
                )
                wishes.append(straight if abs(straight - middle) <= 4 else middle)
        weights = [1 if slot.passing else 1000 * bool(self.layers.reads(slot)) + 1 for slot in rank]
        lefts = _spread(wishes, [block.width + _GAP for block in blocks], weights)
        owners = {x: net for net, x in pins.items()}
        edge = lefts[0]
        for slot, block, left in zip(rank, blocks, lefts):
            block.x = max(left, edge)
            is_box = not slot.passing and not block.children
            while not (
                self._choose_ports(slot, block, pins, owners)
                if is_box
                else _is_clear(block, owners)
            ):
                block.x += 1
            edge = block.x + block.width + _GAP

    def _choose_ports(
        self, slot: Slot, box: Block, pins: dict[int, int], owners: dict[int, int]
    ) -> bool:
        centre = box.x + box.width // 2
        columns = range(box.x + 2, box.x + box.width - 2)
        nets = sorted(self.layers.reads(slot), key=lambda net: abs(pins.get(net, centre) - centre))
        taken: dict[int, int] = {}
        for net in nets:
            source = pins.get(net, centre)
            wish = source if source in columns and len(nets) > 1 else centre
            if wish != source and len(nets) > 1:
                wish += 2 if source > centre else -2
            by_nearness = sorted(columns, key=lambda x: (abs(x - wish), abs(x - source)))
            free = (
                x
                for x in by_nearness
                if all(
                    owners.get(near, net) == net and near not in taken for near in (x - 1, x, x + 1)
                )
            )
            if (column := next(free, None)) is None:
                return False
            taken[column] = net
        box.ports_in = {net: column - box.x for column, net in taken.items()}
        return True

    def _enclose(self, whole: Block) -> None:
        """Move the contents to start at the margin, and find a place for the title."""
        margin = 0 if whole.row is None else _MARGIN
        left = min([block.x for block in whole.children] + [wire.x for wire in whole.wires])
        right = max([b.x + b.width for b in whole.children] + [wire.x + 1 for wire in whole.wires])
        shift = margin - left
        for block in whole.children:
            block.x += shift
        whole.wires = [
            Wire(net, x + shift, y, n, vertical) for net, x, y, n, vertical in whole.wires
        ]
        whole.ports_in = {net: x + shift for net, x in whole.ports_in.items()}
        whole.ports_out = {net: x + shift for net, x in whole.ports_out.items()}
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


def _is_clear(block: Block, owners: dict[int, int]) -> bool:
    return all(owners.get(block.x + port, net) == net for net, port in block.ports_in.items())


def _spread(wishes: list[float], widths: list[int], weights: list[int]) -> list[int]:
    """Left edges in the given order, without overlap, closest to the wishes (isotonic regression)."""
    offsets = [0]
    for width in widths:
        offsets.append(offsets[-1] + width)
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


def _route(wires: list[Wire], pins: dict[int, int], targets: dict[int, list[int]], top: int) -> int:
    """Wire the pins above to the targets below, each bend on a line of its own. Returns the end."""
    spans = {net: (min(pins[net], *xs), max(pins[net], *xs)) for net, xs in targets.items()}
    bent = [net for net, (left, right) in spans.items() if left < right]
    # Whichever way wires move, the one ahead turns first, so that they need not cross.
    bent.sort(key=lambda net: -pins[net] if spans[net][1] > pins[net] else pins[net])
    tracks: dict[int, int] = {}
    for net in bent:
        left, right = spans[net]
        blocking = [
            y
            for other, y in tracks.items()
            if spans[other][0] <= right + 1 and left <= spans[other][1] + 1
        ]
        tracks[net] = max(blocking, default=top - 1) + 1
    bottom = max(tracks.values(), default=top - 1) + 1
    for net, xs in targets.items():
        turn = tracks.get(net, top - 1)
        wires.append(Wire(net, pins[net], top - 1, turn - top + 1, True))
        wires.append(Wire(net, spans[net][0], turn, spans[net][1] - spans[net][0], False))
        wires += [Wire(net, x, turn, bottom - turn, True) for x in xs]
    return bottom
