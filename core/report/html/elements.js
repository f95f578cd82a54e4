// Building elements and wording numbers. Text from a file only ever becomes a text node or a title.
"use strict";

const INVISIBLE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;
const NONE = "–";

function visible(text) {
  return String(text).replace(INVISIBLE, (character) => {
    const code = character.codePointAt(0);
    return code < 0x80 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (key === "style") for (const [name, setting] of Object.entries(value)) node.style.setProperty(name, setting);
    else node.setAttribute(key, visible(value));
  }
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) node.append(child instanceof Node ? child : visible(child));
  }
  return node;
}

const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function show(node, ...children) {
  node.replaceChildren();
  return fill(node, {}, children);
}

const COMMAS = new Intl.NumberFormat("en-US");
const commas = (count) => COMMAS.format(count);
const counted = (count, noun) => `${commas(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const least = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);
const greatest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), -Infinity);
const isRecord = (value) => value !== null && typeof value === "object" && !Array.isArray(value);

function rounded(value, digits = 4) {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e6)) return value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
  return size >= 1000 ? commas(Math.round(value)) : String(Number(value.toPrecision(digits)));
}

function byteSize(bytes) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return power === 0 ? `${bytes} B` : `${(bytes / 1024 ** power).toFixed(1)} ${"KMGTP"[power - 1]}iB`;
}

// Any JSON value, for people. Its key tells sizes from other numbers.
function worded(value, key = "") {
  if (value == null) return NONE;
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (Array.isArray(value)) return `[${value.map((item) => (key === "shape" ? item : worded(item))).join(", ")}]`;
  if (isRecord(value)) return Object.entries(value).map(([k, item]) => `${k} ${worded(item, k)}`).join(" · ");
  if (typeof value !== "number") return String(value);
  if (/(^|_)bytes($|_)/.test(key)) return byteSize(value);
  if (Number.isSafeInteger(value)) return commas(value);
  return rounded(value, key === "cosine" ? 7 : 4);
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// `onchoose` gets the position of the choice.
function chooser(label, names, start, onchoose) {
  const onchange = () => onchoose(select.selectedIndex);
  const select = el("select", { "aria-label": label, onchange }, names.map((name) => el("option", {}, name)));
  select.selectedIndex = start;
  return el("label", {}, label, select);
}

const card = (title, controls, ...content) =>
  el("div", { class: "card" }, el("div", { class: "bar" }, el("h3", {}, title), controls), content);
const section = (title, ...content) => el("section", { id: title.toLowerCase() }, el("h2", {}, title), content);
const aside = (...content) => el("p", { class: "dim" }, content);
const badge = (kind) => el("span", { class: `badge ${kind}` }, kind);

const tiles = (pairs) =>
  el("dl", { class: "tiles" }, pairs.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))));

const facts = (triples) =>
  el("dl", { class: "facts" },
    triples.map(([name, value, title]) => el("div", { title }, el("dt", {}, name), el("dd", {}, value))));

// Built when it is first opened.
function folded(title, build) {
  const details = el("details", {}, el("summary", {}, title));
  details.addEventListener("toggle", () => fill(details, {}, [build()]), { once: true });
  return details;
}

// The first few items, and a button for more.
function shortList(items, count, build, attributes = {}) {
  const list = el("div", attributes);
  const extend = (from, to) => {
    const added = items.slice(from, to).map(build);
    list.append(...added);
    if (to >= items.length) return added;
    const onclick = ({ target }) => {
      target.remove();
      const [first] = extend(to, to + 200);
      if (first.tabIndex < 0) first.tabIndex = -1;
      first.focus();
    };
    list.append(el("button", { class: "more", onclick }, `${commas(items.length - to)} more`));
    return added;
  };
  extend(0, count);
  return list;
}
