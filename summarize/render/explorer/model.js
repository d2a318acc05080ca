// The state that graph, tree and details share: what is open, selected and searched for.

import { Index } from "./search.js";

export const TOP = -1;

export class Model {
  constructor(data) {
    Object.assign(this, data);
    this.children = new Map([[TOP, []]]);
    this.rows.forEach((row, id) => {
      row.label ??= "";
      this.children.set(id, []);
      this.children.get(row.parent).push(id);
    });
    this.index = new Index(this);
    this.opened = new Set(this.rows.flatMap((row, id) => (row.open ? [id] : [])));
    this.selected = null;
    this.hit = null; // which of its names the selection was found by
    this.matches = [];
    this.measure = null;
    this.listeners = { layout: [], paint: [], reveal: [] };
  }

  on(event, listener) {
    this.listeners[event].push(listener);
  }

  emit(event, ...details) {
    for (const listener of this.listeners[event]) listener(...details);
  }

  /** The row, its parent, and so on up to the top level. */
  lineage(id) {
    const ids = [];
    for (let at = id ?? TOP; at !== TOP; at = this.rows[at].parent) ids.push(at);
    return ids;
  }

  isFrame(id) {
    return this.opened.has(id) && id in this.ranks;
  }

  /** The row itself if it is in sight, or else the closed module that hides it. */
  visible(id) {
    return this.lineage(id).findLast((row) => !this.opened.has(row)) ?? id;
  }

  toggle(id, open = !this.opened.has(id)) {
    if (!this.children.get(id).length) return;
    if (open) this.opened.add(id);
    else this.opened.delete(id);
    this.rearrange({ toggled: id });
  }

  openAll(open) {
    const holders = [...this.rows.keys()].filter((id) => this.children.get(id).length);
    this.opened = new Set(open ? holders : []);
    this.rearrange({ many: true });
  }

  /** `change` names the row that was `toggled`, or says that `many` were. */
  rearrange(change) {
    if (this.selected !== null) this.selected = this.visible(this.selected);
    this.emit("layout", change);
    this.emit("paint");
  }

  /** The panels bring the row into sight, except the one in which it was `clicked`. */
  select(id, { clicked, hit } = {}) {
    [this.selected, this.hit] = [id, hit];
    if (id !== null && this.visible(id) !== id) {
      for (const holder of this.lineage(id).slice(1)) this.opened.add(holder);
      this.emit("layout", { many: true });
    }
    this.emit("paint");
    if (id !== null) this.emit("reveal", id, clicked);
  }

  /** The entry by which the selection was found. It may be a tensor of the model's own, without a row. */
  get selectedHit() {
    return this.hit?.id === this.selected ? this.hit : undefined;
  }

  get selectedName() {
    return (this.selectedHit ?? this.rows[this.selected])?.name;
  }

  search(query) {
    this.matches = this.index.search(query);
    this.emit("paint");
  }

  /** The rows in sight that feed the selection, and those that it feeds. */
  neighbours() {
    const found = { feeds: new Set(), fed: new Set() };
    for (const edge of this.edges) {
      const role = this.roleOf(edge);
      if (role) found[role].add(this.visible(edge[role === "feeds" ? 0 : 1]));
    }
    return found;
  }

  roleOf([source, target]) {
    if (this.selected === null) return null;
    const [from, to] = [source, target].map((id) => this.lineage(id).includes(this.selected));
    if (from === to) return null;
    return to ? "feeds" : "fed";
  }

  /** A row's cell. The one that gives the colour counts all the row's copies, as the colour does. */
  cell(id, column) {
    const { cells, times } = this.rows[id];
    return column === this.measure && times && cells[column] ? `${times} × ${cells[column]}` : cells[column];
  }

  /** Colour an element by its amount of the measure, or in the `hue` of its kind if none is chosen. */
  tint(node, amount, hue = "") {
    const byKind = this.measure === null;
    const share = byKind ? 0 : Math.min(1, amount / this.measures[this.measure].most);
    node.style.setProperty("--hue", byKind ? hue : `var(--${share ? "heat" : "wire"})`);
    node.style.setProperty("--tint", `${byKind ? 14 : Math.round(70 * Math.sqrt(share))}%`);
    node.style.setProperty("--share", `${100 * share}%`);
  }

  /** Give the elements for rows their colour, and mark selection, neighbours and matches. */
  paint(elements) {
    const { feeds, fed } = this.neighbours();
    const found = new Set(this.matches.map((hit) => this.visible(hit.id)));
    for (const [id, node] of elements) {
      const row = this.rows[id];
      this.tint(node, row.amounts[this.measure] * (row.times ?? 1), this.colours[row.family]);
      node.classList.toggle("selected", id === this.selected);
      node.classList.toggle("feeds", feeds.has(id));
      node.classList.toggle("fed", fed.has(id));
      node.classList.toggle("match", found.has(id));
      node.classList.toggle("alarmed", Boolean(row.alarm || (row.holdsAlarm && !this.opened.has(id))));
    }
  }
}
