// The boxes. Python has given each a rank and an order; CSS places them.

import { element, nameOf, svgElement } from "./dom.js";
import { TOP } from "./model.js";
import { drawWires, wiresInSight } from "./wires.js";

export class Graph {
  constructor(model) {
    this.model = model;
    this.node = element("div", { class: "world" });
    this.build();
    model.on("paint", () => this.paint());
  }

  build() {
    this.boxes = new Map();
    this.rankOf = new Map();
    this.lanes = new Map();
    this.wires = wiresInSight(this.model);
    this.leaving = Map.groupBy(this.wires, (wire) => wire.from);
    this.ports = new Map();
    this.headings = [];
    this.node.classList.toggle("measured", this.model.measure !== null);
    this.svg = svgElement("svg", { class: "wires", "aria-hidden": "true" });
    const empty = element("p", { class: "empty" }, "No dataflow is known. The tree has the modules.");
    this.node.replaceChildren(TOP in this.model.ranks ? this.level(TOP) : empty, this.svg);
  }

  level(frame) {
    const cells = this.model.ranks[frame].flatMap((slots) => {
      const first = slots.findIndex((slot) => slot >= 0);
      const last = slots.findLastIndex((slot) => slot >= 0) + 1;
      const parts =
        first < 0 ? [[], [], slots] : [slots.slice(0, first), slots.slice(first, last), slots.slice(last)];
      return ["left", "middle", "right"].map((side, at) => {
        const cell = element("div", { class: `rank ${side}` });
        cell.append(...parts[at].map((slot) => (slot < 0 ? this.lane(frame, ~slot) : this.box(slot, cell))));
        return cell;
      });
    });
    const level = element("div", { class: "level" });
    for (const cell of cells) level.append(cell);
    return level;
  }

  lane(frame, source) {
    const lane = element("div", { class: "lane" });
    const key = `${frame}:${source}`;
    if (!this.lanes.has(key)) this.lanes.set(key, []);
    this.lanes.get(key).push(lane);
    return lane;
  }

  box(id, cell) {
    const { model } = this;
    const row = model.rows[id];
    const isFrame = model.isFrame(id);
    const stop = (act) => (event) => {
      event.stopPropagation();
      act();
    };
    const toggle =
      id in model.ranks &&
      element(
        "button",
        {
          class: "toggle",
          tabindex: "-1",
          "aria-label": `${isFrame ? "Close" : "Open"} ${row.name}`,
          onclick: stop(() => model.toggle(id)),
          ondblclick: stop(() => {}),
        },
        isFrame ? "−" : "+",
      );
    const figure = this.figure(id, isFrame);
    const heading = element(
      "div",
      { class: "heading", ondblclick: isFrame ? stop(() => model.toggle(id)) : undefined },
      toggle,
      ...nameOf(row, isFrame),
      figure && element("span", { class: "figure" }, figure),
    );
    const box = element(
      "div",
      {
        class: `${isFrame ? "frame" : "box"} ${row.kind}${row.repeat ? " repeated" : ""}`,
        "data-name": row.name,
        onclick: stop(() => model.select(id, { clicked: "graph" })),
        ondblclick: stop(() => isFrame || model.toggle(id)),
      },
      heading,
      isFrame ? this.level(id) : this.portsOf(id),
    );
    this.boxes.set(id, box);
    this.rankOf.set(id, cell);
    return box;
  }

  /** The figure to show in a box: the measure that it is coloured by, or else its parameters. */
  figure(id, isFrame) {
    const { measure, measures } = this.model;
    const text = this.model.cell(id, measure ?? 0);
    return text && (measure !== null || !isFrame) ? `${text} ${measures[measure ?? 0].unit}` : "";
  }

  /** The shapes that leave a box, along its foot. Each wire starts under its own. */
  portsOf(id) {
    const leaving = (this.leaving.get(id) ?? []).toSorted((a, b) => a.edge[0] - b.edge[0]);
    const shapes = leaving.length ? leaving.map((wire) => wire.shape) : [this.model.rows[id].shape];
    const ports = [...new Set(shapes)].filter(Boolean).map((shape) => {
      this.ports.set(`${id}:${shape}`, element("span", { class: "port" }, shape));
      return this.ports.get(`${id}:${shape}`);
    });
    return ports.length && element("div", { class: "ports" }, ...ports);
  }

  /** Where an element lies in the world, whatever the zoom. */
  rectangle(node) {
    const [left, top, width, height] = [node.offsetLeft, node.offsetTop, node.offsetWidth, node.offsetHeight];
    return { left, top, width, height, x: left + width / 2, bottom: top + height };
  }

  /** Slide each frame's heading along its top, so that it is in sight wherever the frame begins. */
  keepHeadingsRightOf(edge) {
    for (const { node, left, slack } of this.headings) {
      node.style.left = `${Math.min(Math.max(0, edge - left), slack)}px`;
    }
  }

  connect() {
    const frames = [...this.boxes].filter(([id]) => this.model.isFrame(id));
    this.headings = frames.map(([, { firstChild: node, offsetLeft: left, offsetWidth }]) => ({
      node,
      left,
      slack: offsetWidth - node.offsetWidth - 12,
    }));
    const box = (id) => this.rectangle(this.boxes.get(id));
    drawWires(this.model, this.wires, {
      box,
      port: ({ from, shape }) => {
        const port = this.ports.get(`${from}:${shape}`) ?? this.boxes.get(from);
        return { x: this.rectangle(port).x, bottom: box(from).bottom };
      },
      rank: (id) => this.rectangle(this.rankOf.get(id)),
      lanes: (frame, source) =>
        (this.lanes.get(`${frame}:${source}`) ?? []).map((lane) => this.rectangle(lane)),
    });
    this.svg.replaceChildren();
    for (const wire of this.wires) this.svg.append(wire.node);
  }

  paint() {
    this.model.paint(this.boxes);
    for (const { edge, node } of this.wires.filter((wire) => wire.node)) {
      const role = this.model.roleOf(edge);
      node.setAttribute("class", `wire ${role ?? ""}`);
      if (role) this.svg.append(node);
    }
  }
}
