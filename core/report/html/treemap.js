// Where the bytes go: components, the roles in them, and a role's tensors after a click.

const TREEMAP_BOX = { x: 0, y: 0, width: 1200, height: 340 };
const MOST_TILES = 150;

// Bruls, Huizing and van Wijk, "Squarified Treemaps". The items come largest first.
function squarified(items, { x, y, width, height }) {
  const boxes = [];
  while (boxes.length < items.length) {
    const rest = items.slice(boxes.length), areaPerByte = (width * height) / sum(rest, ({ bytes }) => bytes);
    const side = Math.min(width, height), isColumn = width >= height;
    const depthOf = (count) => (sum(rest.slice(0, count), ({ bytes }) => bytes) * areaPerByte) / side;
    const worstRatio = (count) => {
      const square = depthOf(count) ** 2 / areaPerByte;
      return Math.max(rest[0].bytes / square, square / rest[count - 1].bytes);
    };
    let count = 1, along = 0;
    while (count < rest.length && worstRatio(count + 1) <= worstRatio(count)) count++;
    const depth = depthOf(count);
    for (const item of rest.slice(0, count)) {
      const length = (item.bytes * areaPerByte) / depth;
      boxes.push(isColumn ? { item, x, y: y + along, width: depth, height: length } : { item, x: x + along, y, width: length, height: depth });
      along += length;
    }
    if (isColumn) [x, width] = [x + depth, width - depth];
    else [y, height] = [y + depth, height - depth];
  }
  return boxes;
}

function largestFirst(tensors, keyOf) {
  const item = ([name, members]) => ({ name, members, bytes: sum(members, ({ bytes }) => bytes) });
  const items = [...groupBy(tensors, keyOf)].map(item).sort((a, b) => b.bytes - a.bytes);
  if (items.length <= MOST_TILES) return items;
  const others = item(["others", items.splice(MOST_TILES).flatMap(({ members }) => members)]);
  return [...items, others].sort((a, b) => b.bytes - a.bytes);
}

function treemap(allTensors, onopen) {
  const tensors = allTensors.filter((tensor) => tensor.bytes > 0 && tensor.alias_of === null);
  if (tensors.length < 2) return null;
  const total = sum(tensors, ({ bytes }) => bytes), components = largestFirst(tensors, groupOf);
  const share = (bytes) => `${byteSize(bytes)} · ${((100 * bytes) / total).toFixed(1)}%`;
  const map = el("div", { class: "treemap" });
  const back = el("button", { class: "more", onclick: () => zoom(null) }, "Show all");

  function tile({ item: { name, members, bytes }, x, y, width, height }) {
    const across = (length) => `${(100 * length) / TREEMAP_BOX.width}%`;
    const label = members.length === 1 ? members[0].name : `${name} ×${commas(members.length)}`;
    const isRoomy = width > 70 && height > 36;
    return el("button", {
      title: `${label}: ${share(bytes)}`, tabindex: !isRoomy && -1,
      style: { left: across(x), top: `${y}px`, width: across(width), height: `${height}px`, "--tint": colourOf(groupOf(members[0])) },
      onclick: () => (members.length === 1 ? onopen(members[0]) : zoom(members)),
    }, isRoomy && el("span", {}, el("small", {}, width > 130 ? share(bytes) : byteSize(bytes)), label.replace(/^.*?\*\./, "")));
  }

  function draw(members) {
    back.hidden = !members;
    const boxes = members
      ? squarified(largestFirst(members, ({ name }) => name), TREEMAP_BOX)
      : squarified(components, TREEMAP_BOX).flatMap((box) => squarified(largestFirst(box.item.members, roleOf), box));
    show(map, boxes.filter(({ width, height }) => width > 0 && height > 0).map(tile));
  }

  function zoom(members) {
    draw(members);
    (members ? back : map.firstChild).focus({ preventScroll: true });
  }

  map.style.height = `${TREEMAP_BOX.height}px`;
  draw(null);
  return card("Where the bytes go", back, map, el("p", { class: "legend" }, components.map(({ name, bytes }) =>
    el("span", {}, el("i", { style: { background: colourOf(name) } }), `${name} ${share(bytes)}`))));
}
