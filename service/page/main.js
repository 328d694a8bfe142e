// Routes: #/ (a new job), #/jobs (the list), #/jobs/ID?... (see address.js) and #/jobs/ID/rerun.

import { forgetKeyEverywhere, storedKey } from "./api.js";
import { actionButton, fill, h } from "./dom.js";
import { showJobList } from "./job-list.js";
import { showJob } from "./job.js";
import { showNewJob, showRerun } from "./form/new-job.js";

const main = document.querySelector("main");
const root = document.documentElement;
const refreshList = showJobList(document.getElementById("jobs"));
let visit = null;

async function route() {
  const isFirst = !visit;
  visit?.abort();
  const { signal } = (visit = new AbortController());
  const [path, query] = location.hash.split("?");
  const [, list, id, rerun] = path.match(/^#\/(jobs)(?:\/(\w+)(\/rerun)?)?$/) ?? [];
  const view = h(".view");
  fill(main, view);
  document.title = "tosaq";
  document.body.classList.toggle("listing", Boolean(list && !id));
  scrollTo(0, 0);
  if (!isFirst) main.focus({ preventScroll: true });
  refreshList();
  try {
    if (rerun) await showRerun(view, id, signal);
    else if (id) await showJob(view, id, new URLSearchParams(query), signal, refreshList);
    else await showNewJob(view, signal);
  } catch (error) {
    const title = error.status === 404 ? "No such job" : "That did not load";
    const again =
      error.status === 404
        ? h("a.button", { href: "#/" }, "Start a new job")
        : actionButton("", "Try again", route);
    fill(view, h(".empty", { role: "alert" }, h("h1", title), h("p.muted", error.message), again));
  }
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = theme === system ? "" : theme;
  localStorage.setItem("tosaq-theme", root.dataset.theme);
}

root.dataset.theme = localStorage.getItem("tosaq-theme") ?? "";
document.getElementById("theme").onclick = switchTheme;
document.getElementById("skip").onclick = () => main.focus();
document.getElementById("forget-key").hidden = !storedKey();
document.getElementById("forget-key").onclick = forgetKeyEverywhere;
// A file that misses its drop zone would replace the page.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => event.preventDefault());
addEventListener("hashchange", route);
route();
