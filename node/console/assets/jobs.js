const JOBS_AT_FIRST = 100;
let jobsWanted = JOBS_AT_FIRST;

const drawState = (job) => el("span", { class: job.state }, job.state);
const drawProgress = (done, total) => whole(`${count(done)}/${count(total)}`, el("progress", { max: total || 1, value: total ? done : 1 }));

// The filter is part of the page's URL.
function filterJobs({ target: { name, value } }) {
  if (value) query.set(name, value);
  else query.delete(name);
  history.replaceState(null, "", `?${query}`);
  reload();
}

function drawFilter() {
  const option = (state) => el("option", { value: state, selected: state === (query.get("state") ?? "") ? "" : null }, state || "any state");
  const words = el("input", { name: "q", type: "search", placeholder: "name, input or error", "aria-label": "Filter", value: query.get("q") });
  const states = el("select", { name: "state", "aria-label": "State" }, ["", "running", "delivering", "succeeded", "failed", "cancelled", "unknown"].map(option));
  return Object.assign(el("div", {}, words, states), { oninput: filterJobs });
}

function drawJobs(jobs) {
  const more = Object.assign(el("button", {}, "Show older jobs"), { onclick: () => { jobsWanted *= 4; reload(); } });
  const list = table(jobs.slice(0, jobsWanted), (job) => job.id, {
    "job": (job) => long(link(`/jobs/${job.id}`, {}, job.title || job.id)),
    "state": (job) => [drawState(job), job.state === "running" && [" ", whole(`${job.phase} `, drawProgress(job.done, job.total))]],
    "input": (job) => [long(job.input), job.error && el("div", { class: "quiet" }, long(job.error.slice(0, 160)))],
    "started": (job) => whole(clock(job.started)),
    "master": (job) => long(job.master),
    "#took": (job) => duration(job.seconds),
  });
  return [jobs.length ? list : el("p", { class: "quiet" }, "None."), jobs.length > jobsWanted && more];
}

const jobsPage = {
  title: "Jobs",
  sources: () => ({ jobs: `/api/jobs?${new URLSearchParams({ q: query.get("q") ?? "", state: query.get("state") ?? "", limit: jobsWanted + 1 })}` }),
  draw: ({ jobs }) => section("jobs", "Jobs", drawFilter(), jobs && el("div", { "data-key": "list" }, drawJobs(jobs))),
};
