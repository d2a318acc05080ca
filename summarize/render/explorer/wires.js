// The edges: curves from box to box, through the lanes that the layout kept free for them.

import { svgElement } from "./dom.js";
import { TOP } from "./model.js";

/** One for each pair of boxes in sight, and each shape that passes between them. */
export function wiresInSight(model) {
  const wires = new Map();
  for (const edge of model.edges) {
    const [from, to] = edge.slice(0, 2).map((id) => model.visible(id));
    const shape = edge[2][model.lineage(edge[0]).indexOf(from)] ?? edge[2].at(-1);
    const key = `${from}>${to}:${shape}`;
    if (from !== to && !wires.has(key)) wires.set(key, { edge, from, to, shape });
  }
  return [...wires.values()];
}

/** `placed` gives the rectangles of a row's box, of its rank, and of the lanes kept for its wire. */
export function drawWires(model, wires, placed) {
  for (const wire of wires) wire.stops = stopsBetween(model, placed, wire.edge[0], wire.from, wire.to);
  const arrivals = Map.groupBy(wires, (wire) => wire.to);
  const startOf = (wire) => wire.stops.findLast((stop) => stop.isLane) ?? placed.port(wire);
  for (const group of arrivals.values()) group.sort((a, b) => startOf(a).x - startOf(b).x);

  for (const wire of wires) {
    const target = placed.box(wire.to);
    const group = arrivals.get(wire.to);
    const gap = Math.min(18, (target.width - 16) / group.length);
    const straight = group.findIndex((other) => Math.abs(startOf(other).x - target.x) < 2);
    const end =
      target.x +
      gap * (group.indexOf(wire) - (straight < 0 || group.length > 4 ? (group.length - 1) / 2 : straight));
    wire.node = svgElement(
      "g",
      { class: "wire" },
      svgElement("path", { d: pathThrough(placed.port(wire), wire.stops, end, target.top - 5) }),
      svgElement("path", { class: "head", d: `M${end} ${target.top}l-3.5 -6h7z` }),
    );
  }
}

/** Stretches that the wire runs straight down. It bends only in the gaps between ranks. */
function stopsBetween(model, placed, source, from, to) {
  const [up, down] = [model.lineage(from), model.lineage(to)];
  const leaving = up.filter((id) => !down.includes(id));
  const entering = down.filter((id) => !up.includes(id));
  const frames = new Set([...leaving, ...entering].map((id) => model.rows[id].parent ?? TOP));
  const [top, bottom] = [placed.box(from).bottom, placed.box(to).top];
  const lanes = [...frames].flatMap((frame) => placed.lanes(frame, source));
  return [
    ...lanes
      .filter((lane) => lane.top >= top && lane.bottom <= bottom)
      .map((lane) => ({ ...lane, isLane: true })),
    ...leaving.map((id) => ({ leaves: true, top: placed.rank(id).bottom })),
    ...entering.map((id) => ({ enters: true, top: placed.rank(id).top })),
  ].sort((a, b) => a.top - b.top);
}

function pathThrough(source, stops, endX, endY) {
  let [x, y] = [source.x, source.bottom];
  let path = `M${x} ${y}`;
  const downTo = (bottom) => {
    y = Math.max(y, bottom);
    path += `V${y}`;
  };
  const bendTo = (newX, top) => {
    const middle = (y + top) / 2;
    path += `C${x} ${middle} ${newX} ${middle} ${newX} ${top}`;
    [x, y] = [newX, top];
  };
  for (const [at, stop] of stops.entries()) {
    const column = stops.slice(at).find((later) => later.isLane)?.x ?? endX;
    const top = Math.min(stop.top, endY);
    if (!stop.leaves && Math.abs(column - x) > 0.5) bendTo(column, top);
    downTo(stop.isLane ? stop.bottom : top);
  }
  return `${path}V${endY}`;
}
