// The caller's jobs, newest first, kept up to date.

import { getJson } from "./api.js";
import { actionButton, fill, h } from "./dom.js";
import { moment, plural } from "./format.js";

const PAGE = 30;
const LONGEST = 1000;
const REFRESH_MS = 5000;

/** Returns a function that refreshes the list at once. */
export function showJobList(container) {
  const list = h("ul");
  let [limit, shown, latest] = [PAGE, "", 0];
  const more = actionButton(".quiet", "Show older jobs", () => {
    limit = Math.min(LONGEST, limit * 2);
    return refresh();
  });
  more.hidden = true;
  fill(container, h("a.button", { href: "#/" }, "New job"), h("h2", "Jobs"), list, more);

  async function refresh() {
    const turn = ++latest;
    const page = await getJson(`jobs?limit=${limit}`).catch(() => null);
    if (!page || turn !== latest) return;
    const state = JSON.stringify([location.hash, page.jobs.map((job) => [job.id, job.status])]);
    more.hidden = !page.next || limit === LONGEST;
    if (state === shown) return;
    shown = state;
    const focused = list.contains(document.activeElement) && document.activeElement.hash;
    fill(list, page.jobs.length ? page.jobs.map(item) : h("li.muted", "None yet."));
    if (focused) list.querySelector(`[href="${focused}"]`)?.focus();
  }

  setInterval(() => document.hidden || refresh(), REFRESH_MS);
  return refresh;
}

function item(job) {
  const href = `#/jobs/${job.id}`;
  const { scheme, effort, rules } = job.options;
  const unusual = [
    scheme !== "int8" && scheme,
    effort !== "balanced" && effort,
    rules.length && plural(rules.length, "rule"),
  ];
  const notes = [job.status !== "succeeded" && job.status, moment(job.created_at), ...unusual];
  return h(
    "li",
    h(
      "a",
      { href, title: job.model_name, "aria-current": location.hash.startsWith(href) && "page" },
      h(`span.dot.${job.status}`),
      h("strong", job.model_name || "model"),
      h("small", notes.filter(Boolean).join(" · ")),
    ),
  );
}
