// Pan, zoom and the minimap.

import { element } from "./dom.js";

const MINIMAP = { width: 110, height: 170 };
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

export class Viewport {
  /** In a notebook the wheel scrolls the page, unless the graph has the focus. */
  constructor(model, graph, ownsWheel) {
    Object.assign(this, { model, graph, x: 0, y: 0, scale: 1 });
    this.minimap = element("canvas", { class: "minimap", "aria-hidden": "true" });
    const button = (text, label, act) =>
      element("button", { "aria-label": label, title: label, onclick: act }, text);
    this.node = element(
      "div",
      {
        class: "viewport",
        tabindex: "0",
        role: "group",
        "aria-label": "Graph: arrows pan, plus and minus zoom, 0 fits",
      },
      graph.node,
      this.minimap,
      element(
        "div",
        { class: "zoom" },
        button("+", "Zoom in", () => this.zoom(1.25)),
        button("−", "Zoom out", () => this.zoom(0.8)),
        button("Fit", "Fit to view", () => this.fit()),
      ),
    );
    this.node.addEventListener("pointerdown", (event) => this.drag(event));
    this.node.addEventListener("keydown", (event) => this.key(event));
    this.node.addEventListener("click", (event) => this.dragged && event.stopPropagation(), true);
    this.node.addEventListener(
      "click",
      (event) => event.target.closest(".zoom, .minimap") || model.select(null),
    );
    this.node.addEventListener("wheel", (event) => this.wheel(event, ownsWheel), { passive: false });
    model.on("layout", (id) => this.rebuild(id));
    model.on("paint", () => this.place());
    model.on("reveal", (id) => this.reveal(id));
    // Nothing can be measured while a notebook keeps the output hidden.
    new ResizeObserver(() => this.resized()).observe(this.node);
  }

  resized() {
    if (!this.node.clientWidth) return;
    this.graph.connect();
    this.graph.paint();
    if (!this.started) {
      this.scale = Math.max(0.5, Math.min(1, this.node.clientWidth / this.graph.node.offsetWidth));
      this.x = (this.node.clientWidth - this.graph.node.offsetWidth * this.scale) / 2;
      this.started = true;
    }
    this.place();
  }

  /** The module that opens or closes stays where it is. */
  rebuild(id) {
    const { graph } = this;
    const anchor = () =>
      graph.boxes.has(id) ? graph.rectangle(graph.boxes.get(id)) : { x: graph.node.offsetWidth / 2, top: 0 };
    const before = anchor();
    graph.build();
    if (this.node.clientWidth) graph.connect();
    const after = anchor();
    this.x += (before.x - after.x) * this.scale;
    this.y += (before.top - after.top) * this.scale;
    if (id === undefined) this.y = 0;
  }

  reveal(id) {
    if (!this.graph.boxes.has(id)) return;
    const box = this.graph.rectangle(this.graph.boxes.get(id));
    const [x, y] = [this.x + box.x * this.scale, this.y + box.top * this.scale];
    if (x < 0 || x > this.node.clientWidth) this.x += this.node.clientWidth / 2 - x;
    if (y < 0 || y > this.node.clientHeight - 30) this.y += this.node.clientHeight / 3 - y;
    this.place();
  }

  fit() {
    const [world, { clientWidth, clientHeight }] = [this.graph.node, this.node];
    this.scale = Math.min(1.5, clientWidth / world.offsetWidth, clientHeight / world.offsetHeight);
    this.x = (clientWidth - world.offsetWidth * this.scale) / 2;
    this.y = (clientHeight - world.offsetHeight * this.scale) / 2;
    this.place();
  }

  zoom(factor, x = this.node.clientWidth / 2, y = this.node.clientHeight / 2) {
    const ratio = Math.min(3, Math.max(0.02, this.scale * factor)) / this.scale;
    this.scale *= ratio;
    this.pan((x - this.x) * (1 - ratio), (y - this.y) * (1 - ratio));
  }

  pan(dx, dy) {
    this.x += dx;
    this.y += dy;
    this.place();
  }

  wheel(event, ownsWheel) {
    const zooms = event.ctrlKey || event.metaKey;
    if (!(zooms || ownsWheel || this.node.matches(":focus-within"))) return;
    event.preventDefault();
    const { left, top } = this.node.getBoundingClientRect();
    if (zooms) this.zoom(Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
    else this.pan(-event.deltaX, -event.deltaY);
  }

  key(event) {
    if (event.key in ARROWS) this.pan(...ARROWS[event.key].map((step) => 60 * step));
    else if (event.key === "+" || event.key === "=") this.zoom(1.25);
    else if (event.key === "-") this.zoom(0.8);
    else if (event.key === "0") this.fit();
    else return;
    event.preventDefault();
  }

  drag(start) {
    const origin = { x: this.x - start.clientX, y: this.y - start.clientY };
    const move = (event) => {
      if (start.target === this.minimap) {
        const { left, top } = this.minimap.getBoundingClientRect();
        const ratio = this.scale / this.minimapScale;
        this.x = this.node.clientWidth / 2 - (event.clientX - left) * ratio;
        this.y = this.node.clientHeight / 2 - (event.clientY - top) * ratio;
      } else if (
        this.dragged ||
        Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) > 4
      ) {
        this.dragged = true;
        [this.x, this.y] = [origin.x + event.clientX, origin.y + event.clientY];
      }
      this.place();
    };
    const done = new AbortController();
    this.dragged = false;
    move(start);
    window.addEventListener("pointermove", move, { signal: done.signal });
    for (const end of ["pointerup", "pointercancel"])
      window.addEventListener(end, () => done.abort(), { signal: done.signal });
  }

  place() {
    this.graph.node.style.transform = `translate(${this.x}px, ${this.y}px) scale(${this.scale})`;
    if (this.node.clientWidth) this.drawMinimap();
  }

  drawMinimap() {
    const { graph, minimap, model } = this;
    const [width, height] = [graph.node.offsetWidth, graph.node.offsetHeight];
    this.minimapScale = Math.min(MINIMAP.width / width, MINIMAP.height / height);
    const sharp = this.minimapScale * window.devicePixelRatio;
    Object.assign(minimap, { width: Math.ceil(width * sharp), height: Math.ceil(height * sharp) });
    minimap.style.width = `${width * this.minimapScale}px`;
    const pen = minimap.getContext("2d");
    pen.scale(sharp, sharp);
    for (const [id, node] of graph.boxes) {
      const box = graph.rectangle(node);
      pen.fillStyle = model.isFrame(id) ? "#94a3b826" : model.colours[model.rows[id].family];
      pen.fillRect(box.left, box.top, box.width, box.height);
    }
    Object.assign(pen, {
      strokeStyle: "#3b82f6",
      fillStyle: "#3b82f622",
      lineWidth: 1.5 / this.minimapScale,
    });
    pen.rect(
      ...[-this.x, -this.y, this.node.clientWidth, this.node.clientHeight].map((size) => size / this.scale),
    );
    pen.fill();
    pen.stroke();
  }
}
