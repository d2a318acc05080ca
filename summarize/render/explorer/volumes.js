// The picture of feature maps as cuboids. They are coloured, marked and selected as the boxes are.

import { Camera } from "./camera.js";
import { element, svgElement } from "./dom.js";

export class Volumes extends Camera {
  constructor(model, ownsWheel) {
    const picture = new DOMParser().parseFromString(model.volumes.picture, "image/svg+xml").documentElement;
    const scene = { node: element("div", { class: "world volumes" }, picture) };
    super(model, scene, { title: "Volumes", legible: 0.6, ownsWheel });
    this.cuboids = [...picture.querySelectorAll("[data-name]")].map((node, at) => ({
      node,
      hit: model.index.find(node.dataset.name),
      amounts: model.volumes.amounts[at],
    }));
    this.named = this.cuboids.filter(({ hit }) => hit);
    for (const { node, hit } of this.named) {
      node.addEventListener("click", (event) => {
        event.stopPropagation();
        model.select(hit.id, { hit, clicked: "volumes" });
      });
    }
    model.on("paint", () => this.paint());
    model.on("reveal", (_, clicked) => clicked === "volumes" || this.reveal());
  }

  resized() {
    if (!this.lastWidth) this.markAlarms();
    super.resized();
  }

  /** The cuboids inside or around a row. In a fold, only those of the copy with this name.
   *  A step without one, such as an activation, belongs to the cuboid before it. */
  cuboidsOf(id, name) {
    const { model } = this;
    const around = model.lineage(id);
    const near = this.named.filter(
      ({ hit }) => around.includes(hit.id) || model.lineage(hit.id).includes(id),
    );
    const same = near.filter(({ hit }) => `${name}.`.startsWith(`${hit.name}.`));
    if (near.length || !model.rows[id]?.shape) return same.length ? same : near;
    return this.named.filter(({ hit }) => hit.id < id).slice(-1);
  }

  get chosen() {
    return this.cuboidsOf(this.model.selected, this.model.selectedName);
  }

  markAlarms() {
    const alarmed = this.model.rows.flatMap((row, id) => (row.alarm ? this.cuboidsOf(id, row.name) : []));
    for (const { node } of new Set(alarmed)) {
      const { x, y, width } = node.getBBox();
      const middle = x + width - 8;
      node.classList.add("alarmed");
      node.append(
        svgElement("circle", { class: "sign", cx: middle, cy: y - 12, r: 9 }),
        svgElement("text", { class: "sign", x: middle, y: y - 7 }, "!"),
      );
    }
  }

  paint() {
    const { model, chosen } = this;
    const found = new Set(model.matches.flatMap(({ id, name }) => this.cuboidsOf(id, name)));
    this.scene.node.classList.toggle("measured", model.measure !== null);
    for (const cuboid of this.cuboids) {
      model.tint(cuboid.node, cuboid.amounts[model.measure]);
      cuboid.node.classList.toggle("selected", chosen.includes(cuboid));
      cuboid.node.classList.toggle("match", found.has(cuboid));
    }
  }

  reveal() {
    const box = this.chosen[0]?.node.getBoundingClientRect();
    const { left, top, right, bottom } = this.node.getBoundingClientRect();
    const gap = (from, to, low, high) => (to < low || from > high ? (low + high - from - to) / 2 : 0);
    if (box) this.pan(gap(box.left, box.right, left + 40, right - 40), gap(box.top, box.bottom, top, bottom));
  }
}
