// Builds elements. Strings only ever become text nodes, so users' names stay text.

function build(create, selector, children) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag || "div");
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (name.startsWith("aria-")) element.setAttribute(name, value);
    else if (value != null && value !== false)
      element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** h("a.button", {href}, "text", child, [more]). Attributes may be listeners or CSS variables. */
export const h = (selector, ...children) =>
  build((tag) => document.createElement(tag), selector, children);

export const svg = (selector, ...children) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, children);

/** Replaces an element's children, leaving out the empty ones. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** `note` is a sentence, or a list of that and the controls to put beside it. */
export function section(title, note, ...content) {
  const [text, ...controls] = [note].flat();
  const header = h("header.heading", h("h2", title), h("p.muted", text), controls);
  return h("section", { "aria-label": title }, header, content);
}

/** Each row is a list of cells, of which the first is the row's heading. */
export function table(titles, rows) {
  const head = titles.map((title) => h("th", { scope: "col" }, title));
  const body = rows.map(([first, ...cells]) =>
    h(
      "tr",
      h("th", { scope: "row" }, first),
      cells.map((cell) => h("td", cell)),
    ),
  );
  return h(".scrolls", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/** Runs an action once its calls have paused. */
export function debounced(action, milliseconds = 200) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  };
}

let toastTimer;

export function toast(message) {
  const element = fill(document.getElementById("toast"), h("span", message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(element), 2000 + 40 * message.length);
}

/** A button that ignores clicks while its action runs, and tells of a failure. */
export function actionButton(selector, label, action) {
  const button = h(`button.button${selector}`, { type: "button" }, label);
  button.addEventListener("click", async () => {
    if (button.ariaBusy === "true") return;
    button.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      toast(error.message);
    }
    button.ariaBusy = "false";
  });
  return button;
}

export const retryNotice = (error, retry) =>
  h(
    ".retry",
    { role: "alert" },
    h("span.bad", error.message),
    actionButton(".small", "Try again", retry),
  );

/** Fills an element with what `load()` resolves to, or with its error and a way to try again. */
export async function fillFrom(element, load) {
  try {
    fill(element, await load());
  } catch (error) {
    fill(
      element,
      retryNotice(error, () => fillFrom(element, load)),
    );
  }
}

export async function copy(text) {
  // Browsers offer no clipboard to a page that came over plain HTTP from another machine.
  if (!navigator.clipboard) return void prompt("Copy this:", text);
  await navigator.clipboard.writeText(text);
  toast("Copied");
}

let groups = 0;

/** Radio buttons in one strip. A choice is a value, or a value and its label. */
export function segmented(label, choices, chosen, onChoose = () => {}) {
  const name = `group-${groups++}`;
  const radio = (value) =>
    h("input", {
      type: "radio",
      name,
      value,
      checked: value === chosen,
      onchange: () => onChoose(value),
    });
  const labels = choices.map((choice) => {
    const [value, text = value] = [choice].flat();
    return h("label", radio(value), h("span", text));
  });
  return h(".segmented", { role: "radiogroup", "aria-label": label }, labels);
}

/** Makes a list of buttons one tab stop, in which the arrow keys move and call `onMove(button)`. */
export function arrowKeys(list, onMove = (button) => button.click()) {
  list.addEventListener("keydown", (event) => {
    const buttons = [...list.querySelectorAll("button")];
    const at = buttons.indexOf(event.target);
    const steps = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 };
    const to = { Home: 0, End: buttons.length - 1 }[event.key] ?? at + steps[event.key];
    if (!buttons[to] || event.altKey) return;
    event.preventDefault();
    buttons[to].focus();
    onMove(buttons[to]);
  });
  return list;
}

/** Marks one button of such a list as chosen, and brings it into the list's view. */
export function markChosen(list, chosen) {
  const buttons = [...list.querySelectorAll("button")];
  for (const button of buttons) {
    button.ariaCurrent = String(button === chosen);
    button.tabIndex = button === (chosen ?? buttons[0]) ? 0 : -1;
  }
  if (!chosen) return;
  const [inner, outer] = [chosen.getBoundingClientRect(), list.getBoundingClientRect()];
  list.scrollTop += Math.min(0, inner.top - outer.top) || Math.max(0, inner.bottom - outer.bottom);
}

/** Shows a modal form. Resolves to the value of the button that closed it, or to "". */
export function ask(title, ...content) {
  const form = h("form", { method: "dialog" }, h("h2", title), content);
  const dialog = h("dialog.card", { "aria-label": title }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue);
    }),
  );
}

/**
 * Keeps `element` where it is on the screen while it is being read, whatever comes to stand `above`
 * it. A browser does that only for what is at the very top of its window.
 */
export function holdWhileRead(element, above, signal) {
  const top = () => element.getBoundingClientRect().top;
  let [last, isInUse] = [top(), false];
  const onUse = ({ target }) => (isInUse = element.contains(target));
  for (const name of ["pointerdown", "wheel", "keydown"])
    addEventListener(name, onUse, { signal, passive: true });
  addEventListener("scroll", () => (last = top()), { signal });
  const observer = new ResizeObserver(() => {
    const isRead = isInUse ? last < innerHeight : scrollY > 0 && last < innerHeight / 2;
    if (isRead && last && top()) scrollBy(0, top() - last); // a hidden element's top is 0
    last = top();
  });
  for (const each of [element, ...above]) observer.observe(each);
  signal.addEventListener("abort", () => observer.disconnect());
}

/** As `fill`. If the focus was in there, it goes to the control of the same label, or the first. */
export function refill(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.textContent;
  const controls = [...fill(element, children).querySelectorAll(".button")];
  const heir = controls.find((control) => control.textContent === focused) ?? controls[0];
  if (focused) heir?.focus({ preventScroll: true });
}
