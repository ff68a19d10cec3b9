"use strict";
// Everything from the cluster goes in as text nodes, never as markup.

const REFRESH_MS = 700;
const PALETTE = ["#4e79a7", "#f28e2b", "#59a14f", "#b07aa1", "#76b7b2", "#edc948", "#ff9da7", "#9c755f"];
const token = new URLSearchParams(location.search).get("token");
const colours = new Map();
const openJobs = new Map();
const shown = new Map();

function colour(name) {
  if (!colours.has(name)) {
    colours.set(name, PALETTE[colours.size] ?? `hsl(${(colours.size * 137) % 360} 55% 55%)`);
  }
  return colours.get(name);
}

function el(tag, properties, ...children) {
  const { style, ...rest } = properties;
  const element = Object.assign(document.createElement(tag), rest);
  Object.assign(element.style, style);
  element.append(...children);
  return element;
}

// Only when the data has changed, so that text can be selected and tooltips stay.
function show(id, data, draw) {
  const state = JSON.stringify(data);
  if (shown.get(id) !== state) document.getElementById(id).replaceChildren(...draw(data));
  shown.set(id, state);
}

const count = (n) => (n === null ? "?" : n.toLocaleString("en"));
const quiet = (text) => el("span", { className: "quiet" }, text);
const swatch = (properties) => el("span", { ...properties, className: `swatch ${properties.className ?? ""}` });

