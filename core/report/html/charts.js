// Histograms and curves.

// Maps values onto 0 to 1: by their logarithms if they span orders of magnitude, with zero at the bottom.
function scaleOf(values, fromZero = false) {
  const high = greatest(values), positive = least(values.filter((value) => value > 0));
  const isLog = least(values) >= 0 && high / positive > 20;
  const floor = isLog && values.includes(0) ? 0.2 : 0;
  const low = isLog ? positive : least(fromZero ? [0, ...values] : values);
  const bend = isLog ? Math.log : (value) => value / 2;
  const span = bend(high) - bend(low);
  const place = (value) => {
    if (value === 0 && (isLog || span === 0)) return 0;
    return span === 0 ? 0.5 : floor + (1 - floor) * ((bend(value) - bend(low)) / span);
  };
  return { low, high, isLog, place, hasZero: floor > 0 };
}

function roundTicks(low, high, count) {
  const rough = high / count - low / count, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const ticks = Array.from({ length: count + 1 }, (_, i) => (Math.ceil(low / step) + i) * step);
  return step > 0 ? ticks.filter((tick) => tick <= high) : [low];
}

function histogram({ title, log2, first, step, counts, below, above }, byLogarithm) {
  const [width, height, margin] = [440, 150, 24];
  const bend = byLogarithm ? Math.log1p : Number;
  const tallest = bend(greatest(counts)) || 1, barWidth = (width - 2 * margin) / counts.length;
  const label = (edge, digits) => rounded(log2 ? 2 ** edge : edge, digits);
  const bars = counts.map((count, i) => {
    const tall = count === 0 ? 0 : Math.max(1, (bend(count) / tallest) * height);
    return svg("rect", { class: "bin", x: margin + i * barWidth, y: height - tall, width: barWidth * 0.9, height: tall },
      svg("title", {}, `${label(first + i * step)} to ${label(first + (i + 1) * step)}: ${commas(count)}`));
  });
  const last = first + counts.length * step;
  const ticks = log2
    ? roundTicks(first * Math.log10(2), last * Math.log10(2), 6).map((power) => power * Math.log2(10))
    : roundTicks(first, last, 6);
  const marks = ticks.map((tick) => {
    const x = margin + (tick / step - first / step) * barWidth;
    return [svg("path", { class: "axis", d: `M${x} ${height}v4` }),
      svg("text", { x, y: height + 17, "text-anchor": "middle" }, label(tick, log2 ? 2 : 4))];
  });
  const outside = [below > 0 && `${commas(below)} below`, above > 0 && `${commas(above)} above`].filter(Boolean);
  return el("figure", { class: "histogram" },
    el("figcaption", {}, title, outside.length > 0 && el("span", { class: "dim" }, ` · off the axis: ${outside.join(", ")}`)),
    svg("svg", { viewBox: `0 0 ${width} ${height + 22}`, role: "img", "aria-label": `Histogram: ${title}` },
      svg("path", { class: "axis", d: `M${margin} ${height}H${width - margin}` }), bars, marks));
}

// Each series has a name, a colour and a value or null for every label. `alarms` marks labels.
function curves(title, labels, series, alarms = []) {
  const values = series.flatMap((one) => one.values).filter((value) => value != null);
  if (values.length === 0) return aside("No values were compared.");
  const [width, height, left, top] = [1100, 240, 64, 12];
  const scale = scaleOf(values, true), slot = (width - left) / labels.length;
  const x = (i) => left + (i + 0.5) * slot, y = (value) => top + (1 - scale.place(value)) * height;
  const ticks = scale.isLog
    ? roundTicks(Math.log10(scale.low), Math.log10(scale.high), 6).map((power) => 10 ** power)
    : roundTicks(scale.low, scale.high, 6);
  const stride = Math.ceil((7 * greatest(labels.map((label) => label.length)) + 16) / slot);
  const line = ({ name, colour, values }) => {
    const d = values.map((value, i) => (value == null ? "" : `${values[i - 1] == null ? "M" : "L"}${x(i)} ${y(value)}`));
    const dots = values.map((value, i) => value != null &&
      svg("circle", { cx: x(i), cy: y(value), r: 3.5 }, svg("title", {}, `${name}, ${labels[i]}: ${rounded(value)}`)));
    return svg("g", { class: "curve", style: { color: colour } }, svg("path", { d: d.join("") }), dots);
  };
  return el("figure", {},
    svg("svg", { viewBox: `0 0 ${width} ${height + 40}`, role: "img", "aria-label": title },
      alarms.map((isOn, i) => isOn && svg("rect", { class: "alarm", x: left + i * slot, y: top, width: slot, height })),
      ticks.map((tick) => [svg("path", { class: "axis", d: `M${left} ${y(tick)}H${width}` }),
        svg("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, rounded(tick, 2))]),
      labels.map((label, i) => i % stride === 0 && svg("text", { x: x(i), y: height + 34, "text-anchor": "middle" }, label)),
      series.map(line).reverse()),
    el("figcaption", { class: "legend" },
      series.map(({ name, colour }) => el("span", {}, el("i", { style: { background: colour } }), name)),
      alarms.some(Boolean) && el("span", {}, el("i", { class: "alarm" }), "checkpoint fails"),
      scale.isLog && el("span", {}, "logarithmic scale")));
}

const GROUP_HUES = { attention: 255, mlp: 165, embedding: 75, head: 320, norm: 205, expert: 130, router: 45, conv: 290 };

function colourOf(group) {
  return Object.hasOwn(GROUP_HUES, group) ? `oklch(0.68 0.13 ${GROUP_HUES[group]})` : "oklch(0.68 0.02 260)";
}
