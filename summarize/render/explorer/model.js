// The state that graph, tree and details share: what is open, selected and searched for.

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
    this.opened = new Set(this.rows.flatMap((row, id) => (row.open ? [id] : [])));
    this.selected = null;
    this.matches = new Set();
    this.measure = null;
    this.listeners = { layout: [], paint: [], reveal: [] };
  }

  on(event, listener) {
    this.listeners[event].push(listener);
  }

  emit(event, id) {
    for (const listener of this.listeners[event]) listener(id);
  }

  /** The row, its parent, and so on up to the top level. */
  lineage(id) {
    const ids = [];
    for (; id !== TOP; id = this.rows[id].parent) ids.push(id);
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
    if (this.selected !== null) this.selected = this.visible(this.selected);
    this.emit("layout", id);
    this.emit("paint");
  }

  openAll(open) {
    const holders = [...this.rows.keys()].filter((id) => this.children.get(id).length);
    this.opened = new Set(open ? holders : []);
    if (this.selected !== null) this.selected = this.visible(this.selected);
    this.emit("layout");
    this.emit("paint");
  }

  select(id, reveal = false) {
    this.selected = id;
    if (id !== null && this.visible(id) !== id) {
      for (const holder of this.lineage(id).slice(1)) this.opened.add(holder);
      this.emit("layout");
    }
    this.emit("paint");
    if (reveal && id !== null) this.emit("reveal", id);
  }

  search(query) {
    const wanted = query.trim().toLowerCase();
    const find = (spell, test = () => true) =>
      this.rows.flatMap((row, id) =>
        wanted && test(id) && spell(`${row.name} ${row.type ?? ""}`.toLowerCase()).includes(spell(wanted))
          ? [id]
          : [],
      );
    const exact = find((text) => text);
    // `layers.7.mlp` has no row of its own if it is folded into `layers.0–31`.
    const isFolded = (id) => this.lineage(id).some((holder) => this.rows[holder].repeat);
    this.matches = new Set(exact.length ? exact : find((text) => text.replace(/\d+(–\d+)?/g, "#"), isFolded));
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

  /** Give the elements for rows their colour, and mark selection, neighbours and matches. */
  paint(elements) {
    const { feeds, fed } = this.neighbours();
    const found = new Set([...this.matches].map((id) => this.visible(id)));
    const amount = (id) => (this.rows[id].amounts[this.measure] ?? 0) * (this.rows[id].repeat ?? 1);
    const closed = [...elements.keys()].filter((id) => !this.opened.has(id));
    const most = closed.reduce((largest, id) => Math.max(largest, amount(id)), 1);
    for (const [id, node] of elements) {
      const row = this.rows[id];
      const byKind = this.measure === null;
      const heat = this.opened.has(id) ? 0 : Math.sqrt(amount(id) / most);
      node.style.setProperty("--hue", byKind ? this.colours[row.family] : "var(--heat)");
      node.style.setProperty("--tint", `${byKind ? 14 : Math.round(70 * heat)}%`);
      node.classList.toggle("selected", id === this.selected);
      node.classList.toggle("feeds", feeds.has(id));
      node.classList.toggle("fed", fed.has(id));
      node.classList.toggle("match", found.has(id));
      node.classList.toggle("alarmed", Boolean(row.alarm || (row.holdsAlarm && !this.opened.has(id))));
    }
  }
}
