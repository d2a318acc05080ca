// Finding rows by any name that they stand for: `layers.7.mlp` is folded into `layers.0.mlp`.

export class Index {
  constructor(rows) {
    this.rows = rows;
    this.entries = rows.flatMap((row, id) => {
      const named = (names, isWeight) => names.map((name) => ({ id, name, isWeight, key: keyOf(name) }));
      return [
        ...named([...spelledOut(row.copies), row.name], false),
        ...named((row.weights ?? []).flatMap(spelledOut), true),
      ];
    });
  }

  /** The row of the node, module or weight with exactly this name. */
  find(name) {
    return this.entries.find((entry) => entry.name === name);
  }

  /** One hit for each row, the best first. Whole words leave no room for parts of words. */
  search(query) {
    const wanted = query.trim().toLowerCase();
    const words = (id) => [this.rows[id].type ?? "", ...(this.rows[id].words ?? [])].map(lower);
    const isEnd = ({ name, key }) => [lower(name), key].some((text) => `.${text}`.endsWith(`.${wanted}`));
    const reachesEnd = ({ key }) => key.includes(wanted, key.lastIndexOf(".") - wanted.length + 2);
    const hasWord = ({ id }) => words(id).includes(wanted);
    const rounds = [
      [
        ({ name }) => lower(name) === wanted,
        isEnd,
        (hit) => hasWord(hit) && this.rows[hit.id].alarm,
        hasWord,
      ],
      [reachesEnd, ({ id }) => words(id).some((word) => word.includes(wanted))],
      [({ key }) => key.includes(wanted)],
    ];
    for (const tests of wanted ? rounds : []) {
      const hits = new Map();
      for (const hit of tests.flatMap((test) => this.entries.filter(test))) {
        if (!hits.has(hit.id)) hits.set(hit.id, hit);
      }
      if (hits.size) return [...hits.values()];
    }
    return [];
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
