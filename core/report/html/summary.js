// What comes first: the verdict, the findings, and what was not read.

function outcome() {
  const counts = SEVERITIES.map((level) => [report.findings.filter(({ severity }) => severity === level).length, level]);
  const parts = counts.filter(([count]) => count > 0).map(([count, level]) => counted(count, level === "info" ? "note" : level));
  const read = sum(report.checkpoints, ({ coverage }) => coverage.tensors_read);
  const all = sum(report.checkpoints, ({ tensor_count }) => tensor_count);
  const found = parts.join(", ") || "No findings";
  if (report.checkpoints.length === 0) return "Nothing could be checked";
  if (report.checkpoints.every(({ coverage }) => coverage.headers_only)) return `${found} in the structure; no weights were read`;
  if (read < all) return `${found}; ${commas(read)} of ${counted(all, "tensor")} read`;
  return all > 0 ? `${found} in ${counted(all, "tensor")}` : found;
}

const verdict = () =>
  el("header", { class: report.status },
    el("h1", {}, badge(report.status), el("span", {}, supplement.verdict ?? outcome())),
    shortList(report.checkpoints, 4, ({ target }) => el("code", {}, target), { class: "names dim" }));

function findingItem(finding, withAdvice) {
  const { named } = checkpointsByTarget.get(finding.checkpoint)[0];
  const open = (name) => (comparedRows.has(name) ? openCompared(comparedRows.get(name)) : openTensor(named.get(name)));
  const link = (name) => (named.has(name)
    ? el("button", { class: "link", onclick: () => open(name) }, name) : el("code", {}, name));
  const place = [
    report.checkpoints.length > 1 && finding.file !== finding.checkpoint && finding.checkpoint, finding.file,
    finding.offset !== null && `byte ${worded(finding.offset)}`, finding.length !== null && `${counted(finding.length, "byte")} long`,
    finding.index && `element ${worded(finding.index, "shape")}`,
  ].filter(Boolean);
  return el("div", { class: "finding" }, shortList(finding.tensors, 4, link, { class: "names" }),
    el("p", {}, finding.message), place.length > 0 && aside(place.join(" · ")), damageMaps(finding),
    withAdvice && adviceOf(finding));
}

const adviceOf = ({ advice }) => advice && el("p", { class: "advice" }, el("b", {}, "What to do "), advice);

function findingsSection() {
  if (report.findings.length + report.errors.length + report.notes.length === 0) return null;
  const groups = [...groupBy(report.findings, ({ severity, rule }) => `${severity} ${rule}`).values()];
  const group = (findings) => {
    const [{ severity, rule, advice }] = findings, isShared = findings.every((finding) => finding.advice === advice);
    return el("div", { class: `card edged ${severity}` },
      el("h3", {}, badge(severity), " ", rule, findings.length > 1 && el("span", { class: "dim" }, ` ×${commas(findings.length)}`)),
      shortList(findings, 3, (finding) => findingItem(finding, !isShared)), isShared && adviceOf(findings[0]));
  };
  return section("Findings",
    report.errors.length > 0 && el("div", { class: "card edged incomplete" }, el("h3", {}, "Could not be checked"),
      shortList(report.errors, 5, (error) => el("p", {}, error))),
    groups.map(group),
    report.notes.length > 0 && el("div", { class: "card edged info" }, el("h3", {}, "Notes"),
      shortList(report.notes, 5, (note) => el("p", {}, note))));
}

function gapsOf({ tensors, coverage, isMeasured }) {
  const unread = [...groupBy(tensors.filter((tensor) => tensor.unread), (tensor) => tensor.unread)];
  const idle = Object.entries(coverage.rules).filter(([, rule]) => rule.not_evaluated > 0 && !coverage.headers_only);
  return [
    ...unread.map(([reason, members]) => `Not read: ${counted(members.length, "tensor")} (${reason}).`),
    coverage.findings_ignored > 0 && `${counted(coverage.findings_ignored, "finding")} ignored by the config or the baseline.`,
    idle.length > 0 && !isMeasured && `Not evaluated on single tensors: ${idle.map(([id]) => id).join(", ")}.`,
    idle.length > 0 && isMeasured && "Not evaluated, for lack of a metric or of peers: " +
      `${idle.map(([id, rule]) => `${id} on ${counted(rule.not_evaluated, "tensor")}`).join(", ")}.`,
    ...coverage.declarations.filter(({ checked }) => !checked).map(({ file, what }) => `Not checked in ${file}: ${what}.`),
    ...coverage.left_out.map(({ file, reason }) => `Left out: ${file} (${reason}).`),
  ].filter(Boolean);
}

function coverageSection() {
  if (report.checkpoints.length === 0) return null;
  const names = shortTargets(report.checkpoints.map(({ target }) => target));
  const titles = ["checkpoint", "status", "format", "size", "parameters", "tensors read", "proven by checksums"];
  const allGaps = report.checkpoints.map(gapsOf), gapSets = allGaps.map((gaps) => new Set(gaps));
  const shared = new Set(allGaps.length > 1 ? allGaps[0].filter((gap) => gapSets.every((gaps) => gaps.has(gap))) : []);
  const notes = (gaps) => gaps.length > 0 &&
    el("tr", {}, el("td", { colspan: titles.length, class: "dim" }, shortList(gaps, 5, (gap) => el("div", {}, gap))));
  const row = (checkpoint, i) => {
    const { status, format, size_bytes, parameter_count, tensor_count, coverage } = checkpoint;
    const proven = [coverage.bytes_checksummed > 0 && byteSize(coverage.bytes_checksummed),
      coverage.sha256_verified.length > 0 && `SHA-256 of ${counted(coverage.sha256_verified.length, "file")}`];
    const cells = [el("code", {}, names[i]), badge(status), format || NONE, byteSize(size_bytes), commas(parameter_count),
      `${commas(coverage.tensors_read)} of ${commas(tensor_count)}`, proven.filter(Boolean).join(", ") || "nothing"];
    return el("tbody", {}, el("tr", {}, cells.map((cell) => el("td", {}, cell))), notes(allGaps[i].filter((gap) => !shared.has(gap))));
  };
  return section("Coverage", el("div", { class: "card scrolls" },
    el("table", {}, el("thead", {}, el("tr", {}, titles.map((title) => el("th", {}, title)))), report.checkpoints.map(row),
      el("tfoot", {}, notes([...shared].map((gap) => `In each · ${gap}`))))));
}
