// The report, with what the supplement and the findings say of each tensor joined to it.

const SEVERITIES = ["error", "warning", "info"];
const rankOf = (severity) => SEVERITIES.indexOf(severity);

// A large report comes in gzip and Base64.
async function unpacked({ textContent }) {
  const letters = atob(textContent), bytes = new Uint8Array(letters.length).map((_, i) => letters.charCodeAt(i));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

function parsed(text) {
  if (!/: -?\d{16,}[,}\n]/.test(text)) return JSON.parse(text);
  // Two 64-bit integers that differ must not read as the same double.
  return JSON.parse(text, (key, value, { source = "" } = {}) =>
    /^(base|other|offset)$/.test(key) && /^-?\d{16,}$/.test(source) ? source : value);
}

const plain = (id) => document.getElementById(id).textContent, isPacked = document.getElementById("packed-report") !== null;
const report = parsed(isPacked ? await unpacked(document.getElementById("packed-report")) : plain("report"));
const supplement = parsed(isPacked ? await unpacked(document.getElementById("packed-supplement")) : plain("supplement"));

report.checkpoints.forEach((checkpoint, position) => {
  checkpoint.tensors.forEach((tensor, i) => {
    Object.assign(tensor, supplement.tensors[position][i], { findings: [], checkpoint });
    if (tensor.bucket === "optimizer") tensor.group = "optimizer";
  });
  checkpoint.named = new Map(checkpoint.tensors.map((tensor) => [tensor.name, tensor]));
  checkpoint.isMeasured = checkpoint.tensors.some(({ metrics }) => Object.values(metrics).some((value) => value !== null));
  // A quantized weight may be stored under other names only.
  for (const tensor of checkpoint.tensors) {
    if (tensor.part_of !== null && !checkpoint.named.has(tensor.part_of)) checkpoint.named.set(tensor.part_of, tensor);
  }
});

const checkpointsByTarget = groupBy(report.checkpoints, (checkpoint) => checkpoint.target);
const findingsByName = new Map();
report.findings.sort((a, b) => rankOf(a.severity) - rankOf(b.severity));
for (const finding of report.findings) {
  for (const name of new Set(finding.tensors)) {
    if (!findingsByName.has(name)) findingsByName.set(name, []);
    findingsByName.get(name).push(finding);
    for (const checkpoint of checkpointsByTarget.get(finding.checkpoint) ?? []) {
      checkpoint.named.get(name)?.findings.push(finding);
    }
  }
}

const worstOf = (row) => row.findings?.[0]?.severity;
const groupOf = (row) => row.group ?? row.component ?? "other";
// What the same tensor of every layer and expert has in common.
const roleOf = (row) => (row.role ??= row.name.replace(/(?<=^|[._/])\d+(?=$|[._/])/g, "*"));

// A command's own record of a tensor, with its place in the model and its findings.
function placed(entry) {
  const tensor = report.checkpoints.find(({ named }) => named.has(entry.name))?.named.get(entry.name);
  const findings = findingsByName.get(entry.name) ?? [];
  return { layer: tensor?.layer, component: tensor?.component, group: tensor?.group, ...entry, findings, entry };
}

// Without the folders and the extension that all of them share.
function shortTargets(targets) {
  const paths = targets.map((target) => target.split("/"));
  let shared = 0;
  while (paths.length > 0 && paths.every((path) => shared < path.length - 1 && path[shared] === paths[0][shared])) shared++;
  const extension = targets.length > 2 && /\.[a-z]+$/.exec(targets[0])?.[0];
  const end = extension && targets.every((target) => target.endsWith(extension)) ? -extension.length : undefined;
  return paths.map((path) => path.slice(shared).join("/").slice(0, end));
}
