// A window onto a scene, with pan and zoom. A scene has a `node`, which is as large as it is.

import { element } from "./dom.js";
import { followPointers } from "./pointers.js";

const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

export class Camera {
  /** In a notebook the wheel scrolls the page, unless the scene has the focus. */
  constructor(scene, title, ownsWheel) {
    Object.assign(this, { scene, x: 0, y: 0, scale: 1, onMove: () => {} });
    const button = (text, label, onclick) =>
      element("button", { "aria-label": label, title: label, onclick }, text);
    this.node = element(
      "div",
      {
        class: "viewport",
        tabindex: "0",
        role: "group",
        "aria-label": `${title}: arrows pan, plus and minus zoom, 0 fits`,
      },
      scene.node,
      element(
        "div",
        { class: "zoom control" },
        button("+", "Zoom in", () => this.zoom(1.25)),
        button("−", "Zoom out", () => this.zoom(0.8)),
        button("Fit", "Fit to view", () => this.fit()),
      ),
    );
    followPointers(this.node, {
      drag: (dx, dy) => this.pan(dx, dy),
      pinch: (factor, x, y) => this.zoom(factor, x, y),
    });
    this.node.addEventListener("wheel", (event) => this.wheel(event, ownsWheel), { passive: false });
  }

  get width() {
    return this.node.clientWidth;
  }

  get height() {
    return this.node.clientHeight;
  }

  /** Nothing can be measured while a notebook or another tab keeps it hidden. */
  whenSized(listener) {
    new ResizeObserver(() => this.width && listener()).observe(this.node);
  }

  /** Put a point of the scene at a point of the window. */
  show(point, x, y) {
    [this.x, this.y] = [x - point.x * this.scale, y - point.y * this.scale];
    this.pan(0, 0);
  }

  /** Where a point of the scene is in the window. */
  at({ x, y }) {
    return { x: this.x + x * this.scale, y: this.y + y * this.scale };
  }

  fit() {
    const { offsetWidth, offsetHeight } = this.scene.node;
    this.scale = Math.min(1.5, this.width / offsetWidth, this.height / offsetHeight);
    this.show({ x: offsetWidth / 2, y: offsetHeight / 2 }, this.width / 2, this.height / 2);
  }

  zoom(factor, x = this.width / 2, y = this.height / 2) {
    const ratio = Math.min(3, Math.max(Math.min(0.02, this.scale), this.scale * factor)) / this.scale;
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
    this.onMove();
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
}
