// The dialog that shows one tensor or record in full.

const dialog = el("dialog", { "aria-labelledby": "detail-title", onclick: ({ target }) => target === dialog && dialog.close() });
const metricSpecs = new Map(supplement.metrics.map((metric) => [metric.name, metric]));

// Where a command has a record of a tensor, a finding leads there.
const comparedRows = new Map();

function openDetail(title, ...content) {
  const close = el("button", { class: "more", onclick: () => dialog.close() }, "Close");
  show(dialog, el("div", {}, el("div", { class: "bar" }, el("h3", { id: "detail-title" }, title), close), content));
  if (!dialog.open) dialog.showModal();
}

const recordFacts = (record) =>
  facts(Object.entries(record).filter(([, value]) => value != null)
    .map(([key, value]) => [key, worded(value, key), metricSpecs.get(key)?.description]));

function histogramsOf(tensor) {
  const { histograms } = tensor.alias_of === null ? tensor : tensor.checkpoint.named.get(tensor.alias_of);
  if (tensor.unread) return aside(`Its values were not read: ${tensor.unread}.`);
  if (!tensor.checkpoint.isMeasured) return aside("This command measures no tensor on its own. `lens analyze` draws histograms.");
  if (!histograms) {
    return aside("The report is too large for every tensor's histograms and metrics. Select this one with --include to see them all.");
  }
  if (histograms.length === 0) return aside("No histogram: it has no finite value, or no analyzer drew one.");
  const holder = el("div", { class: "pair" });
  const draw = (byLogarithm) => show(holder, histograms.map((bins) => histogram(bins, byLogarithm)));
  const toggle = el("input", { type: "checkbox", onchange: () => draw(toggle.checked) });
  return [draw(false), el("label", {}, toggle, "Logarithmic counts")];
}

const findingNotes = (findings) =>
  shortList(findings, 3, ({ severity, rule, message }) => el("p", {}, badge(severity), " ", el("b", {}, rule), " ", message));

function openTensor(tensor) {
  const { name, dtype, shape, bytes, bucket, component, layer, alias_of, part_of, scheme, values, hash } = tensor;
  openDetail(name, report.checkpoints.length > 1 && aside(tensor.checkpoint.target), findingNotes(tensor.findings),
    tensor.findings.map((finding) => damageMaps(finding, (hit) => hit === name || hit === part_of)), histogramsOf(tensor),
    recordFacts({ dtype, shape, bytes, bucket, component, layer, alias_of, part_of, scheme, values }),
    recordFacts(tensor.metrics), hash && aside(el("code", {}, hash)));
}

// A command's record, above the tensor as each of the checkpoints holds it.
function openCompared(row, checkpoints = [], ...more) {
  const sides = checkpoints.map(({ named, target }) => {
    const tensor = named.get(row.name);
    return tensor && [el("h4", {}, `${target}: ${tensor.name}, ${tensor.dtype} ${worded(tensor.shape, "shape")}`), histogramsOf(tensor)];
  });
  openDetail(row.name, findingNotes(row.findings), recordFacts({ ...row.entry, name: null }), more, sides);
}
