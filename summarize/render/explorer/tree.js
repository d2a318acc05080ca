// The tree table, which is also the way round the model from the keyboard.

import { element, nameOf } from "./dom.js";
import { TOP } from "./model.js";

const [NAME_WIDTH, LETTER, PADDING] = [230, 7, 14];

export class Tree {
  constructor(model) {
    this.model = model;
    this.body = element("tbody");
    this.titles = element("tr");
    const table = element(
      "table",
      { role: "treegrid", "aria-label": "Modules" },
      element("thead", {}, this.titles),
      this.body,
    );
    this.node = element(
      "div",
      { class: "tree", tabindex: "0", onkeydown: (event) => this.key(event) },
      table,
    );
    this.build();
    model.on("layout", ({ many }) => {
      this.build();
      if (many && model.selected !== null) this.reveal(model.selected);
    });
    new ResizeObserver(() => {
      if (String(this.columnsThatFit()) === String(this.columns)) return;
      this.build();
      this.paint();
    }).observe(this.node);
    model.on("paint", () => this.paint());
    // A row that was clicked stays where it is, for a second click.
    model.on("reveal", (id, clicked) => clicked === "tree" || this.reveal(id));
  }

  /** Names come first, then the figure that gives the colour, then the others by need. */
  columnsThatFit() {
    const { rows, columns, byNeed, measure } = this.model;
    let room = this.node.offsetWidth - NAME_WIDTH;
    const fitting = [...new Set([measure ?? byNeed[0], ...byNeed])].filter((at) => {
      const longest = (most, id) => Math.max(most, this.model.cell(id, at).length);
      room -= LETTER * [...rows.keys()].reduce(longest, columns[at].title.length) + PADDING;
      return room >= 0 || at === measure;
    });
    return fitting.sort((a, b) => columns[a].place - columns[b].place);
  }

  build() {
    const { scrollTop } = this.node;
    this.columns = this.columnsThatFit();
    const titles = this.columns.map((at) => this.cell("th", at, this.model.columns[at].title));
    this.titles.replaceChildren(element("th", {}, "Layer"), ...titles);
    this.lines = new Map();
    this.body.replaceChildren();
    this.add(TOP, 0);
    this.node.scrollTop = scrollTop;
  }

  cell(tag, at, text) {
    const { columns, measure } = this.model;
    if (at === measure) return element(tag, { class: "number measure" }, text);
    return element(tag, { class: columns[at].isNumber ? "number" : "" }, text);
  }

  add(parent, depth) {
    const { model } = this;
    for (const id of model.children.get(parent)) {
      const row = model.rows[id];
      const isOpen = model.children.get(id).length ? model.opened.has(id) : undefined;
      let arrow = "";
      if (isOpen !== undefined) arrow = isOpen ? "▾" : "▸";
      const marks = row.marks && element("span", { class: "marks" }, row.marks);
      const line = element(
        "tr",
        {
          class: row.kind,
          "data-name": row.name,
          "aria-level": depth + 1,
          "aria-expanded": isOpen,
          onclick: (event) =>
            event.target.matches(".arrow[data-opens]") || model.select(id, { clicked: "tree" }),
          ondblclick: (event) => event.target.matches(".arrow") || model.toggle(id),
        },
        element(
          "td",
          {
            style: `padding-left: ${4 + 14 * depth}px`,
            title: `${row.name} ${row.type ?? ""} ${row.marks ?? ""}`,
          },
          element(
            "div",
            { class: "name" },
            element("span", { class: "arrow", "data-opens": isOpen, onclick: () => model.toggle(id) }, arrow),
            ...nameOf(row, isOpen),
            marks,
          ),
        ),
        ...this.columns.map((at) => this.cell("td", at, model.cell(id, at))),
      );
      this.lines.set(id, line);
      this.body.append(line);
      if (isOpen) this.add(id, depth + 1);
    }
  }

  paint() {
    this.model.paint(this.lines);
    for (const [id, line] of this.lines) line.setAttribute("aria-selected", id === this.model.selected);
  }

  /** Not `scrollIntoView`, which would scroll the notebook too. */
  reveal(id) {
    const { offsetTop, offsetHeight } = this.lines.get(id);
    const lowest = offsetTop + offsetHeight - this.node.clientHeight;
    this.node.scrollTop = Math.min(Math.max(this.node.scrollTop, lowest), offsetTop - 1.5 * offsetHeight);
  }

  key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { model } = this;
    const ids = [...this.lines.keys()];
    const id = model.selected;
    const at = ids.indexOf(id);
    const next = { ArrowDown: ids[at + 1], ArrowUp: ids[Math.max(at - 1, 0)], Home: ids[0], End: ids.at(-1) };
    if (event.key in next) model.select(next[event.key] ?? id);
    else if (id === null) return;
    else if (event.key === "Enter" || event.key === " ") model.toggle(id);
    else if (event.key === "ArrowRight") model.toggle(id, true);
    else if (event.key !== "ArrowLeft") return;
    else if (model.opened.has(id)) model.toggle(id, false);
    else if (model.rows[id].parent !== TOP) model.select(model.rows[id].parent);
    event.preventDefault();
  }
}
