// The picture of feature maps as blocks. A block selects its row, and shows the selection.

import { Camera } from "./camera.js";
import { element } from "./dom.js";

export class Volumes extends Camera {
  constructor(model, ownsWheel) {
    const picture = new DOMParser().parseFromString(model.volumes, "image/svg+xml").documentElement;
    super({ node: element("div", { class: "world volumes" }, picture) }, "Volumes", ownsWheel);
    this.node.hidden = true;
    const blocks = [...picture.querySelectorAll("[data-name]")]
      .map((node) => ({ node, hit: model.index.find(node.dataset.name) }))
      .filter(({ hit }) => hit);
    for (const { node, hit } of blocks) node.addEventListener("click", () => model.select(hit.id, { hit }));
    model.on("paint", () => {
      const chosen = blocksOfSelection(model, blocks);
      for (const block of blocks) block.node.classList.toggle("selected", chosen.includes(block));
    });
    this.whenSized(() => this.fit());
  }
}

/** Those in it or around it. Of the copies in a fold, only that which it was chosen as. */
function blocksOfSelection(model, blocks) {
  if (model.selected === null) return [];
  const around = model.lineage(model.selected);
  const near = blocks.filter(
    ({ hit }) => around.includes(hit.id) || model.lineage(hit.id).includes(around[0]),
  );
  const named = near.filter(({ hit }) => `${model.selectedName}.`.startsWith(`${hit.name}.`));
  return named.length ? named : near;
}
