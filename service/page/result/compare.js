// This job beside another: the one that it was run again from, or any that is chosen.

import { getJson, getReport } from "../api.js";
import { fill, fillFrom, h, table } from "../dom.js";
import { moment } from "../format.js";
import { changedOptions, optionText, traits } from "../options.js";
import { FIGURES } from "./figures.js";

const MOST_OFFERED = 1000;
// Changes are shown to one decimal.
const LEAST_CHANGE = 0.05;

export function comparison(job, report, schema, address) {
  const linked = address.get("compare") ?? address.get("from") ?? job.parent_id ?? "none";
  const [body, picker] = [h(""), h("select", { onchange: () => choose(picker.value) })];
  const element = h(".card.compare", h("label.toolbar", h("span", "Compare with"), picker), body);

  function offer(jobs) {
    const others = jobs.filter((one) => one.status === "succeeded" && one.id !== job.id);
    const label = (one) =>
      [
        one.id === job.parent_id ? "the run before" : one.model_name,
        moment(one.created_at),
        ...traits(one.options),
        one.verdict?.grade,
      ]
        .filter(Boolean)
        .join(" · ");
    const chosen = picker.value || linked;
    const option = (value, text) => h("option", { value, selected: value === chosen }, text);
    fill(
      picker,
      option("none", "no other job"),
      others.map((one) => option(one.id, label(one))),
    );
    if (picker.value !== chosen)
      picker.append(option(chosen, chosen === job.parent_id ? "the run before" : "the linked job"));
    element.hidden = picker.length === 1;
  }

  function show(id) {
    const part = h("");
    fill(body, id !== "none" && part);
    if (id === "none") return;
    fillFrom(part, async () => {
      try {
        const other = await getJson(`jobs/${encodeURIComponent(id)}`);
        if (other.status !== "succeeded") return h("p.muted", "That job has no result to compare.");
        return differences([job, other], [report, await getReport(id)], schema);
      } catch (error) {
        if (error.status === 404) return h("p.muted", "That job has been deleted.");
        throw error;
      }
    });
  }

  function choose(id) {
    address.set({ at: "verdict", compare: id });
    show(id);
  }

  offer([]);
  // The list of jobs tells of a failure to load them.
  getJson(`jobs?limit=${MOST_OFFERED}`).then(
    ({ jobs }) => offer(jobs),
    () => {},
  );
  show(linked);
  return element;
}

function differences(jobs, reports, schema) {
  const figures = FIGURES.filter((figure) => reports.some((report) => figure.of(report) != null));
  // Names and counts say nothing of the data. Reports of earlier releases have no digest.
  const digests = reports.map((report) => report.verification.data_sha256);
  const isKnown = digests.every(Boolean);
  const isAlike = isKnown && digests[0] === digests[1];
  const values = (report) =>
    figures.map(({ of, format }) => (of(report) == null ? "–" : format(of(report))));
  const changes = figures.map(({ of, change, isAccuracy }) => {
    const [now, before] = reports.map(of);
    if (now == null || before == null) return "";
    if (isAccuracy && !isAlike) return h("span.muted", "–");
    const { step, text } = change(now, before);
    if (now === before || Math.abs(step) < LEAST_CHANGE) return h("span.muted", "same");
    if (!Number.isFinite(step)) return "";
    return h(`b.${step > 0 ? "good" : "bad"}`, text);
  });
  const grade = ({ verdict }) => (verdict ? h(`span.pill.${verdict.grade}`, verdict.grade) : "–");
  const rows = [
    [
      h("a", { href: `#/jobs/${jobs[1].id}` }, "That job"),
      grade(reports[1]),
      ...values(reports[1]),
    ],
    ["This job", grade(reports[0]), ...values(reports[0])],
    ["Change", "", ...changes],
  ];
  const [mine, theirs] = jobs.map((job) =>
    Object.entries(changedOptions(job.options, schema)).map(optionText),
  );
  const only = (where, own, others) => {
    const chips = own
      .filter((text) => !others.includes(text))
      .map((text) => h("code.chip", { title: text }, text));
    return chips.length && h(".chips", h("span.muted", where), chips);
  };
  const caveat = isKnown
    ? "They were judged on different samples, so their accuracy cannot be compared."
    : "A report does not say which samples it rests on. Run that job again to compare accuracy.";
  return [
    table(["", "Grade", ...figures.map((figure) => figure.label)], rows),
    h(
      "footer",
      only("Only this job has", mine, theirs),
      only("Only that job has", theirs, mine),
      !isAlike && h("p.muted", caveat),
    ),
  ];
}
