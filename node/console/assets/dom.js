// Everything from the cluster goes in as text, never as markup.

const SVG_TAGS = new Set(["svg", "polyline", "title"]);
const PALETTE = ["#4e79a7", "#f28e2b", "#59a14f", "#b07aa1", "#76b7b2", "#edc948", "#ff9da7", "#9c755f"];
const query = new URLSearchParams(location.search);
const colours = new Map();

// Children that are false, null or "" are left out, and lists of them are flattened.
function el(tag, { style, ...attributes }, ...children) {
  const element = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (value != null) element.setAttribute(name, value);
  Object.assign(element.style, style);
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// Changes only what differs, so that a selection, a click under way and the focus all stay.
// Children are paired by their `data-key`, and those without one in their order.
function patch(shown, wanted) {
  const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const spare = Map.groupBy(shown.childNodes, keyOf);
  const pairs = [...wanted.childNodes].map((child) => [spare.get(keyOf(child))?.shift(), child]);
  for (const node of [...spare.values()].flat()) node.remove();
  let next = shown.firstChild;
  for (const [old, child] of pairs) {
    if (old) update(old, child);
    if (old && old === next) next = next.nextSibling;
    else shown.insertBefore(old ?? child, next);
  }
}

function update(shown, wanted) {
  if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== wanted.data) shown.data = wanted.data;
  } else if (!shown.isEqualNode(wanted)) {
    for (const name of new Set([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
      const value = wanted.getAttribute(name);
      if (value === shown.getAttribute(name)) continue;
      if (name === "style") shown.style.cssText = wanted.style.cssText; // the policy forbids the attribute
      else if (value === null) shown.removeAttribute(name);
      else shown.setAttribute(name, value);
    }
    patch(shown, wanted);
  }
}

const show = (id, ...children) => patch(document.getElementById(id), el("div", {}, children));

function colour(name) {
  if (!colours.has(name)) colours.set(name, PALETTE[colours.size] ?? `hsl(${(colours.size * 137) % 360} 55% 55%)`);
  return colours.get(name);
}

function link(path, parameters, ...children) {
  return el("a", { href: `${path}?${new URLSearchParams({ ...parameters, token: query.get("token") })}` }, children);
}

const count = (n) => (n === null ? "?" : n.toLocaleString("en"));
const quiet = (...text) => el("span", { class: "quiet" }, text);
const bad = (...text) => el("span", { class: "bad" }, text);
const whole = (...text) => el("span", { class: "whole" }, text);
const long = (...text) => el("span", { class: "long" }, text);
const swatch = (name) => el("span", { class: "swatch", style: { background: colour(name) } });
const clock = (seconds) => new Date(seconds * 1000).toLocaleString("sv"); // which is ISO's order

function section(id, title, ...children) {
  return el("section", { id, class: "wide", "data-key": id }, title && el("h2", {}, title), children);
}

function half(element) {
  element.removeAttribute("class");
  return element;
}

function bytes(n) {
  if (n === null) return "?";
  const power = Math.min(4, Math.floor(Math.log10(Math.max(n, 1)) / 3));
  return `${(n / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function duration(seconds) {
  if (seconds < 1) return `${Math.round(1000 * seconds)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

// `columns` has a function of an item under each heading. One that begins with "#" stands to the right.
function table(items, keyOf, columns) {
  const used = Object.entries(columns).filter(([, cell]) => cell).map(([name, cell]) =>
    ({ label: name.replace("#", ""), kind: name.startsWith("#") ? "number" : null, cell }));
  const row = (item) => el("tr", { "data-key": keyOf(item) },
    used.map(({ label, kind, cell }) => el("td", { class: kind, "data-label": label }, cell(item))));
  const heading = el("tr", {}, used.map(({ label, kind }) => el("th", { class: kind }, label)));
  return el("div", { class: "scroll" }, el("table", {}, el("thead", {}, heading), el("tbody", {}, items.map(row))));
}
