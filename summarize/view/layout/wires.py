"""Wires between two ranks of boxes."""

from __future__ import annotations

from typing import NamedTuple


class Wire(NamedTuple):
    """A straight piece of the wire from the row `source`. `x` and `y` are its top left end."""

    source: int
    x: int
    y: int
    length: int
    vertical: bool


def route(wires: list[Wire], pins: dict[int, int], targets: dict[int, list[int]], top: int) -> int:
    """Add wires from one rank to the next, and return the line at which the next rank starts.

    For each source, `pins` has the column in which its wire arrives from above, and `targets` has
    the columns that it must reach. Horizontal pieces that would touch get lines of their own.
    """
    spans = {
        source: (min(pins[source], *xs), max(pins[source], *xs)) for source, xs in targets.items()
    }
    bent = [source for source, (left, right) in spans.items() if left < right]
    # Whichever way wires move, the one ahead turns first, so that they need not cross.
    bent.sort(key=lambda source: -pins[source] if spans[source][1] > pins[source] else pins[source])
    tracks: dict[int, int] = {}
    for source in bent:
        left, right = spans[source]
        blocking = [
            y
            for other, y in tracks.items()
            if spans[other][0] <= right + 1 and left <= spans[other][1] + 1
        ]
        tracks[source] = max(blocking, default=top - 1) + 1
    bottom = max(tracks.values(), default=top - 1) + 1
    for source, xs in targets.items():
        turn = tracks.get(source, top - 1)
        wires.append(Wire(source, pins[source], top - 1, turn - top + 1, True))
        wires.append(
            Wire(source, spans[source][0], turn, spans[source][1] - spans[source][0], False)
        )
        wires += [Wire(source, x, turn, bottom - turn, True) for x in xs]
    return bottom
