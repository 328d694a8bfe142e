// The service's routes. A refusal throws an Error with the problem's `code` and its detail.

import { ask, h } from "./dom.js";

const KEY = "tosaq-key";
const UNREACHABLE = "The service does not answer. Is it still running?";

export const storedKey = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export const isActive = (job) => job.status === "queued" || job.status === "running";

export function forgetKey() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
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
      throw Object.assign(error, { code: problem.code, status: response.status });
    }
    if (key === storedKey()) asking ??= askForKey();
  }
}

export const request = (path, options = {}) =>
  authorized((headers) => fetch(path, { ...options, headers: { ...options.headers, ...headers } }));

export const getJson = async (path, signal) => (await request(path, { signal })).json();

const constants = new Map();

/** For answers that do not change while the page is open. */
export function getOnce(path) {
  if (!constants.has(path)) {
    constants.set(path, getJson(path));
    constants.get(path).catch(() => constants.delete(path));
  }
  return constants.get(path);
}

export async function rerun(id, options) {
  const body = JSON.stringify({ options });
  const headers = { "Content-Type": "application/json" };
  return (await request(`jobs/${id}/rerun`, { method: "POST", headers, body })).json();
}

/** With XMLHttpRequest, because fetch does not tell how much it has sent. */
export async function submit(form, onProgress) {
  const send = (headers) =>
    new Promise((resolve, reject) => {
      const upload = new XMLHttpRequest();
      upload.open("POST", "quantize");
      for (const header of Object.entries(headers)) upload.setRequestHeader(...header);
      upload.upload.onprogress = (event) => onProgress(event.loaded / event.total);
      upload.onload = () => resolve(new Response(upload.response, { status: upload.status }));
      upload.onerror = reject;
      upload.send(form);
    });
  return (await authorized(send)).json();
}

/** A link cannot carry a key, so with one the file comes through fetch. */
export async function download(path, name) {
  const href = storedKey() ? URL.createObjectURL(await (await request(path)).blob()) : path;
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Yields a job's events to its end, resuming after a break. EventSource cannot carry a key. */
export async function* events(id, signal) {
  let lastId = "0";
  while (!signal.aborted) {
    try {
      const headers = { "Last-Event-ID": lastId };
      for await (const fields of blocks(await request(`jobs/${id}/events`, { headers, signal }))) {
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
