const MARK_RETRY_MS = 30000;
const marks = new Map(); // by URL: whether it has loaded, and when it was tried

// Through a tunnel, or for another host's loopback, a console's address leads elsewhere or nowhere.
// Only that very node serves its mark.
function canReach(member) {
  const url = new URL(`/mark/${member.address}-${member.pid}`, member.console).href;
  if (!marks.has(url) || Date.now() - marks.get(url).at > MARK_RETRY_MS) {
    const mark = { isLoaded: marks.get(url)?.isLoaded, at: Date.now() };
    marks.set(url, mark);
    const settle = (isLoaded) => () => { mark.isLoaded = isLoaded; };
    Object.assign(new Image(), { onload: settle(true), onerror: settle(false), src: url });
  }
  return marks.get(url).isLoaded;
}

function drawMemberName(member, cluster) {
  let name = el("span", { title: member.console && "This browser cannot reach its console." }, member.name);
  if (member.name === cluster.node) name = link("/", {}, member.name);
  else if (member.console && canReach(member)) name = el("a", { href: member.console }, member.name);
  return [
    long(swatch(member.name), name),
    member.name === cluster.coordinator && quiet(" coordinator"),
    member.entries === null && bad(" no answer"),
  ];
}

function drawMembers(cluster) {
  const isOnDisk = cluster.members.some((m) => m.disk_bytes !== null);
  const members = [...cluster.members].sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  return section("members", "Members", table(members, (m) => m.name, {
    "node": (m) => drawMemberName(m, cluster),
    "address": (m) => whole(m.address),
    "#workers": (m) => count(m.workers),
    "#segments": (m) => count(m.segments),
    "#entries": (m) => count(m.entries),
    "#data": (m) => bytes(m.stored_bytes),
    "#memory": (m) => bytes(m.memory_bytes),
    "#disk": isOnDisk && ((m) => bytes(m.disk_bytes)),
    "#free": isOnDisk && ((m) => bytes(m.disk_free_bytes)),
  }));
}

function drawAwaited({ awaited }) {
  return awaited.length > 0 && section("awaited", "Awaited",
    table(awaited, (each) => each.name, { "node": (each) => bad(each.name), "last ran on": (each) => each.host }));
}

function drawRepairs({ members }) {
  const repairs = members.flatMap((m) => m.repairs.map((repair) => ({ ...repair, node: m.name })));
  return repairs.length > 0 && section("repairs", "Repairs", table(repairs, (r) => `${r.node} ${r.time}`, {
    "node": (r) => r.node,
    "damage found": (r) => whole(clock(r.time)),
    "state": (r) => (r.is_over && !r.lost ? r.state : bad(r.state)),
    "#segments": (r) => count(r.segments),
  }));
}

function drawSegment({ holders, targets, available }, number, isLost) {
  const isMissing = !available || isLost;
  const isMoving = !isMissing && holders.join() !== targets.join();
  const receiver = targets.find((name) => !holders.includes(name)) ?? targets[0];
  const state = isLost ? ", lost" : isMissing ? ", unavailable" : isMoving ? `, moving to ${targets.join(", ")}` : "";
  const background = isMoving
    ? `linear-gradient(135deg, ${colour(holders[0])} 42%, var(--card) 42% 58%, ${colour(receiver)} 58%)`
    : colour(holders[0]);
  return el("div", {
    class: `segment ${isMissing ? "missing" : isMoving ? "moving" : ""}`,
    title: `segment ${number}: ${holders.join(", ")}${state}`,
    style: isMissing ? {} : { background },
  });
}

// With `lost`, those are one cache's lost segments, and not those of any.
function drawSegments(layouts, lost) {
  const names = ({ caches }) => (caches.length > 3 ? `${caches[0]} and ${caches.length - 1} more` : caches.join(", "));
  return half(section("segments", "Segments, by primary owner",
    layouts.map((layout) => [
      layouts.length > 1 && el("p", { class: "quiet" }, names(layout)),
      el("div", { class: "segments" }, layout.segments.map((each, n) => drawSegment(each, n, lost?.includes(n) ?? each.lost))),
    ]),
    el("p", { class: "quiet" }, "A split square is moving; a red outline is unavailable or lost.")));
}

function drawViews({ views }) {
  const change = ({ joined, gone }) => [
    ...joined.map((name) => `${name} ${gone.includes(name) ? "restarted" : "joined"}`),
    ...gone.filter((name) => !joined.includes(name)).map((name) => `${name} is out`),
  ].join(", ");
  return half(section("views", "Recent views", table(views.slice(-5).reverse(), (view) => view.time, {
    "time": (view) => whole(clock(view.time)),
    "view": (view) => count(view.id),
    "change": (view) => change(view) || "segments moved",
  })));
}

const clusterPage = {
  title: "Cluster",
  sources: () => ({ charts: "/api/charts" }),
  draw: ({ cluster, charts }) => [
    drawAwaited(cluster),
    cluster.is_member && drawMembers(cluster),
    drawRepairs(cluster),
    charts && drawCharts(charts),
    cluster.is_member && [drawSegments(cluster.layouts), drawViews(cluster)],
  ],
};
