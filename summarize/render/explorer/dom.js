// Making elements. Text only ever enters as text, so a module's name cannot become markup.

export function element(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svgElement(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined) continue;
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children.filter(Boolean));
  return node;
}

export function nameOf(row, isOpen) {
  return [
    element("span", { class: "label" }, row.label),
    row.type && element("span", { class: "type" }, row.type),
    row.repeat && element("span", { class: "repeat" }, `×${row.repeat}`),
    row.alarm && element("span", { class: "alarm" }, row.alarm),
    row.holdsAlarm && !isOpen && element("span", { class: "alarm" }, "! inside"),
  ];
}
