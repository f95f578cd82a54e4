// A view for each key that a command adds to the report. Keys without one are shown by their structure.

const optionalColumns = (...keys) => keys.map((key) => column(key, { optional: true }));
const figures = (record, keys = Object.keys(record)) =>
  tiles(keys.filter((key) => record[key] != null).map((key) => [key, worded(record[key], key)]));

function linkedRows(entries) {
  const rows = entries.map(placed);
  for (const row of rows) comparedRows.set(row.name, row);
  return rows;
}

function comparisonView({ total, tensors, components, buckets, atol, rtol }) {
  const rows = linkedRows(tensors);
  const metrics = optionalColumns("rel_l2", "max_abs_diff", "mismatch_count");
  const statuses = ["identical", "close", "changed", "reshaped", "added", "removed"].filter((status) => total[status] > 0);
  const renamed = column("other_name", { of: (row) => (row.other_name === row.name ? null : row.other_name), optional: true });
  const explained = column("explanation", { of: (row) => row.explanation && row.explanation + (row.allowed ? " (allowed)" : ""), optional: true });
  return section("Differences", figures({ ...total, atol, rtol }, [...statuses, "rel_l2", "max_abs_diff", "atol", "rtol"]),
    heatMap(rows, metrics, openCompared),
    dataTable("Compared tensors", rows,
      [column("name"), column("status"), explained, ...metrics, ...optionalColumns("cosine"), findingsColumn(), renamed], openCompared),
    folded("Totals by component and bucket", () => [groupTable("Components", components), groupTable("Buckets", buckets)]));
}

function quantizationView({ total, quantized, tensors, components, patterns }) {
  const rows = linkedRows(tensors);
  const metrics = [column("sqnr_db", { lowIsHot: true, optional: true }), ...optionalColumns("max_abs_diff")];
  const globs = Object.entries(patterns).filter(([, list]) => list.length > 0).map(([status, list]) =>
    [status, shortList(list, 8, (glob) => el("code", {}, glob), { class: "names" })]);
  return section("Quantization", figures({ ...total, sqnr_db: null, "sqnr_db of the quantized": quantized.sqnr_db }),
    card("What was done", null, el("table", {}, globs.map(([status, list]) => el("tr", {}, el("th", {}, status), el("td", {}, list))))),
    heatMap(rows, metrics, openCompared),
    dataTable("Compared weights", rows, [column("name"), column("status"), findingsColumn(), ...optionalColumns("scheme"),
      ...metrics, ...optionalColumns("cosine", "base_dtype", "dtype", "base_bytes", "bytes", "note")], openCompared),
    groupTable("Components", components));
}

function driftView({ steps, last_healthy, left_out }) {
  const labels = shortTargets(steps.map(({ to }) => to)), holder = el("div");
  const checkpointOf = (target) => checkpointsByTarget.get(target)[0];
  const alarms = steps.map(({ to }) => checkpointOf(to).status === "fail");
  const components = [...new Set(steps.flatMap((step) => Object.keys(step.components)))];
  const series = [{ name: "whole model", colour: "var(--text)", values: steps.map((step) => step.rel_l2) },
    ...components.map((name) => ({ name, colour: colourOf(name), values: steps.map((step) => step.components[name]?.rel_l2) }))];
  const metrics = optionalColumns("rel_l2", "max_abs_diff", "changed_count");

  function showStep(i) {
    const { from, to, tensors } = steps[i];
    const rows = tensors.map(placed).map((row) => ({ ...row, findings: row.findings.filter(({ checkpoint }) => checkpoint === to) }));
    const open = (row) => {
      const values = steps.map((step) => step.tensors.find(({ name }) => name === row.name)?.rel_l2);
      openCompared(row, [from, to].map(checkpointOf),
        curves("Its movement", labels, [series[0], { name: "this tensor", colour: "var(--accent)", values }], alarms));
    };
    show(holder, heatMap(rows, metrics, open), dataTable("Movement of each tensor", rows,
      [column("name"), findingsColumn(), column("component"), ...metrics, ...optionalColumns("cosine")], open));
  }

  const start = alarms.includes(true) ? alarms.indexOf(true) : steps.length - 1;
  if (steps.length > 0) showStep(start);
  const names = steps.map(({ from, to }) => shortTargets([from, to]).join(" → "));
  return section("Drift", tiles([["last healthy", last_healthy ?? "none"], ["checkpoints", commas(report.checkpoints.length)]]),
    left_out.length > 0 && aside(`Left out: ${left_out.join(", ")}`),
    card("Movement since the checkpoint before (rel_l2)", null, curves("Drift curves", labels, series, alarms)),
    steps.length > 1 && el("div", { class: "bar" }, chooser("Step", names, start, showStep)), holder);
}

