// One job: followed live, then its verdict first.

import { jobAddress } from "./address.js";
import { createJob, events, getJson, getReport, getSchema, isActive, request } from "./api.js";
import { commandBox, filesOf } from "./commands.js";
import {
  actionButton,
  ask,
  copy,
  fill,
  fillFrom,
  h,
  holdWhileRead,
  refill,
  section,
} from "./dom.js";
import { count, moment, runTime, seconds } from "./format.js";
import { changedOptions, merged, optionText } from "./options.js";
import { passesSection } from "./passes/passes.js";
import { boardSection, interfaceSection } from "./result/board.js";
import { tradePlot } from "./result/budget.js";
import { comparison } from "./result/compare.js";
import { downloads } from "./result/downloads.js";
import { layersSection } from "./result/layers.js";
import { remedyList } from "./result/remedies.js";
import { verdict, warningList } from "./result/verdict.js";

export async function showJob(view, id, query, signal, onStatus) {
  let [job, schema] = await Promise.all([getJson(`jobs/${id}`, signal), getSchema()]);
  const [options, address] = [changedOptions(job.options, schema), jobAddress(id, query, signal)];
  const [header, outcome, ports] = [h("header.title.split"), h(".stack"), h(".stack")];
  const [live, warnings, search] = [progressCard(() => job, signal), h(".stack"), h(".stack")];
  const [passes, command] = [passesSection(id, address), commandBox()];

  async function runAgain(changes, chosen = {}) {
    const parts = [["options", JSON.stringify(merged(options, changes))]];
    const next = await createJob(`jobs/${id}/rerun`, parts);
    location.hash = `#/jobs/${next.id}?${new URLSearchParams({ at: "verdict", ...chosen })}`;
  }

  function addRule({ match, key }, rule) {
    const rules = [...(options.rules ?? []), { match, ...rule }];
    return runAgain({ rules }, { layer: key });
  }

  async function result() {
    const report = await getReport(id);
    const trade = tradePlot(report.budget?.asked ?? {}, runAgain);
    report.budget?.points.forEach(trade.add);
    trade.limits(report.budget?.limiting_layers);
    const layers = layersSection(report, address, { addRule, follow: passes.follow });
    fill(ports, interfaceSection(report), boardSection(report));
    if (layers) requestAnimationFrame(() => address.arrive("layers", layers));
    return [
      verdict(report, runAgain),
      warningList(report.warnings),
      remedyList(report),
      comparison(job, report, schema, address),
      downloads(job),
      trade.element,
      layers,
    ];
  }

  async function showOutcome() {
    document.title = `${job.model_name} · ${job.verdict?.grade ?? job.status} · tosaq`;
    refill(header, heading(job, options));
    if (isActive(job)) fill(outcome, live.element, warnings, search);
    else if (job.status === "succeeded") await fillFrom(outcome, result);
    else fill(outcome, failure(job, runAgain), warnings);
  }

  command.update(filesOf(job), options);
  fill(
    view,
    header,
    outcome,
    passes.element,
    ports,
    section("The same from a shell", null, command.element),
  );
  if (isActive(job)) holdWhileRead(passes.element, [header, outcome], signal);
  await showOutcome();

  let [attempt, warned, trade] = [0, [], null];
  for await (const [name, data] of events(id, signal)) {
    if (signal.aborted) return;
    if (data.attempt > attempt) {
      [attempt, warned, trade] = [data.attempt, [], tradePlot(options, runAgain)];
      passes.clear();
      fill(warnings);
      fill(search, trade.element);
    }
    live.show(name, data);
    if (name === "pass") passes.add(data, isActive(job));
    if (name === "point" && isActive(job)) trade.add(data);
    if (name === "warning") fill(warnings, warningList((warned = [...warned, data])));
    // A finished job's stream replays statuses that are long past.
    if (name === "status" && isActive(job) && data.status !== job.status) {
      job = data;
      onStatus();
      await showOutcome();
    }
  }
  if (!signal.aborted) passes.finish();
}

function heading(job, options) {
  const facts = [
    moment(job.created_at),
    job.started_at && job.finished_at && `ran ${seconds(runTime(job))}`,
    job.calibration_name,
    job.evaluation_name,
  ].filter(Boolean);
  const chips = Object.entries(options)
    .map(optionText)
    .map((text) => h("code.chip", { title: text }, text));
  const parent = job.parent_id && [
    " · rerun of ",
    h("a", { href: `#/jobs/${job.parent_id}` }, "an earlier job"),
  ];
  const cancel = () => request(`jobs/${job.id}/cancel`, { method: "POST" });
  return [
    h(
      "",
      h(
        ".named",
        h("h1", job.model_name || "model"),
        h(`span.pill.${job.status}`, { role: "status" }, job.status),
      ),
      h("p.muted", facts.join(" · "), parent),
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
  const { code, detail, suggestion } = job.error ?? {
    detail: "Its files are kept, so it can run again.",
  };
  const isCanceled = job.status === "canceled";
  const suggested = Object.entries(suggestion ?? {}).map((option) =>
    h("code.chip", optionText(option)),
  );
  return h(
    `.notice${isCanceled ? "" : ".failure"}`,
    { role: "alert" },
    h("h2", isCanceled ? "The job was canceled" : "The job failed", code && h("code.chip", code)),
    h("p", detail),
    h(
      ".actions",
      h("a.button", { href: `#/jobs/${job.id}/rerun` }, "Change its files or options"),
      suggested.length && [
        actionButton(".primary", "Run again as suggested", () => runAgain(suggestion)),
        suggested,
      ],
    ),
  );
}
