// One job: followed live, then its verdict first.

import { download, events, getJson, getOnce, isActive, request, rerun } from "./api.js";
import { commandBox, fileNames } from "./commands.js";
import { actionButton, ask, copy, fill, h, section } from "./dom.js";
import { bytes, count, moment, runTime, seconds } from "./format.js";
import { layersSection } from "./layers.js";
import { changedOptions } from "./options-form.js";
import { passesSection } from "./passes.js";
import { interfaceTable, verdict, warningList } from "./verdict.js";

const ARTIFACTS = {
  "model.tosa": "TOSA 1.0 flatbuffer, for Vela",
  "model.tosa.mlir": "The same graph as MLIR",
  "model.scf.mlir": "Control flow as SCF, for IREE",
  "report.json": "Scales, errors and warnings",
};

export async function showJob(view, id, query, signal, onStatus) {
  let [job, schema] = await Promise.all([getJson(`jobs/${id}`, signal), getOnce("options")]);
  const options = changedOptions(job.options, schema);
  const [header, outcome, ports, command] = [
    h("header.title.split"),
    h(".stack"),
    h(""),
    commandBox(),
  ];

  /** Keeps what was chosen in the address, so that a shared link opens the same view. */
  function remember(name, value) {
    query.set(name, value);
    history.replaceState(null, "", `#/jobs/${id}?${query}`);
  }

  async function runAgain(changes, chosen = {}) {
    const next = await rerun(id, { ...options, ...changes });
    location.hash = `#/jobs/${next.id}?${new URLSearchParams({ from: id, ...chosen })}`;
  }

  /** Verifies on the same samples, so that the two results can be compared. */
  function widen(match, { verification }) {
    const rules = [...(options.rules ?? []), { match, precision: "int16" }];
    return runAgain({ rules, verify_samples: verification.samples }, { layer: match });
  }

  async function showOutcome() {
    document.title = `${job.model_name} · ${job.status} · tosaq`;
    fill(header, heading(job, options));
    if (isActive(job)) return fill(outcome, live.element, warnings);
    if (job.status !== "succeeded") return fill(outcome, failure(job, runAgain), warnings);
    const reportOf = (id) =>
      getJson(`jobs/${encodeURIComponent(id)}/artifacts/report.json`, signal);
    const earlier = query.has("from") && reportOf(query.get("from")).catch(() => null);
    const report = await reportOf(id);
    fill(
      outcome,
      verdict(report, job, await earlier),
      warningList(report.warnings),
      h(
        ".downloads",
        job.artifacts.map((artifact) => downloadButton(id, artifact)),
      ),
      layersSection(
        report,
        query.get("layer"),
        (name) => remember("layer", name),
        (name) => widen(name, report),
      ),
    );
    fill(
      ports,
      section("Inputs and outputs", "real = (code − zero point) × scale", interfaceTable(report)),
    );
  }

  const [live, warnings] = [progressCard(() => job, signal), h(".stack")];
  const passes = passesSection(id, query.get("pass"), (name) => remember("pass", name));
  command.update(fileNames(job), options);
  fill(
    view,
    header,
    outcome,
    passes.element,
    ports,
    section("The same from a shell", null, command.element),
  );
  await showOutcome();

  let [attempt, warned] = [0, []];
  for await (const [name, data] of events(id, signal)) {
    if (signal.aborted) return;
    if (data.attempt > attempt) {
      [attempt, warned] = [data.attempt, []];
      passes.clear();
      fill(warnings);
    }
    live.show(name, data);
    if (name === "pass") passes.add(data, isActive(job));
    if (name === "warning") fill(warnings, warningList((warned = [...warned, data])));
    // A finished job's stream replays statuses that are long past.
    if (name === "status" && isActive(job) && data.status !== job.status) {
      job = data;
      onStatus();
      await showOutcome();
    }
  }
  passes.finish();
}

function heading(job, options) {
  const { calibration, evaluation } = fileNames(job);
  const facts = [moment(job.created_at), calibration, evaluation].filter(Boolean);
  const chips = Object.entries(options).map(([name, value]) => {
    const text = `${name}: ${typeof value === "string" ? value : JSON.stringify(value)}`;
    return h("code.chip", { title: text }, text);
  });
  const cancel = () => request(`jobs/${job.id}/cancel`, { method: "POST" });
  return [
    h(
      "",
      h(
        ".named",
        h("h1", job.model_name || "model"),
        h(`span.pill.${job.status}`, { role: "status" }, job.status),
      ),
      h("p.muted", facts.join(" · ")),
      chips.length && h(".chips", chips),
    ),
    h(
      ".actions",
      actionButton("", "Copy link", () => copy(location.href)),
      h("a.button", { href: `#/jobs/${job.id}/rerun` }, "Run again…"),
      isActive(job)
        ? actionButton(".danger", "Cancel", cancel)
        : actionButton(".danger", "Delete", () => remove(job)),
    ),
  ];
}

async function remove(job) {
  const buttons = [
    h("button.button", "Keep it"),
    h("button.button.danger", { value: "yes" }, "Delete"),
  ];
  const warning = h("p.muted", "Its uploads and its artifacts go with it, for good.");
  if (!(await ask("Delete this job?", warning, h(".actions", buttons)))) return;
  await request(`jobs/${job.id}`, { method: "DELETE" });
  location.hash = "#/";
}

function progressCard(currentJob, signal) {
  const [stage, steps, clock] = [
    h("strong", "Waiting for a worker"),
    h("span.muted"),
    h("span.muted.clock"),
  ];
  const bar = h(".meter.unknown", { role: "progressbar", "aria-label": "Progress" }, h("i"));
  const timer = setInterval(() => {
    const job = currentJob();
    if (signal.aborted || !isActive(job)) clearInterval(timer);
    else fill(clock, job.started_at && seconds(runTime(job)));
  }, 100);

  function show(name, data) {
    const text = {
      status: data.status === "queued" ? "Waiting for a worker" : "Running",
      pass: "Running",
      progress: data.stage,
      disconnected: "Reconnecting to the service",
    }[name];
    if (!text) return;
    fill(stage, text, data.attempt > 1 && ` (attempt ${data.attempt})`);
    fill(steps, data.total && `${count(data.done)} of ${count(data.total)}`);
    bar.classList.toggle("unknown", !data.total);
    bar.style.setProperty("--share", data.done / data.total || 0);
    bar.ariaValueNow = data.total ? Math.round((100 * data.done) / data.total) : null;
  }

  return { element: h(".card.progress", h("p", stage, steps, clock), bar), show };
}

function failure(job, runAgain) {
  const { code, detail } = job.error ?? { detail: "Its files are kept, so it can run again." };
  const [cut] = detail.match(/\{"outputs": \[(?:"(?:[^"\\]|\\.)*"(?:, )?)+\]\}/) ?? [];
  const isCanceled = job.status === "canceled";
  return h(
    `.notice${isCanceled ? "" : ".failure"}`,
    { role: "alert" },
    h("h2", isCanceled ? "The job was canceled" : "The job failed", code && h("code.chip", code)),
    h("p", detail),
    cut &&
      h(
        "p",
        actionButton(".primary", "Run again up to those outputs", () => runAgain(JSON.parse(cut))),
      ),
  );
}

function downloadButton(id, { name, size }) {
  const label = [h("strong", name), h("span.muted", bytes(size)), h("small", ARTIFACTS[name])];
  const button = actionButton(".download", label, () =>
    download(`jobs/${id}/artifacts/${name}`, name),
  );
  button.ariaLabel = `Download ${name}`;
  return button;
}
