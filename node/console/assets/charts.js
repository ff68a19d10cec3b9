const CHARTS = [
  ["operations", "Operations", (n) => `${count(Math.ceil(n))} entries/s`, 10],
  ["cpu", "CPU", (n) => `${Math.round(100 * n)}% of a core`, 0.1],
  ["memory", "Memory", bytes, 1],
  ["disk", "Disk", bytes, 1],
];

function drawChart(byNode, spanS, [field, title, format, least]) {
  const lines = Object.entries(byNode).map(([node, readings]) => [node, readings.filter((each) => each[field] !== null)]);
  const values = lines.flatMap(([, readings]) => readings.map((each) => each[field]));
  if (!values.length) return null;
  const top = values.reduce((one, other) => Math.max(one, other), least);
  const point = (each) => `${(100 - (100 * each.age_s) / spanS).toFixed(1)},${(100 - (100 * each[field]) / top).toFixed(1)}`;
  const line = ([node, readings]) =>
    el("polyline", { "data-key": node, points: readings.map(point).join(" "), stroke: colour(node) },
      el("title", {}, `${node}: ${format(readings.at(-1)[field])}`));
  return el("div", { class: "chart", "data-key": field },
    el("div", { class: "ends" }, el("strong", {}, title), quiet(format(top))),
    el("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title },
      lines.filter(([, readings]) => readings.length).map(line)),
    el("div", { class: "ends quiet" }, el("span", {}, `${spanS / 60} min ago`), el("span", {}, "now")));
}

function drawCharts(byNode) {
  const oldest = Math.max(1, ...Object.values(byNode).map((readings) => readings[0]?.age_s ?? 0));
  const spanS = 60 * Math.ceil(oldest / 60);
  const recent = Object.fromEntries(Object.entries(byNode).map(([node, all]) => [node, all.filter((each) => each.age_s <= 300)]));
  const charts = CHARTS.map((chart) => drawChart(recent, Math.min(spanS, 300), chart));
  return section("charts", "The last minutes",
    charts.some(Boolean) ? el("div", { class: "charts" }, charts) : el("p", { class: "quiet" }, "No readings yet."),
    el("div", { class: "legend quiet" }, Object.keys(byNode).map((node) => el("span", {}, swatch(node), node))));
}
