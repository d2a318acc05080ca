// The controls around the panels.

import { element } from "./dom.js";

export function tabs(titles, onChoice) {
  const buttons = titles.map((title, at) => {
    const choose = () => {
      for (const tab of buttons) tab.setAttribute("aria-selected", tab.textContent === title);
      onChoice(title);
    };
    return element("button", { role: "tab", "aria-selected": at === 0, onclick: choose }, title);
  });
  return element("div", { role: "tablist" }, ...buttons);
}

export function searchBox(model) {
  const count = element("output");
  const input = element("input", {
    type: "search",
    placeholder: "Search name or type",
    "aria-label": "Search",
  });
  let at = null;
  input.addEventListener("input", () => {
    model.search(input.value);
    at = null;
    count.textContent = input.value.trim() && `${model.matches.length} found`;
  });
  input.addEventListener("keydown", (event) => {
    const { length } = model.matches;
    if (event.key !== "Enter" || !length) return;
    at = event.shiftKey ? (at || length) - 1 : ((at ?? -1) + 1) % length;
    count.textContent = `${at + 1} of ${length}`;
    model.select(model.matches[at].id, { hit: model.matches[at] });
  });
  return element("label", { class: "search" }, input, count);
}

export function colourChoice(model) {
  const options = model.measures.map(
    ({ name, most }, value) => most && element("option", { value }, `Colour by ${name}`),
  );
  const choice = element(
    "select",
    { "aria-label": "Colour by" },
    element("option", { value: "" }, "Colour by kind"),
    ...options,
  );
  choice.addEventListener("change", () => {
    model.measure = choice.value ? Number(choice.value) : null;
    model.rearrange({}); // the figures in the boxes change, and with them their widths
  });
  return choice;
}

export function legend(model) {
  const node = element("div", { class: "legend", hidden: "" });
  model.on("layout", () => {
    node.hidden = model.measure === null;
    const { ticks = [] } = model.measures[model.measure] ?? {};
    node.replaceChildren(element("i"), ...ticks.map((tick) => element("span", {}, tick)));
  });
  return node;
}

/** Each alarm leads to its place. */
export function banners(model) {
  const lines = model.alarms.map(([text, place]) => {
    const hit = model.index.find(place) ?? model.index.find(place.replace(/\.[^.]*$/, "")); // a buffer
    return element("button", { class: "banner", onclick: () => hit && model.select(hit.id, { hit }) }, text);
  });
  return element("div", { class: "banners" }, ...lines);
}
