// The tensors of a checkpoint, and the page as a whole.

// A view that cannot be drawn must not take the verdict and the findings with it.
function guarded(build) {
  try {
    return build();
  } catch (error) {
    console.error(error);
    return aside(`This part could not be drawn (${error.message}). The report as text is at the end of the page.`);
  }
}

function checkpointView({ isMeasured, tensors, buckets, components, global, metadata }) {
  const metrics = supplement.metrics.map(({ name, description, headline, whole }) =>
    column(name, { of: (row) => row.metrics[name], description, headline, whole, optional: true }));
  // A column or a map of a metric that most tensors lack here would mislead.
  if (tensors.some(({ histograms }) => !histograms)) metrics.splice(0, Infinity, ...metrics.filter(({ headline }) => headline));
  const mapped = metrics.filter(({ headline, whole }) => headline || !whole).sort((a, b) => (b.key === "std") - (a.key === "std"));
  const columns = [column("name"), findingsColumn(), ...optionalColumns("unread", "dtype", "shape", "bytes"),
    ...metrics.filter(({ headline }) => headline), ...optionalColumns("bucket", "component", "scheme", "alias_of"),
    ...metrics.filter(({ headline }) => !headline)];
  return [dataTable("All tensors", tensors, columns, openTensor), heatMap(tensors, mapped, openTensor), treemap(tensors, openTensor),
    isMeasured && folded("Statistics of the model, its buckets and its components", () =>
      [figures(global), groupTable("Buckets", buckets), groupTable("Components", components)]),
    Object.keys(metadata).length > 0 && folded("Metadata", () =>
      recordTable("Metadata", Object.entries(metadata).map(([key, value]) =>
        ({ key, value: typeof value === "string" ? value : JSON.stringify(value) }))))];
}

function tensorsSection() {
  const checkpoints = report.checkpoints.filter(({ tensors }) => tensors.length > 0), holder = el("div");
  if (checkpoints.length === 0) return null;
  const draw = (i) => show(holder, checkpointView(checkpoints[i]));
  const failing = checkpoints.findIndex(({ status }) => status !== "pass");
  const start = failing >= 0 ? failing : checkpoints.length - 1;
  const names = shortTargets(checkpoints.map(({ target }) => target));
  return section("Tensors",
    checkpoints.length > 1 && el("div", { class: "bar" }, chooser("Checkpoint", names, start, draw)), draw(start));
}

function drawPage() {
  const sections = [guarded(findingsSection), guarded(coverageSection), ...commandSections(), guarded(tensorsSection)];
  const themes = ["light dark", "light", "dark"];
  const subject = shortTargets(report.checkpoints.map(({ target }) => target)).at(-1) ?? "";
  document.title = visible(`${report.status.toUpperCase()} · lens ${report.command} ${subject}`);
  fill(document.body, {}, [
    el("nav", {}, el("b", {}, `lens ${report.command}`),
      sections.map((part) => part?.id && el("a", { href: `#${part.id}` }, part.firstChild.textContent) || null),
      chooser("Theme", ["system", "light", "dark"], 0, (i) => (document.documentElement.style.colorScheme = themes[i]))),
    el("main", {}, verdict(), sections,
      el("details", {}, el("summary", {}, "The report as text"), document.getElementById("text")),
      el("footer", { class: "dim" }, `lens ${supplement.version}`)),
    dialog,
  ]);
}

drawPage();
