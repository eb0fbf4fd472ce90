const PAGE = 20;
const byId = (id) => document.getElementById(id);
const table = byId("runs");
const bytes = Uint8Array.from(atob(table.dataset.columns), (character) => character.charCodeAt(0));
const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
const columns = new Map(await new Response(unpacked).json());
const order = [...columns.get("seed").keys()];
let rows = order;
let page = 0;

const COMPARISONS = {
  "=": (a, b) => a === b,
  "!=": (a, b) => a !== b,
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
};

function condition(term) {
  const [, name, sign, wanted] = term.match(/^(.+?)(!=|<=|>=|=|<|>)(.+)$/) ?? [];
  const values = columns.get(name);
  if (!values) {
    const all = [...columns.values()];
    const text = term.toLowerCase();
    return (row) => all.some((column) => String(column[row] ?? "").toLowerCase().includes(text));
  }
  const compare = COMPARISONS[sign];
  return (row) => {
    const value = values[row];
    if (value === null) return sign === "!=";
    return typeof value === "number" ? compare(value, Number(wanted)) : compare(String(value), wanted);
  };
}

function show() {
  const first = page * PAGE;
  const visible = rows.slice(first, first + PAGE);
  table.tBodies[0].replaceChildren();
  for (const row of visible) {
    const line = table.tBodies[0].insertRow();
    for (const values of columns.values()) line.insertCell().textContent = values[row] ?? "–";
  }
  const span = `${first + 1}–${first + visible.length} of ${rows.length.toLocaleString("en")}`;
  byId("shown").textContent = rows.length ? span : "No run matches";
  byId("previous").disabled = page === 0;
  byId("next").disabled = first + PAGE >= rows.length;
}

function filter() {
  const conditions = byId("filter").value.split(/\s+/).filter(Boolean).map(condition);
  rows = order.filter((row) => conditions.every((holds) => holds(row)));
  page = 0;
  show();
}

function sort(heading, values) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.children) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const keys = values.map((value) => (value === "inf" ? Infinity : value === "-inf" ? -Infinity : value));
  order.sort((i, j) => (keys[i] === null) - (keys[j] === null) || sign * ((keys[i] > keys[j]) - (keys[i] < keys[j])));
  filter();
}

for (const [name, values] of columns) {
  const heading = table.tHead.rows[0].appendChild(document.createElement("th"));
  heading.appendChild(document.createElement("button")).textContent = name;
  heading.onclick = () => sort(heading, values);
}
byId("filter").oninput = filter;
byId("previous").onclick = () => show(page--);
byId("next").onclick = () => show(page++);
filter();
