// The service's routes. A refusal throws an Error with the problem's detail as its
// message, and its `status`, `code`, `fields` and `suggestion`.

import { ask, h } from "./dom.js";

const KEY = "tosaq-key";
const UNREACHABLE = "The service does not answer. Is it still running?";

export const storedKey = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export const isActive = (job) => job.status === "queued" || job.status === "running";

/** Whether a job would be refused as this look at its files was. A look has less time than a job. */
export const isUploadsFault = ({ status, code }) =>
  status === 413 || (status === 422 && !["time_limit", "crashed", "internal"].includes(code));

function forgetKey() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
}

function leave() {
  forgetKey();
  location.reload();
}

const otherTabs = new BroadcastChannel("tosaq-forget-key");
otherTabs.onmessage = leave;

/** Every tab forgets the key, and with it the jobs that it shows. */
export function forgetKeyEverywhere() {
  otherTabs.postMessage(null);
  leave();
}

const authorization = (key = storedKey()) => (key ? { Authorization: `Bearer ${key}` } : {});

let asking = null;

async function askForKey() {
  const key = h("input", {
    type: "password",
    required: true,
    pattern: "[ -~]+",
    autocomplete: "off",
  });
  const remember = h("input", { type: "checkbox" });
  const answer = await ask(
    "This service needs a key",
    storedKey() && h("p.bad", { role: "alert" }, "That key was not accepted."),
    h("label.field", h("span", "API key"), key, h("small", "A key sees only its own jobs.")),
    h("label.check", remember, "Remember it in this browser"),
    h(".actions", h("button.button.primary", { value: "key" }, "Continue")),
  );
  forgetKey();
  if (answer) (remember.checked ? localStorage : sessionStorage).setItem(KEY, key.value.trim());
  document.getElementById("forget-key").hidden = !answer;
  asking = null;
}

/** Calls `send(headers)` until the service takes the key. */
async function authorized(send) {
  for (;;) {
    await asking;
    const key = storedKey();
    const response = await send(authorization(key)).catch((error) => {
      throw error.name === "AbortError" ? error : new Error(UNREACHABLE);
    });
    if (response.ok) return response;
    if (response.status !== 401) {
      const problem = await response.json().catch(() => ({}));
      const error = new Error(problem.detail ?? `The service answered ${response.status}.`);
      const { code, fields, suggestion } = problem;
      throw Object.assign(error, { code, fields, suggestion, status: response.status });
    }
    if (key === storedKey()) asking ??= askForKey();
  }
}

export const request = (path, options = {}) =>
  authorized((headers) => fetch(path, { ...options, headers: { ...options.headers, ...headers } }));

/** `form` is "json", "text" or "blob". */
async function get(path, form, signal) {
  const response = await request(path, { signal });
  return response[form]().catch((error) => {
    throw new Error("The service's answer broke off.");
  });
}

export const getJson = (path, signal) => get(path, "json", signal);

export const getText = (path) => get(path, "text");

export const getReport = (id) => getJson(`jobs/${encodeURIComponent(id)}/artifacts/report.json`);

/** Wraps an async function so that it runs once, or again after it has failed. */
export function once(load) {
  let answer = null;
  return () =>
    (answer ??= load().catch((error) => {
      answer = null;
      throw error;
    }));
}

export const getSchema = once(() => getJson("options"));

export const getPasses = once(() => getJson("passes"));

/** With XMLHttpRequest, because fetch does not tell how much it has sent. */
function sendForm(path, form, headers, { onProgress, signal }) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const post = new XMLHttpRequest();
    post.open("POST", path);
    for (const header of Object.entries(headers)) post.setRequestHeader(...header);
    post.upload.onprogress = (event) => onProgress?.(event.loaded / event.total);
    post.onload = () => resolve(new Response(post.response, { status: post.status }));
    post.onerror = reject;
    post.onabort = () => reject(signal.reason);
    signal?.addEventListener("abort", () => post.abort());
    post.send(form);
  });
}

/** `parts` is a list of [name, text or upload]. `control` is {onProgress(share), signal}. */
export async function postForm(path, parts, control = {}, headers = {}) {
  const form = new FormData();
  for (const [name, value] of parts) {
    if (typeof value === "string") form.append(name, value);
    else form.append(name, value.content, value.name);
  }
  try {
    const send = (key) => sendForm(path, form, { ...headers, ...key }, control);
    return await (await authorized(send)).json();
  } catch (error) {
    if (error.message === UNREACHABLE) await requireUnchanged(parts);
    throw error;
  }
}

/** A browser will not read a file that changed since it was chosen, and calls that a network error. */
async function requireUnchanged(parts) {
  for (const [path, file] of parts.flatMap(([, value]) => value.entries ?? [])) {
    await file
      .slice(0, 1)
      .arrayBuffer()
      .catch(() => {
        throw new Error(`${path} changed on disk after it was chosen. Choose it again.`);
      });
  }
}

// The last request for a job that may have gone through, although no answer said so.
let unanswered = null;

/** Repeating a request whose answer was lost gives the job that it made, and no second one. */
export async function createJob(path, parts, control) {
  const request = [path, ...parts.flat()];
  const isSame = (one, other) =>
    one.length === other.length && one.every((x, at) => x === other[at]);
  if (!unanswered || !isSame(unanswered.request, request)) {
    // randomUUID is missing from pages that came over plain HTTP.
    unanswered = { request, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  }
  const job = await postForm(path, parts, control, { "Idempotency-Key": unanswered.key });
  unanswered = null;
  return job;
}

/** Through fetch, because a link can neither carry a key nor tell of a failure. */
export async function download(path, name) {
  const href = URL.createObjectURL(await get(path, "blob"));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Yields a job's events to its end, resuming after a break. EventSource cannot carry a key. */
export async function* events(id, signal) {
  let lastId = "0";
  while (!signal.aborted) {
    try {
      const headers = { "Last-Event-ID": lastId };
      const response = await request(`jobs/${id}/events`, { headers, signal });
      if (response.status === 204) return;
      for await (const fields of blocks(response)) {
        if (!fields.data) continue;
        const data = JSON.parse(fields.data);
        lastId = fields.id;
        yield [fields.event, data];
        if (fields.event === "status" && !isActive(data)) return;
      }
    } catch (error) {
      if (error.status < 500) throw error;
    }
    yield ["disconnected", {}];
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

async function* blocks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const whole = (pending + chunk.value).split("\n\n");
    pending = whole.pop();
    for (const block of whole) {
      yield Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/s, 2)));
    }
  }
}
