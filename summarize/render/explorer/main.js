// Puts the parts together, in a shadow root so that page and explorer keep their own styles.

import { detailsPanel } from "./details.js";
import { element } from "./dom.js";
import { banners, colourChoice, searchBox, tabs } from "./header.js";
import { Model } from "./model.js";
import { startingTheme, switchTheme } from "./theme.js";
import { Tree } from "./tree.js";
import { Viewport } from "./viewport.js";
import { Volumes } from "./volumes.js";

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
  const panels = { Graph: new Viewport(model, isPage) };
  if (model.volumes) panels.Volumes = new Volumes(model, isPage);
  const search = searchBox(model);
  const app = element("div", {
    class: `app ${isPage ? "page" : ""}`,
    tabindex: "-1",
    "data-theme": startingTheme(),
    "data-tab": "Graph",
  });
  const button = (text, onclick) => element("button", { onclick }, text);
  app.append(
    element(
      "header",
      {},
      element("h1", {}, element("span", {}, model.title), element("small", {}, model.subtitle)),
      model.volumes && tabs(Object.keys(panels), (title) => app.setAttribute("data-tab", title)),
      search,
      colourChoice(model),
      button("Open all", () => model.openAll(true)),
      button("Close all", () => model.openAll(false)),
      button("Theme", () => switchTheme(app)),
    ),
    banners(model),
    element(
      "main",
      {},
      ...Object.values(panels).map((camera) => camera.panel),
      element("aside", {}, new Tree(model).node, detailsPanel(model)),
    ),
  );
  app.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return; // these are the browser's
    event.stopPropagation(); // a notebook would take the keys for its own commands
    if (event.key === "Escape") model.select(null);
    if (event.defaultPrevented || search.contains(event.target)) return;
    if (event.key === "/") {
      event.preventDefault();
      search.firstChild.select();
      search.firstChild.focus();
    } else if (!event.target.matches("select")) panels[app.dataset.tab].key(event);
  });
  keepFocus(app, model);
  host.dataset.lmSuppressShortcuts = ""; // JupyterLab hears of keys before we do
  host.attachShadow({ mode: "open" }).append(element("style", {}, css), app);
  model.emit("paint");
  if (isPage && window === window.top) app.focus();
}

/** A button that redraws its panel is gone afterwards, and the focus would fall out with it. */
function keepFocus(app, model) {
  let [focused, panel] = [app, app];
  app.addEventListener("focusin", ({ target }) => {
    [focused, panel] = [target, target.closest("div[tabindex]")];
  });
  model.on("paint", () => {
    const isNowhere = [null, document.body].includes(document.activeElement);
    if (focused !== panel && !focused.isConnected && isNowhere) panel.focus({ preventScroll: true });
  });
}
