const REFRESH_MS = 800;
const PING_MS = 400;
const SILENCE_MS = 2000;
const PAGES = { "/": clusterPage, "/caches": cachesPage, "/jobs": jobsPage };
const page = PAGES[location.pathname] ?? jobPage;
const known = {}; // the latest answer of each source

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function fetchJson(path, patienceMs) {
  const headers = { Authorization: `Bearer ${query.get("token")}` };
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(patienceMs) });
  if (response.status === 404) return { missing: await response.text() };
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.json();
}

function draw() {
  const { cluster } = known;
  const tab = ([path, { title }]) => {
    const anchor = link(path, {}, title);
    if (title === page.title) anchor.setAttribute("aria-current", "page");
    return anchor;
  };
  show("header",
    el("h1", {}, cluster?.cluster ?? "gridnode"),
    el("nav", {}, Object.entries(PAGES).map(tab)),
    cluster && quiet(`view ${cluster.view_id}, as ${cluster.node} sees it`));
  if (!cluster) return;
  document.title = `${page.title} · ${cluster.cluster} · gridnode`;
  // So that a node has the same colour on every page.
  cluster.members.map((member) => member.name).sort().forEach(colour);
  show("advice", cluster.advice);
  document.getElementById("advice").className = cluster.level;
  show("page", page.draw(known));
}

const sources = () => ({ cluster: "/api/cluster", ...page.sources() });

async function load(name) {
  const path = sources()[name];
  const answer = await fetchJson(path, 12000).catch(() => null); // the pings tell why
  if (answer && path === sources()[name]) {
    known[name] = answer;
    draw();
  }
}

const reload = () => Object.keys(page.sources()).forEach(load);

async function follow(name) {
  for (;;) {
    await load(name);
    await pause(REFRESH_MS);
  }
}

function causeOf(error) {
  const node = known.cluster ? `Node ${known.cluster.node}` : "The node";
  if (error.status === 401) return `${node} has been restarted, and has a new token. \`gridnode status\` prints its new URL.`;
  if (error.status) return `${node} refuses this page: ${error.message.trim()}.`;
  if (error.name === "TimeoutError") return `${node} does not answer: it is frozen or overloaded, or the network to it is down.`;
  return `${node} has stopped, or the tunnel to it has. \`gridnode status\` prints the URLs of those that run.`;
}

// Apart from the sources, which may be slow because some other node is.
async function watchNode() {
  const banner = document.getElementById("stale");
  for (let heardAt = Date.now(); ; await pause(PING_MS)) {
    const error = await fetchJson("/api/ping", SILENCE_MS).then(() => null, (failure) => failure);
    if (error) show("stale", `This page is as of ${clock(heardAt / 1000)}. ${causeOf(error)}`);
    else heardAt = Date.now();
    banner.hidden = !error;
    document.body.classList.toggle("is-stale", Boolean(error));
  }
}

draw();
Object.keys(sources()).forEach(follow);
watchNode();
