// Puts the parts together, in a shadow root so that page and explorer keep their own styles.

import { detailsPanel } from "./details.js";
import { element } from "./dom.js";
import { Graph } from "./graph.js";
import { Model } from "./model.js";
import { Tree } from "./tree.js";
import { Viewport } from "./viewport.js";

export function mountAll(css) {
  // Some notebooks put each output in a shadow root of their own.
  const scopes = new Set([document, document.currentScript?.getRootNode() ?? document]);
  for (const host of [...scopes].flatMap((scope) => [...scope.querySelectorAll(".summarize-explorer")])) {
    if (!host.shadowRoot) mount(host, css);
  }
}

function mount(host, css) {
  const model = new Model(JSON.parse(host.dataset.model));
  const isPage = "page" in host.dataset;
  const viewport = new Viewport(model, new Graph(model), isPage);
  const picture = `data:image/svg+xml,${encodeURIComponent(model.volumes)}`;
  const volumes = element(
    "div",
    { class: "volumes", hidden: "" },
    model.volumes && element("img", { src: picture, alt: "Feature maps as blocks" }),
  );
  const search = searchBox(model);
  const app = element("div", { class: `app ${isPage ? "page" : ""}`, "data-theme": startingTheme() });
  const button = (text, onclick) => element("button", { onclick }, text);
  app.append(
    element(
      "header",
      {},
      element("h1", {}, element("span", {}, model.title), element("small", {}, model.subtitle)),
      model.volumes && tabs({ Graph: viewport.node, Volumes: volumes }),
      search,
      colourChoice(model),
      button("Open all", () => model.openAll(true)),
      button("Close all", () => model.openAll(false)),
      button("Theme", () => {
        app.dataset.theme = app.dataset.theme === "dark" ? "light" : "dark";
      }),
    ),
    ...model.alarms.map((alarm) => element("p", { class: "banner" }, alarm)),
    element(
      "main",
      {},
      viewport.node,
      volumes,
      element("aside", {}, new Tree(model).node, detailsPanel(model)),
    ),
  );
  app.addEventListener("keydown", (event) => {
    if (event.key === "Escape") model.select(null);
    if (event.key === "/" && !search.contains(event.target)) {
      event.preventDefault();
      search.firstChild.focus();
    }
    event.stopPropagation(); // a notebook would take the keys for its own commands
  });
  host.attachShadow({ mode: "open" }).append(element("style", {}, css), app);
  model.emit("paint");
}

function startingTheme() {
  const { jpThemeLight, vscodeThemeKind } = document.body.dataset;
  if (jpThemeLight) return jpThemeLight === "true" ? "light" : "dark";
  if (vscodeThemeKind) return vscodeThemeKind.includes("light") ? "light" : "dark";
  return matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
}

function tabs(panels) {
  const buttons = Object.entries(panels).map(([title, panel]) => {
    const choose = () => {
      for (const other of Object.values(panels)) other.hidden = other !== panel;
      for (const tab of buttons) tab.setAttribute("aria-selected", tab.textContent === title);
    };
    return element("button", { role: "tab", "aria-selected": !panel.hidden, onclick: choose }, title);
  });
  return element("div", { role: "tablist" }, ...buttons);
}

function searchBox(model) {
  const count = element("output");
  const input = element("input", {
    type: "search",
    placeholder: "Search name or type",
    "aria-label": "Search",
  });
  input.addEventListener("input", () => {
    model.search(input.value);
    count.textContent = input.value.trim() && `${model.matches.size} found`;
  });
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !model.matches.size) return;
    const ids = event.shiftKey ? [...model.matches].reverse() : [...model.matches];
    model.select(ids[(ids.indexOf(model.selected) + 1) % ids.length], true);
  });
  return element("label", { class: "search" }, input, count);
}

function colourChoice(model) {
  const options = ["kind", "parameters", "MACs", "memory"].map((name) =>
    element("option", {}, `Colour by ${name}`),
  );
  const choice = element("select", { "aria-label": "Colour by" }, ...options);
  choice.addEventListener("change", () => {
    model.measure = choice.selectedIndex ? choice.selectedIndex - 1 : null;
    model.emit("paint");
  });
  return choice;
}
