// Layers across, and components or their tensors down. A cell shows the most extreme of its tensors.

const MOST_HEAT_COLUMNS = 96;
const MOST_HEAT_ROWS = 48;

function withoutSharedStart(roles) {
  const shared = roles[0].slice(0, roles[0].indexOf("*") + 2);
  return roles.map((role) => (roles.every((other) => other.startsWith(shared) && other !== shared) && shared.length > 1
    ? role.slice(shared.length) : role));
}

// A metric is a column of a table. With `lowIsHot`, its smallest values are the ones to look at.
function heatMap(allRows, allMetrics, onopen) {
  const rows = allRows.filter((row) => row.layer != null && row.alias_of == null);
  const metrics = allMetrics.filter(({ of }) => rows.some((row) => of(row) != null));
  const layers = [...new Set(rows.map((row) => row.layer))].sort((a, b) => a - b);
  if (layers.length < 2 || metrics.length === 0) return null;
  const perCell = Math.ceil(layers.length / MOST_HEAT_COLUMNS), count = Math.ceil(layers.length / perCell);
  const columnOf = new Map(layers.map((layer, i) => [layer, Math.floor(i / perCell)]));
  const components = [...groupBy(rows, groupOf)].sort(([a], [b]) => (a < b ? -1 : 1));
  const roles = components.flatMap(([component, members]) =>
    [...groupBy(members, roleOf)].map(([role, own]) => ({ component, role, members: own })));
  const groupings = [components.map(([component, members]) => ({ component, members }))];
  if (roles.length <= MOST_HEAT_ROWS) {
    withoutSharedStart(roles.map(({ role }) => role)).forEach((role, i) => (roles[i].role = role));
    groupings.push(roles);
  }
  let metric = metrics[0], lines = groupings.at(-1);
  const holder = el("div");

  function cellOf(members) {
    const beats = (a, b) => (metric.lowIsHot ? a < b : Math.abs(a) > Math.abs(b));
    const known = members.filter((row) => metric.of(row) != null);
    const row = known.reduce((best, next) => (beats(metric.of(next), metric.of(best)) ? next : best), known[0] ?? members[0]);
    const flagged = SEVERITIES.slice(0, 2).map((level) => members.find((one) => worstOf(one) === level)).find(Boolean);
    return { row, flagged, value: metric.of(row) };
  }

  function navigate(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -count - 2, ArrowDown: count + 2 }[event.key];
    if (!step) return;
    event.preventDefault();
    const all = [...event.currentTarget.children];
    let at = all.indexOf(event.target) + step;
    while (all[at] && all[at].tagName !== "BUTTON") at += step;
    if (!all[at]) return;
    event.target.tabIndex = -1;
    all[at].tabIndex = 0;
    all[at].focus();
  }

  function draw() {
    const cells = lines.map(({ members }) => {
      const byColumn = groupBy(members, (row) => columnOf.get(row.layer));
      return Array.from({ length: count }, (_, i) => byColumn.has(i) && cellOf(byColumn.get(i)));
    });
    const scale = scaleOf(cells.flat().map((cell) => cell.value).filter((value) => value != null));
    const button = ({ row, flagged, value }) => {
      const heat = value == null ? 0 : metric.lowIsHot ? 1 - scale.place(value) : scale.place(value);
      const finding = flagged ? `; ${flagged.findings[0].rule}${flagged === row ? "" : ` in ${flagged.name}`}` : "";
      return el("button", {
        class: [value == null && "undefined", heat > 0.6 && "hot", flagged && worstOf(flagged)].filter(Boolean).join(" "),
        title: `${row.name}: ${metric.key} ${worded(value, metric.key)}${finding}`, tabindex: -1,
        style: { "--heat": `${100 * heat}%` }, onclick: () => onopen(flagged ?? row),
      }, count <= 14 && value != null && rounded(value, 3));
    };
    const stride = Math.ceil(count / 32);
    const map = el("div", { class: "heat", style: { "--count": count }, onkeydown: navigate },
      el("span"), el("span", { class: "dim" }, "layer"),
      Array.from({ length: count }, (_, i) => el("small", {}, i % stride === 0 && layers[i * perCell])),
      lines.map(({ component, role }, i) => [
        el("b", {}, component !== lines[i - 1]?.component && component), el("code", { title: role }, role),
        cells[i].map((cell) => (cell ? button(cell) : el("span")))]));
    map.querySelector("button").tabIndex = 0;
    const low = scale.hasZero ? 0 : scale.low;
    const ends = metric.lowIsHot ? [scale.high, low] : [low, scale.high];
    show(holder, map, el("p", { class: "legend" },
      el("span", {}, rounded(ends[0]), el("i", { class: "ramp" }), rounded(ends[1]), scale.isLog && " (logarithmic)"),
      map.querySelector(".undefined") && el("span", {}, el("i", { class: "undefined" }), "no value"),
      map.querySelector(".error, .warning") && el("span", {}, "Outlined cells have a finding."),
      el("span", {}, `A cell shows the ${metric.lowIsHot ? "lowest" : "largest"} of its tensors.`)));
  }

  draw();
  return card("Layers by component", [
    chooser("Metric", metrics.map(({ key }) => key), 0, (i) => draw((metric = metrics[i]))),
    groupings.length > 1 && chooser("Rows", ["components", "tensors"], 1, (i) => draw((lines = groupings[i]))),
  ], holder);
}
