function drawHeading({ summary: job, error }) {
  return section("job", null,
    el("h2", {}, job.title, " ", drawState(job)),
    el("p", {}, `over ${job.input}`),
    el("p", { class: "quiet" }, `${duration(job.seconds)} from ${clock(job.started)} · ${job.id} · ${job.submitter} through ${job.master}`),
    error && el("pre", { class: "bad prose" }, error));
}

function drawStages({ stages }) {
  const isIncremental = stages.some((stage) => stage.splits_reused !== null);
  return section("stages", "Stages",
    table(stages, (stage) => stage.name, {
      "stage": (stage) => [whole(stage.name), stage.steps.map((step) => el("div", { class: "quiet" }, long(step)))],
      "done": (stage) => drawProgress(stage.done, stage.total),
      "#reused": isIncremental && ((stage) => stage.splits_reused !== null && `${count(stage.splits_reused)} splits`),
      "#rows in": (stage) => count(stage.records_in),
      "#bytes in": (stage) => bytes(stage.bytes_in),
      "#rows out": (stage) => count(stage.records_out),
      "#bytes out": (stage) => stage.bytes_out !== null && bytes(stage.bytes_out),
      "#task time": (stage) => duration(stage.task_seconds),
      "#skew": (stage) => stage.skew?.toFixed(2),
    }),
    el("p", { class: "quiet" }, "These are of the finished tasks. Skew is the rows of the busiest node or partition over the mean."));
}

function drawSamples(id, title, samples) {
  const frame = ([file, line, name, source]) => `File "${file}", line ${line}, in ${name}${source && `\n    ${source}`}`;
  const draw = (sample) => el("div", { class: "sample", "data-key": sample.attempt },
    el("p", {},
      el("strong", {}, sample.component),
      el("span", {}, sample.record && [" on ", el("code", {}, sample.record)]),
      bad(sample.seconds >= 1 && ` for ${Math.round(sample.seconds)} s or more`),
      quiet(` · stage ${sample.stage}, node ${sample.node}`)),
    sample.stack.length > 0 && el("pre", {}, sample.stack.map(frame).join("\n")));
  return samples.length > 0 && section(id, title, samples.map(draw));
}

function drawTimeline({ summary, tasks }) {
  const lanes = Map.groupBy(tasks, (task) => `${task.node} worker\u00a0${task.worker + 1}`);
  const share = (seconds) => (100 * seconds) / Math.max(summary.seconds, 0.001);
  const bar = (task) => {
    const width = share(task.end - task.start);
    const kind = task.kind === "first" ? "" : task.kind;
    const classes = [`is-${["done", "running"].includes(task.outcome) ? task.phase : "void"}`, kind && "is-marked", width > 0.5 && "roomy"];
    return el("div", {
      class: ["task", ...classes.filter(Boolean)].join(" "),
      title: `${task.stage}, ${task.tasks > 1 ? `${task.tasks} tasks` : kind || "first try"}: ${task.outcome}, ${duration(task.end - task.start)}`,
      style: { left: `${share(task.start)}%`, width: `${width}%` },
    }, kind);
  };
  const lane = (name) => el("div", { class: "lane", "data-key": name }, quiet(name), el("div", { class: "track" }, lanes.get(name).map(bar)));
  const key = [["is-map", "map"], ["is-reduce", "reduce"], ["is-void", "failed or discarded"], ["is-marked", "retry or backup"]];
  return section("timeline", "Tasks",
    el("div", { class: "lanes" }, [...lanes.keys()].sort(new Intl.Collator("en", { numeric: true }).compare).map(lane)),
    el("p", { class: "legend quiet" }, key.map(([kind, text]) => el("span", {}, el("span", { class: `swatch ${kind}` }), text))));
}

function drawCounters({ counters }) {
  const pair = (name) => el("div", { "data-key": name }, quiet(`${name.replace(/^gridnode\./, "")} `), count(counters[name]));
  return section("counters", "Counters", el("div", { class: "pairs" }, Object.keys(counters).sort().map(pair)));
}

function drawJob(job) {
  if (job.missing) return section("job", "No such job", el("p", {}, job.missing));
  return [
    drawHeading(job),
    drawStages(job),
    drawSamples("slowest", "The slowest records", job.slowest),
    drawSamples("running", "Running now", job.running),
    drawTimeline(job),
    drawCounters(job),
  ];
}

const jobPage = {
  title: "Jobs",
  sources: () => ({ job: `/api${location.pathname}` }),
  draw: ({ job }) => job && drawJob(job),
};
