// The list of a job's passes: what each is for, and whether it changed anything.

import { getPasses } from "../api.js";
import { arrowKeys, fill, h, markChosen } from "../dom.js";
import { count, seconds } from "../format.js";

/** An element that gets a pass's summary once the service has told it. */
export function summaryOf(selector, name) {
  const element = h(selector);
  getPasses().then(
    ({ passes }) =>
      fill(element, passes.find((one) => one.name === name)?.summary?.replaceAll("`", "")),
    () => element.remove(),
  );
  return element;
}

export function timeline(onChoose) {
  const element = arrowKeys(h("ol.choices", { "aria-label": "Passes" }));
  const buttons = new Map();
  let [most, chosen] = [1, null];
  return {
    element,
    add(record) {
      buttons.set(
        record.name,
        passButton(record, buttons.size ? -1 : 0, () => onChoose(record)),
      );
      element.append(h("li", buttons.get(record.name)));
      element.style.setProperty("--most", (most = Math.max(most, record.ops_after)));
    },
    choose(record) {
      const mark = () => markChosen(element, chosen);
      chosen = buttons.get(record.name);
      mark();
      getPasses().then(mark, mark); // the summaries make the list longer
    },
    /** Marks the passes that changed the layer being followed. */
    markTouching(names) {
      for (const [name, button] of buttons) button.classList.toggle("touches", names.has(name));
    },
    clear() {
      buttons.clear();
      fill(element);
    },
  };
}

function passButton(record, tabindex, onclick) {
  const ran = record.diff ? seconds(record.seconds) : "no change";
  return h(
    `button.${record.state}${record.diff ? "" : ".idle"}`,
    { type: "button", tabindex, onclick },
    h("span.name", record.name),
    h("span.meter", { "--share": `calc(${record.ops_after} / var(--most))` }, h("i")),
    h("span.value", count(record.ops_after)),
    h("small.time", record.state === "ran" ? ran : record.state.replace("_", " ")),
    summaryOf("small.summary", record.name),
  );
}
