// All that is known of the selection, or of the model while nothing is selected.

import { element } from "./dom.js";

const NOT_FINITE = 255;

export function detailsPanel(model) {
  const panel = element("div", { class: "details", "aria-live": "polite" });
  model.on("paint", () => {
    const parts = model.selected === null ? overview(model) : selection(model);
    panel.replaceChildren(...heading(model), ...parts.filter(Boolean));
  });
  model.on("reveal", () => panel.scrollTo(0, 0));
  return panel;
}

function factList(pairs) {
  return element(
    "dl",
    {},
    ...pairs.flatMap(([label, ...value]) => [element("dt", {}, label), element("dd", {}, ...value)]),
  );
}

function heading(model) {
  if (!model.selectedName) return [];
  const { type, alarm } = model.rows[model.selected] ?? {};
  const title = element(
    "h2",
    {},
    element("span", {}, model.selectedName),
    element("span", { class: "type" }, model.selectedHit?.kind ?? type),
    alarm && element("span", { class: "alarm" }, alarm),
  );
  const onclick = () => model.select(null);
  const clear = element("button", { class: "clear", "aria-label": "Deselect", onclick }, "×");
  return [clear, title];
}

function overview(model) {
  return [
    model.selectedHit && element("p", { class: "note" }, `The model itself, ${model.title}, holds it.`),
    model.totalsAreOf && element("h2", {}, model.totalsAreOf),
    factList(model.totals),
    ...model.notes.map((note) => element("p", { class: "note" }, note)),
  ];
}

function selection(model) {
  const row = model.rows[model.selected];
  const { feeds, fed } = model.neighbours();
  const links = (label, role, ids) => {
    const link = (id) =>
      element("button", { class: `link ${role}`, onclick: () => model.select(id) }, model.rows[id].name);
    return ids.size ? [[label, ...[...ids].map(link)]] : [];
  };
  const figures = [
    ...(row.histogram ? [["Histogram", histogram(row.histogram)]] : []),
    ...Object.entries(row.pictures ?? {}).map(([label, picture]) => [label, ...thumbnails(picture)]),
  ];
  const standIn = `The figures and links below are those of ${row.name}, whose row stands for it.`;
  return [
    model.selectedName !== row.name && element("p", { class: "note" }, standIn),
    row.marks && element("p", { class: "note" }, row.marks),
    factList([
      ...figures,
      ...Object.entries(row.facts ?? {}),
      ...links("Fed by", "feeds", feeds),
      ...links("Feeds", "fed", fed),
    ]),
  ];
}

function histogram(counts) {
  const tallest = Math.max(...counts);
  const bars = counts.map((count) =>
    element("i", { style: `height: ${count && Math.max(4, (100 * count) / tallest)}%` }),
  );
  return element("div", { class: "histogram" }, ...bars);
}

function thumbnails({ count, height, width, pixels }) {
  const bytes = atob(pixels);
  return Array.from({ length: count }, (_, index) => {
    const image = new ImageData(width, height);
    for (let at = 0; at < width * height; at++) {
      const grey = bytes.charCodeAt(index * width * height + at);
      image.data.set(grey === NOT_FINITE ? [239, 40, 40, 255] : [grey, grey, grey, 255], 4 * at);
    }
    const canvas = element("canvas", {
      class: "thumbnail",
      width,
      height,
      style: `width: ${count > 4 ? 20 : 56}px`,
    });
    canvas.getContext("2d").putImageData(image, 0, 0);
    return canvas;
  });
}