function bytes(n) {
  if (n === null) return "?";
  const power = Math.min(4, Math.floor(Math.log10(n || 1) / 3));
  return `${(n / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

// Columns from `firstNumber` on stand to the right.
function table(heading, firstNumber, rows) {
  const row = (tag) => (cells) =>
    el("tr", {}, ...cells.map((cell, i) => el(tag, { className: i >= firstNumber ? "number" : "" }, cell)));
  return [el("table", {}, row("th")(heading), ...rows.map(row("td")))];
}

function drawMembers([members, coordinator]) {
  return table(["node", "address", "workers", "segments", "entries", "memory"], 2, members.map((m) => [
    el("span", {}, swatch({ style: { background: colour(m.name) } }),
      m.console ? el("a", { href: m.console }, m.name) : m.name,
      quiet(m.name === coordinator ? " coordinator" : ""),
      el("span", { className: "bad" }, m.entries === null ? " no answer" : "")),
    m.address, count(m.workers), count(m.segments), count(m.entries), bytes(m.stored_bytes),
  ]));
}

function drawCaches(caches) {
  return table(["cache", "entries by node", "owners", "entries", "memory"], 2, Object.entries(caches).map(([name, c]) => [
    el("span", {}, name, el("span", { className: "bad" },
      c.lost_segments.length ? ` ${c.lost_segments.length} segments lost` : "",
      c.unmerged_segments.length ? ` ${c.unmerged_segments.length} segments await a merge` : "")),
    el("span", { title: Object.entries(c.nodes).map(([node, n]) => `${node}: ${bytes(n.stored_bytes)}`).join("\n") },
      Object.entries(c.nodes).filter(([, n]) => n.entries).map(([node, n]) => `${node} ${count(n.entries)}`).join(" · ")),
    count(c.owners), count(c.entries), bytes(c.stored_bytes),
  ]));
}

function drawSegment(segment, number) {
  const { holders, targets } = segment;
  const isMissing = !segment.available || segment.lost;
  const isMoving = !isMissing && holders.join() !== targets.join();
  const receiver = targets.find((name) => !holders.includes(name)) ?? targets[0];
  const state = segment.lost ? ", lost" : isMissing ? ", unavailable" : isMoving ? `, moving to ${targets.join(", ")}` : "";
  const background = isMoving
    ? `linear-gradient(135deg, ${colour(holders[0])} 42%, var(--card) 42% 58%, ${colour(receiver)} 58%)`
    : colour(holders[0]);
  return el("div", {
    className: `segment ${isMissing ? "missing" : isMoving ? "moving" : ""}`,
    title: `segment ${number}: ${holders.join(", ")}${state}`,
    style: isMissing ? {} : { background },
  });
}

function drawLayouts(layouts) {
  return layouts.flatMap((layout) => [
    el("div", { className: "map" }, ...layout.segments.map(drawSegment)),
    quiet(`${layout.caches.join(", ")}. A split square is moving; a red outline is unavailable or lost.`),
  ]);
}

function drawViews(views) {
  return table(["view", "time", "change"], 9, views.slice(-5).reverse().map((view) => {
    const changes = [...view.joined.map((n) => `${n} joined`), ...view.gone.map((n) => `${n} is out`)];
    return [count(view.id), new Date(view.time * 1000).toLocaleTimeString(), changes.join(", ") || "segments moved"];
  }));
}

function drawTimeline(job) {
  const lanes = Map.groupBy(job.tasks, (task) => `${task.node} worker ${task.worker + 1}`);
  const share = (seconds) => `${(100 * seconds) / Math.max(job.status.seconds, 0.001)}%`;
  const bar = (task) => el("div", {
    className: `task is-${["done", "running"].includes(task.outcome) ? task.phase : "void"} ${task.kind === "first" ? "" : "is-marked"}`,
    title: `${task.stage}, ${task.kind === "first" ? "first try" : task.kind}: ${task.outcome}, ${(task.end - task.start).toFixed(2)} s`,
    style: { left: share(task.start), width: share(task.end - task.start) },
  }, task.kind === "first" ? "" : task.kind);
  const key = [["is-map", "map"], ["is-reduce", "reduce"], ["is-void", "failed or discarded"], ["is-marked", "retry or backup"]];
  return [
    ...[...lanes.keys()].sort().map((lane) =>
      el("div", { className: "lane" }, quiet(lane), el("div", { className: "track" }, ...lanes.get(lane).map(bar)))),
    el("div", { className: "legend quiet" }, ...key.map(([className, text]) => el("span", {}, swatch({ className }), text))),
  ];
}

function drawJob(job, index) {
  const { status } = job;
  const phases = Object.entries(job.phases).map(([name, [done, total]]) =>
    el("span", {}, `${name} ${done}/${total}`, el("progress", { max: total || 1, value: total ? done : 1 })));
  const skew = Object.entries(job.skew).map(([phase, ratio]) => `${phase} ${ratio.toFixed(2)}`).join(", ");
  const isOpen = openJobs.get(status.id) ?? index === 0;
  const details = el("details", { open: isOpen, className: `job ${job.state}` },
    el("summary", { onclick: () => openJobs.set(status.id, !details.open) },
      el("strong", {}, status.title), el("span", { className: job.state === "failed" ? "bad" : "" }, job.state),
      ...phases, quiet(`${status.seconds.toFixed(1)} s · ${status.id} · ${status.submitter} through ${status.master}`)),
    ...drawTimeline(job),
    skew ? quiet(`Skew, as the busiest node's or partition's records over the mean: ${skew}`) : "",
    el("div", { className: "counters" }, ...Object.entries(job.counters).sort().map(([name, value]) =>
      el("div", {}, quiet(`${name.replace(/^gridnode\./, "")} `), count(value)))),
    job.error ? el("pre", { className: "bad" }, job.error) : "");
  return details;
}

async function fetchJson(path) {
  const response = await fetch(path, { headers: { Authorization: `Bearer ${token}` }, signal: AbortSignal.timeout(8000) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function advise(text, isSafe) {
  show("advice", text, () => [text]);
  document.getElementById("advice").className = isSafe ? "safe" : "";
}

async function refresh() {
  try {
    const [cluster, jobs] = await Promise.all([fetchJson("/api/cluster"), fetchJson("/api/jobs")]);
    document.title = `${cluster.cluster} · gridnode`;
    show("title", cluster.cluster, (name) => [name]);
    show("summary", [cluster.view_id, cluster.node], ([view, node]) => [`view ${view}, as node ${node} sees it`]);
    advise(cluster.advice, cluster.safe && cluster.members.length > 1);
    show("members", [cluster.members, cluster.coordinator], drawMembers);
    show("caches", cluster.caches, drawCaches);
    show("segments", cluster.layouts, drawLayouts);
    show("views", cluster.views, drawViews);
    show("jobs", jobs, () => (jobs.length ? jobs.map(drawJob) : [quiet("None yet.")]));
  } catch (error) {
    advise(`This node does not answer (${error.message.trim()}), so the page is out of date. Try another member's link.`, false);
  }
  setTimeout(refresh, REFRESH_MS);
}

refresh();