function logitsView({ worst_positions, ...rest }) {
  const choices = (title, top) => el("div", {}, el("h4", {}, title), facts(top.map(({ id, probability }) =>
    [`token ${id}`, [el("meter", { value: probability }), " ", worded(probability)]])));
  const open = (row) => openDetail(`Position ${worded(row.index, "shape")}`, recordFacts({ kl_div: row.kl_div, abs_diff: row.abs_diff }),
    el("div", { class: "pair" }, choices("Reference", row.reference_top5), choices("Other", row.other_top5)));
  const tops = ["reference_top5", "other_top5"].map((key) => column(key, { of: (row) => row[key].map(({ id }) => id).join(" ") }));
  const headlines = ["positions", "disagreement_top1", "tolerance", "mean_kl_div", "max_kl_div", "abs_diff"];
  const others = Object.fromEntries(Object.entries(rest).filter(([key]) => !headlines.includes(key)));
  return section("Logits", figures(rest, headlines), card("Further figures", null, recordFacts(others)), worst_positions.length > 0 &&
    dataTable("Worst positions", worst_positions, [...optionalColumns("position", "index", "kl_div", "abs_diff"), ...tops], open));
}

function treeView({ types, children, bytes, tensor_count, parameter_count, bits_per_parameter }) {
  const branch = (node) => {
    const kind = node.shape && [node.scheme ?? node.dtype, worded(node.shape, "shape"), node.tied_to && `tied to ${node.tied_to}`];
    const label = el("span", { class: "branch" }, el("code", {}, node.name),
      el("span", { class: "dim" }, node.count > 1 && `×${commas(node.count)} `, kind?.filter(Boolean).join(" ")),
      byteSize(node.bytes), el("meter", { value: bytes > 0 ? node.bytes / bytes : 0 }));
    if (node.children.length === 0) return el("div", { class: "leaf" }, label);
    const details = folded(label, () => shortList(node.children, 50, branch));
    details.open = node.bytes > bytes / 4;
    return details;
  };
  return section("Contents", figures({ bytes, tensor_count, parameter_count, bits_per_parameter }),
    card("Modules", null, shortList(children, 50, branch, { class: "tree" })), recordTable("Types", types));
}

function structureView(title, value) {
  if (Array.isArray(value) && value.length > 0 && value.every(isRecord)) return recordTable(title, value);
  if (!isRecord(value)) return card(title, null, el("p", {}, worded(value)));
  const isNested = (item) => isRecord(item) || (Array.isArray(item) && item.some(isRecord));
  const entries = Object.entries(value), plain = entries.filter(([, item]) => !isNested(item));
  if (entries.length > 1 && entries.every(([, item]) => isRecord(item))) return groupTable(title, value);
  return [plain.length > 0 && card(title, null, recordFacts(Object.fromEntries(plain))),
    entries.filter(([, item]) => isNested(item)).map(([key, item]) => structureView(key, item))];
}

function commandSections() {
  const views = new Map([["diff comparison", comparisonView], ["quant quantization", quantizationView],
    ["drift drift", driftView], ["logits logits", logitsView], ["tree tree", treeView]]);
  const { schema, command, status, findings, errors, notes, checkpoints, ...added } = report;
  return Object.entries(added).map(([key, value]) =>
    guarded(() => views.get(`${command} ${key}`)?.(value) ?? section("Results", structureView(key, value))));
}
