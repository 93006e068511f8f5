// Names come from datasets and trainers: they only ever enter the page as text.
export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

// Text that is written again loses its selection, even if it is the same.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Gives `parent` one child for each key, in order. Those that it has already are left in place.
export function keyedChildren(parent, keys, make) {
  const old = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  for (const [key, child] of old) if (!keys.includes(key)) child.remove();
  return keys.map((key, at) => {
    const child = old.get(key) ?? make(at);
    child.dataset.key = key;
    if (parent.children[at] !== child) parent.insertBefore(child, parent.children[at] ?? null);
    return child;
  });
}

// A row is known by its columns that have `classes`, and keeps its cells from one second to the next.
export function fillTable(table, columns, rows, classes) {
  const cell = (tag, column, ...text) => {
    const node = element(tag, classes[column] ?? "", ...text);
    node.dataset.column = column;
    return node;
  };
  keyedChildren(table.tHead, ["head"], () => element("tr", "", ...columns.map((each) => cell("th", each, each))));
  const counts = new Map();
  const keys = rows.map((cells) => {
    const names = JSON.stringify(cells.filter((_, at) => classes[columns[at]]));
    counts.set(names, (counts.get(names) ?? 0) + 1);
    return names + counts.get(names);
  });
  const lines = keyedChildren(table.tBodies[0], keys, () => element("tr", "", ...columns.map((each) => cell("td", each))));
  lines.forEach((line, number) => rows[number].forEach((text, at) => setText(line.children[at], text)));
  return lines;
}
