// A tensor as a small rectangle, with the regions that a finding names marked in it.

// As [x, y, width, height], in shares of the map. The first axis runs down it, and the others across.
function marksOf({ shape, axis, begin, end }) {
  if (axis !== null) {
    const [start, extent] = [begin / shape[axis], (end - begin) / shape[axis]];
    return [axis === 0 && shape.length > 1 ? [0, start, 1, extent] : [start, 0, extent, 1]];
  }
  const rows = shape.length > 1 ? shape[0] : 1;
  const length = shape.reduce((a, b) => a * b, 1) / rows;
  const [first, last] = [Math.floor(begin / length), Math.floor((end - 1) / length)];
  const inRow = (row, from, to) => [from / length, row / rows, (to - from) / length, 1 / rows];
  if (first === last) return [inRow(first, begin - first * length, end - first * length)];
  return [inRow(first, begin - first * length, length), inRow(last, 0, end - last * length),
    ...(last > first + 1 ? [[0, (first + 1) / rows, 1, (last - first - 1) / rows]] : [])];
}

function damageMap(name, regions) {
  const { shape } = regions[0];
  const [width, height, thinnest] = [160, shape.length > 1 ? 96 : 16, 3];
  const mark = ([x, y, across, down]) => {
    const [w, h] = [Math.max(thinnest, across * width), Math.max(thinnest, down * height)];
    return svg("rect", { class: "damage", x: Math.min(x * width, width - w), y: Math.min(y * height, height - h), width: w, height: h });
  };
  return el("figure", { class: "damage-map" },
    svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `Where ${name} is damaged` },
      svg("rect", { class: "whole", width, height }), regions.flatMap(marksOf).map(mark)),
    el("figcaption", { class: "dim" }, el("code", {}, name), ` ${worded(shape, "shape")}: `, regions[0].text,
      regions.length > 1 && `, and ${regions.length - 1} more`));
}

// Of the tensors that `isShown` picks.
function damageMaps({ regions }, isShown = () => true) {
  const byTensor = [...groupBy(regions.filter(({ tensor, shape }) => shape.length > 0 && isShown(tensor)), ({ tensor }) => tensor)];
  return byTensor.length > 0 && shortList(byTensor, 2, ([name, own]) => damageMap(name, own), { class: "damage-maps" });
}
