// The caller's jobs, newest first, kept up to date.

import { getJson } from "./api.js";
import { actionButton, fill, h, retryNotice } from "./dom.js";
import { moment } from "./format.js";
import { traits } from "./options.js";

const PAGE = 30;
const LONGEST = 1000;
const REFRESH_MS = 5000;

/** Returns a function that refreshes the list at once. */
export function showJobList(container) {
  const [list, problem] = [h("ul"), h("")];
  let [limit, shown, latest] = [PAGE, "", 0];
  const more = actionButton(".quiet", "Show older jobs", () => {
    limit = Math.min(LONGEST, limit * 2);
    return refresh();
  });
  more.hidden = true;
  fill(container, h("a.button", { href: "#/" }, "New job"), h("h2", "Jobs"), problem, list, more);

  async function refresh() {
    const turn = ++latest;
    const page = await getJson(`jobs?limit=${limit}`).catch((error) => error);
    if (turn !== latest) return;
    if (page instanceof Error)
      return problem.firstChild ?? fill(problem, retryNotice(page, refresh));
    fill(problem);
    const state = JSON.stringify([
      location.hash.split("?")[0],
      page.jobs.map((job) => [job.id, job.status]),
    ]);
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
  const grade = job.verdict?.grade;
  const state = grade ?? (job.status !== "succeeded" && job.status);
  const made = traits(job.options).join(" · ");
  return h(
    "li",
    h(
      "a",
      {
        href,
        title: `${job.model_name}\n${made}`,
        "aria-current": location.hash.startsWith(href) && "page",
      },
      h(`span.dot.${grade ?? job.status}`),
      h("strong", job.model_name || "model"),
      h("small", state && [h(`b.state.${state}`, state), " · "], moment(job.created_at)),
      made && h("small.traits", made),
    ),
  );
}
