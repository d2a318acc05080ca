// The graph's panel. It keeps the reader's place, and a size that can be read, as modules open.

import { Camera } from "./camera.js";
import { Graph } from "./graph.js";
import { Minimap } from "./minimap.js";

const LEGIBLE = 0.75;

export class Viewport extends Camera {
  constructor(model, ownsWheel) {
    super(model, new Graph(model), { title: "Graph", legible: LEGIBLE, ownsWheel });
    this.minimap = new Minimap(model, this.scene, this);
    this.node.append(this.minimap.node);
    model.on("layout", (change) => this.rebuild(change));
    model.on("reveal", (id, clicked) => clicked === "graph" || this.reveal(id));
  }

  resized() {
    this.measure();
    this.scene.paint();
    super.resized();
  }

  moved() {
    this.minimap.place();
    this.scene.keepHeadingsRightOf(-this.x / this.scale);
  }

  start() {
    this.scale = this.legibleScale();
    this.show({ x: this.scene.node.offsetWidth / 2, y: 0 }, this.width / 2, 0);
  }

  measure() {
    this.scene.connect();
    this.minimap.draw();
  }

  legibleScale() {
    return Math.max(LEGIBLE, Math.min(1, this.width / this.scene.node.offsetWidth));
  }

  topOf(id) {
    const box = this.scene.rectangle(this.scene.boxes.get(id));
    return { x: box.x, y: box.top };
  }

  isInSight({ x, y }) {
    return x > 0 && x < this.width && y >= 0 && y < this.height - 40;
  }

  /** Redraw, and keep one box in place: the toggled module, the selection, or the first in sight.
   *  A toggled module that is out of sight is fetched, but not behind the reader's back. */
  rebuild({ toggled, many }) {
    const { model, scene } = this;
    const placeOf = (id) => this.at(this.topOf(id));
    const isInFront = getComputedStyle(this.node).visibility === "visible";
    const drawn = [...scene.boxes.keys()].sort((a, b) => a - b);
    const anchor =
      drawn.find((id) => id === toggled && (isInFront || this.isInSight(placeOf(id)))) ??
      drawn.find((id) => id === model.selected && this.isInSight(placeOf(id))) ??
      drawn.find((id) => placeOf(id).y >= 0);
    const before = anchor === undefined ? null : placeOf(anchor);
    scene.build();
    this.measure();
    if (!before) return this.start();
    const id = model.visible(anchor);
    const isSpeck = scene.node.offsetHeight * this.scale < this.height / 2;
    const isLost = id === toggled && (id !== anchor || !this.isInSight(before));
    if (isLost || (this.scale < LEGIBLE && (many || isSpeck))) this.bringIn(id);
    else this.show(this.topOf(id), before.x, before.y);
    if (many) this.fillWindow();
  }

  /** Leave no blank at one end while some of the graph is out of sight at the other. */
  fillWindow() {
    const spare = this.height - this.scene.node.offsetHeight * this.scale;
    this.pan(0, Math.min(Math.max(this.y, Math.min(spare, 0)), Math.max(spare, 0)) - this.y);
  }

  reveal(id) {
    if (!this.scene.boxes.has(id)) return;
    if (this.scale < LEGIBLE || !this.isInSight(this.at(this.topOf(id)))) this.bringIn(id);
  }

  bringIn(id) {
    if (this.scale < LEGIBLE) this.scale = this.legibleScale();
    this.show(this.topOf(id), this.width / 2, this.height / 3);
    this.fillWindow();
  }
}
