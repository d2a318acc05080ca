// Finding rows by any name that they stand for: `layers.7.mlp` is folded into `layers.0.mlp`.

export class Index {
  /** An entry for a parameter or a buffer has that `kind`. If it is the model's own, its id is null. */
  constructor(model) {
    this.model = model;
    const entry = (id, name, kind) => ({ id, name, kind, key: keyOf(name) });
    this.entries = [
      ...model.rows.flatMap((row, id) =>
        [...spelledOut(row.copies), row.name].map((name) => entry(id, name)),
      ),
      ...model.held.flatMap(([id, kind, names]) => spelledOut(names).map((name) => entry(id, name, kind))),
    ];
  }

  /** The row of the node, module or tensor with this name, or else the first row inside it. */
  find(name) {
    return (
      this.entries.find((entry) => entry.name === name) ??
      this.entries.find((entry) => entry.name.startsWith(`${name}.`))
    );
  }

  /** One hit for each row that matches: whole names, whole types, and then parts of either. */
  search(query) {
    const wanted = query.trim().toLowerCase();
    if (!wanted) return [];
    const row = (id) => this.model.rows[id] ?? {};
    const words = (id) => [row(id).type ?? "", ...(row(id).words ?? [])].map(lower);
    const hasWord = ({ id }) => words(id).includes(wanted);
    const hits = new Map();
    const take = (test) => {
      for (const hit of this.entries) if (!hits.has(hit.id) && test(hit)) hits.set(hit.id, hit);
    };
    take(({ name }) => lower(name) === wanted);
    take(({ name, key }) => [lower(name), key].some((text) => `.${text}`.endsWith(`.${wanted}`)));
    take((hit) => hasWord(hit) && row(hit.id).alarm);
    take(hasWord);
    const inName = ({ key }) => key.includes(wanted, key.lastIndexOf(".") - wanted.length + 2);
    const inWord = ({ id }) => words(id).some((word) => word.includes(wanted));
    take((hit) => !row(hit.id).isMerged && inName(hit));
    take((hit) => !row(hit.id).isMerged && inWord(hit));
    // `conv › bn` only repeats its members' names, and a path only repeats the modules around it.
    const holders = new Set([...hits.keys()].flatMap((id) => this.model.lineage(id)));
    const isInHit = ({ id }) => this.model.lineage(id).some((holder) => hits.has(holder));
    take((hit) => (hit.key.includes(wanted) || inWord(hit)) && !holders.has(hit.id) && !isInHit(hit));
    return [...hits.values()];
  }
}

/** Names come as what they all start with, what differs, and what they all end with. */
function spelledOut([start, middles, end] = ["", [], ""]) {
  return middles.map((middle) => start + middle + end);
}

function lower(text) {
  return text.toLowerCase();
}

/** `relu:2` is the second call of `relu`. */
function keyOf(name) {
  return lower(name).replace(/:\d+$/, "");
}
