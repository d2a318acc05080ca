// A window onto a scene, with pan and zoom. A scene has a `node`, which is as large as it is.

import { element } from "./dom.js";
import { legend } from "./header.js";
import { followPointers } from "./pointers.js";

const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

export class Camera {
  /** `legible` is the least scale at which the scene can be read.
   *  In a notebook the wheel scrolls the page, unless the scene has the focus. */
  constructor(model, scene, { title, legible, ownsWheel }) {
    Object.assign(this, { model, scene, legible, x: 0, y: 0, scale: 1 });
    const button = (text, label, onclick) =>
      element("button", { "aria-label": label, title: label, onclick }, text);
    this.node = element(
      "div",
      {
        class: "viewport",
        tabindex: "0",
        role: "group",
        "aria-label": `${title}: arrows pan, plus and minus zoom, 0 fits, 1 is full size`,
        onclick: (event) => event.target.closest(".control") || model.select(null),
      },
      scene.node,
    );
    const bar = element(
      "div",
      { class: "bar" },
      button("−", "Zoom out", () => this.zoom(0.8)),
      button("+", "Zoom in", () => this.zoom(1.25)),
      button("Fit", "Fit to view", () => this.fit()),
      button("100%", "Zoom to 100%", () => this.zoomTo(1)),
      legend(model),
    );
    this.panel = element("section", { "data-panel": title }, this.node, bar);
    followPointers(this.node, {
      drag: (dx, dy) => this.pan(dx, dy),
      pinch: (factor, x, y) => this.zoom(factor, x, y),
    });
    this.node.addEventListener("wheel", (event) => this.wheel(event, ownsWheel), { passive: false });
    // Nothing can be measured while a notebook keeps it hidden.
    new ResizeObserver(() => this.width && this.resized()).observe(this.node);
  }

  get width() {
    return this.node.clientWidth;
  }

  get height() {
    return this.node.clientHeight;
  }

  /** A scene that the reader has moved keeps its place. One that they have not starts again. */
  resized() {
    const place = () => String([this.x, this.y, this.scale]);
    if (this.lastWidth && place() !== this.firstPlace) this.pan((this.width - this.lastWidth) / 2, 0);
    else {
      this.start();
      this.firstPlace = place();
    }
    this.lastWidth = this.width;
  }

  start() {
    [this.x, this.y] = [0, 0];
    this.fit(0, 0);
  }

  moved() {}

  /** Put a point of the scene at a point of the window. */
  show(point, x, y) {
    [this.x, this.y] = [x - point.x * this.scale, y - point.y * this.scale];
    this.pan(0, 0);
  }

  /** Where a point of the scene is in the window. */
  at({ x, y }) {
    return { x: this.x + x * this.scale, y: this.y + y * this.scale };
  }

  /** The whole scene, or as much of it as can be read. */
  fit(x, y) {
    const { offsetWidth, offsetHeight } = this.scene.node;
    const whole = Math.min(1.5, this.width / offsetWidth, this.height / offsetHeight);
    this.zoomTo(Math.max(this.legible, whole), x, y);
  }

  /** A scene that is smaller than the window ends up in its middle, and a larger one fills it. */
  zoomTo(scale, x, y) {
    this.zoom(scale / this.scale, x, y);
    const { offsetWidth, offsetHeight } = this.scene.node;
    const settled = (place, spare) => (spare > 0 ? spare / 2 : Math.min(0, Math.max(place, spare)));
    this.x = settled(this.x, this.width - offsetWidth * this.scale);
    this.y = settled(this.y, this.height - offsetHeight * this.scale);
    this.pan(0, 0);
  }

  zoom(factor, x = this.width / 2, y = this.height / 2) {
    const ratio = Math.min(3, Math.max(0.02, this.scale * factor)) / this.scale;
    this.scale *= ratio;
    this.pan((x - this.x) * (1 - ratio), (y - this.y) * (1 - ratio));
  }

  /** Some of the scene always stays in sight. */
  pan(dx, dy) {
    const { offsetWidth, offsetHeight, style } = this.scene.node;
    const within = (place, size, room) => Math.min(Math.max(place, 60 - size * this.scale), room - 60);
    this.x = within(this.x + dx, offsetWidth, this.width);
    this.y = within(this.y + dy, offsetHeight, this.height);
    style.transform = `translate(${this.x}px, ${this.y}px) scale(${this.scale})`;
    this.moved();
  }

  wheel(event, ownsWheel) {
    const zooms = event.ctrlKey || event.metaKey;
    if (!(zooms || ownsWheel || this.panel.matches(":focus-within"))) return;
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
    else if (event.key === "1") this.zoomTo(1);
    else return;
    event.preventDefault();
  }
}
