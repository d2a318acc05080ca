// The whole graph in small, with a rectangle for what is in sight.

import { element } from "./dom.js";

const [WIDEST, TALLEST, LEAST_SIDE, LEAST_MARK] = [110, 170, 44, 6];

export class Minimap {
  constructor(model, graph, camera) {
    Object.assign(this, { model, graph, camera });
    this.canvas = element("canvas");
    this.mark = element("div", { class: "mark" });
    this.node = element("div", { class: "minimap control", "aria-hidden": "true" }, this.canvas, this.mark);
    this.node.addEventListener("pointerdown", (event) => this.grab(event));
    this.node.addEventListener("pointermove", (event) => {
      if (this.node.hasPointerCapture(event.pointerId)) this.move(event);
    });
  }

  /** The point of the graph under the pointer. */
  pointAt(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return { x: (event.clientX - left) / this.across, y: (event.clientY - top) / this.down };
  }

  /** The rectangle is held where it was pressed. A press beside it fetches its middle. */
  grab(event) {
    const { camera } = this;
    const middle = { x: camera.width / 2, y: camera.height / 2 };
    this.held = event.target === this.mark ? camera.at(this.pointAt(event)) : middle;
    this.node.setPointerCapture(event.pointerId);
    this.move(event);
  }

  move(event) {
    this.camera.show(this.pointAt(event), this.held.x, this.held.y);
  }

  /** A very long graph is squeezed more in length than in width. */
  draw() {
    const { canvas, graph, model } = this;
    const { offsetWidth, offsetHeight } = graph.node;
    const scale = Math.min(WIDEST / offsetWidth, Math.min(TALLEST, this.camera.height / 3) / offsetHeight);
    const [width, height] = [offsetWidth, offsetHeight].map((size) => Math.max(LEAST_SIDE, size * scale));
    [this.across, this.down] = [width / offsetWidth, height / offsetHeight];
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    const pen = canvas.getContext("2d");
    pen.scale(this.across * devicePixelRatio, this.down * devicePixelRatio);
    for (const [id, node] of graph.boxes) {
      const box = graph.rectangle(node);
      pen.fillStyle = model.isFrame(id) ? "#94a3b826" : model.colours[model.rows[id].family];
      pen.fillRect(box.left, box.top, box.width, box.height);
    }
  }

  place() {
    const { x, y, scale, width, height } = this.camera;
    const span = (start, size, ratio, room) => {
      const from = Math.min(Math.max(0, (-start / scale) * ratio), room - LEAST_MARK);
      const to = Math.min(room, ((size - start) / scale) * ratio);
      return [`${from}px`, `${Math.max(LEAST_MARK, to - from)}px`];
    };
    const { style } = this.mark;
    [style.left, style.width] = span(x, width, this.across, this.canvas.clientWidth);
    [style.top, style.height] = span(y, height, this.down, this.canvas.clientHeight);
  }
}
