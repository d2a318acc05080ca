// The picture of feature maps as cuboids. A click on one selects its row; the selection is highlighted.

import { Camera } from "./camera.js";
import { element } from "./dom.js";

export class Volumes extends Camera {
  constructor(model, ownsWheel) {
    const picture = new DOMParser().parseFromString(model.volumes, "image/svg+xml").documentElement;
    super({ node: element("div", { class: "world volumes" }, picture) }, "Volumes", ownsWheel);
    this.node.hidden = true;
    const cuboids = [...picture.querySelectorAll("[data-name]")]
      .map((node) => ({ node, hit: model.index.find(node.dataset.name) }))
      .filter(({ hit }) => hit);
    for (const { node, hit } of cuboids) node.addEventListener("click", () => model.select(hit.id, { hit }));
    model.on("paint", () => {
      const chosen = cuboidsOfSelection(model, cuboids);
      for (const cuboid of cuboids) cuboid.node.classList.toggle("selected", chosen.includes(cuboid));
    });
    this.whenSized(() => this.fit());
  }
}

/** The cuboids inside or around the selected row. In a fold, only those of the copy that was chosen. */
function cuboidsOfSelection(model, cuboids) {
  if (model.selected === null) return [];
  const around = model.lineage(model.selected);
  const near = cuboids.filter(
    ({ hit }) => around.includes(hit.id) || model.lineage(hit.id).includes(around[0]),
  );
  const named = near.filter(({ hit }) => `${model.selectedName}.`.startsWith(`${hit.name}.`));
  return named.length ? named : near;
}
