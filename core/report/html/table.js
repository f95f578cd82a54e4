// A sortable, searchable table that only builds the rows in view.

const ROW_HEIGHT = 28;
const ROWS_IN_VIEW = 18;
const WIDEST_COLUMN = 72;
const WIDTH_SAMPLES = 200;
let tableCount = 0;

const column = (key, more = {}) => ({ key, of: (row) => row[key], ...more });
const findingsColumn = () =>
  column("findings", {
    of: (row) => (row.findings.length ? [...new Set(row.findings.map(({ rule }) => rule))].join(", ") : null),
    order: (row) => (worstOf(row) ? rankOf(worstOf(row)) : null),
    optional: true,
  });

// `layers.2` comes before `layers.10`.
function sortKey(value) {
  if (value == null || typeof value === "number") return value;
  if (Array.isArray(value) && value.every(Number.isInteger)) return value.reduce((a, b) => a * b, 1);
  return worded(value).toLowerCase().replace(/\d+/g, (digits) => digits.padStart(12, "0"));
}

function sortedBy(rows, { of, order = of }, direction) {
  const keyed = rows.map((row) => [sortKey(order(row)), row]);
  // What is undefined stays last in both directions.
  keyed.sort(([a], [b]) => (a == null || b == null ? (a == null) - (b == null) : direction * (a < b ? -1 : +(a > b))));
  return keyed.map(([, row]) => row);
}

function measured(spec, rows) {
  const values = rows.map(spec.of).filter((value) => value != null);
  const isNumeric = values.length > 0 && values.every((value) => typeof value === "number");
  const stride = typeof values[0] === "string" ? 1 : Math.ceil(values.length / WIDTH_SAMPLES);
  const lengths = values.filter((_, i) => i % stride === 0).map((value) => visible(worded(value, spec.key)).length);
  const width = Math.min(WIDEST_COLUMN, greatest([spec.key.length + 2, ...lengths]) + (isNumeric && stride > 1 ? 2 : 0));
  return { ...spec, isNumeric, width, isEmpty: values.length === 0 };
}

function dataTable(title, allRows, specs, onopen) {
  const id = `table${tableCount++}`;
  const columns = specs.map((spec) => measured(spec, allRows)).filter((spec) => !(spec.optional && spec.isEmpty));
  const searched = new Map();
  let ordered = allRows, rows = allRows, active = 0, sorting = null, direction = 1, onlyFlagged = false;

  const body = el("div", { role: "rowgroup", class: "rows" });
  const tally = el("span", { class: "dim tally", role: "status" });
  const search = el("input", { type: "search", placeholder: "Search", "aria-label": `Search ${title}`, oninput: filter });
  const headers = columns.map((spec) =>
    el("div", { role: "columnheader", class: spec.isNumeric && "number" },
      el("button", { title: spec.description, onclick: () => sort(spec) }, spec.key)));
  const grid = el("div", {
    role: "grid", class: "grid", tabindex: 0, "aria-label": title, onscroll: draw, onkeydown: navigate,
    style: {
      "--columns": columns.map(({ width }) => `minmax(${width + 2.5}ch, ${width}fr)`).join(" "),
      "--width": `${sum(columns, ({ width }) => width + 2.5)}ch`,
      "--row": `${ROW_HEIGHT}px`,
      "max-height": `${(ROWS_IN_VIEW + 1) * ROW_HEIGHT}px`,
    },
  }, el("div", { role: "row", class: "head" }, headers), body);

  function rowAt(i) {
    const cells = columns.map(({ key, of, isNumeric }) => {
      const text = worded(of(rows[i]), key);
      const title = text.length > WIDEST_COLUMN && text;
      return el("div", { role: "gridcell", class: isNumeric ? "number" : key === "findings" && "flag", title }, text);
    });
    return el("div", {
      role: "row", id: `${id}-${i}`, class: worstOf(rows[i]), "aria-rowindex": i + 2, "aria-selected": String(i === active),
      style: { top: `${i * ROW_HEIGHT}px` }, onclick: () => open(i),
    }, cells);
  }

  function draw() {
    const first = Math.max(0, Math.floor(grid.scrollTop / ROW_HEIGHT) - 6);
    const count = Math.max(0, Math.min(rows.length - first, ROWS_IN_VIEW + 12));
    show(body, Array.from({ length: count }, (_, i) => rowAt(first + i)));
    grid.setAttribute("aria-activedescendant", `${id}-${active}`);
  }

  function open(i) {
    active = i;
    grid.focus({ preventScroll: true });
    draw();
    onopen(rows[i]);
  }

  function navigate(event) {
    if (event.target !== grid || rows.length === 0) return;
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: ROWS_IN_VIEW, PageUp: -ROWS_IN_VIEW, End: Infinity, Home: -Infinity };
    if (event.key !== "Enter" && !(event.key in steps)) return;
    event.preventDefault();
    if (event.key === "Enter") return open(active);
    active = Math.max(0, Math.min(rows.length - 1, active + steps[event.key]));
    const lowest = (active + 2) * ROW_HEIGHT - grid.clientHeight;
    grid.scrollTop = Math.min(active * ROW_HEIGHT, Math.max(grid.scrollTop, lowest));
    draw();
  }

  function textOf(row) {
    if (!searched.has(row)) {
      const texts = columns.filter(({ isNumeric }) => !isNumeric).map(({ key, of }) => worded(of(row), key));
      searched.set(row, visible(texts.join(" ")).toLowerCase());
    }
    return searched.get(row);
  }

  function filter() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    rows = ordered.filter((row) => (!onlyFlagged || worstOf(row)) && words.every((word) => textOf(row).includes(word)));
    active = 0;
    body.style.height = `${rows.length * ROW_HEIGHT}px`;
    grid.scrollTop = 0;
    grid.setAttribute("aria-rowcount", rows.length + 1);
    show(tally, `${commas(rows.length)} of ${commas(allRows.length)}`);
    draw();
  }

  function sort(spec) {
    direction = spec === sorting ? -direction : spec.isNumeric ? -1 : 1;
    sorting = spec;
    ordered = sortedBy(allRows, spec, direction);
    headers.forEach((header, i) =>
      header.setAttribute("aria-sort", columns[i] !== spec ? "none" : direction > 0 ? "ascending" : "descending"));
    filter();
  }

  const onchange = ({ target }) => {
    onlyFlagged = target.checked;
    filter();
  };
  const flagged = allRows.some(worstOf) && el("label", {}, el("input", { type: "checkbox", onchange }), "With findings");
  if (columns[0]?.key === "name") ordered = sortedBy(sortedBy(allRows, columns[0], 1), findingsColumn(), 1);
  filter();
  return card(title, [tally, flagged, search], grid);
}

// For records of which nothing is known: a column for each key.
function recordTable(title, records) {
  const keys = [...new Set(records.flatMap(Object.keys))];
  const rows = records.map((entry) => ({ entry }));
  const columns = keys.map((key) => column(key, { of: ({ entry }) => entry[key] }));
  return dataTable(title, rows, columns, ({ entry }) => openDetail(title, recordFacts(entry)));
}

const groupTable = (title, groups) =>
  Object.keys(groups).length > 0 &&
  recordTable(title, Object.entries(groups).map(([group, figures]) => ({ group, ...figures })));
