// Form controls made from JSON schemas. A control is {element, read()}, and one that holds others
// also has parts(), which lists them as [key, control].

import { h, segmented } from "../dom.js";
import { choicesOf } from "../options.js";

// More choices than this, or longer ones, do not fit side by side.
const MOST_RADIO_LETTERS = 24;

/** A control under its name and description. */
export function field(name, property, value, schema, isRequired = false) {
  const inner = control(property, value ?? property.default, name, schema, isRequired);
  const element = h(
    ".field",
    { role: "group", "aria-label": name },
    h("code", name),
    inner.element,
    h("small", property.description),
  );
  return { ...inner, element };
}

/** The innermost control that a dotted path leads to. A user's key may hold dots itself. */
export function locate(outer, path) {
  const [key, inner] = outer.parts?.().find(([key]) => `${path}.`.startsWith(`${key}.`)) ?? [];
  return inner ? locate(inner, path.slice(key.length + 1)) : outer;
}

export const readAll = (controls) =>
  Object.fromEntries(controls.map(([name, { read }]) => [name, read()]));

function control(property, value, name, schema, required) {
  const choices = choicesOf(property, schema).map((choice) => ({ ...choice, required }));
  const isNullable = property.anyOf?.some((choice) => choice.type === "null");
  const ofType = (type) => choices.find((choice) => choice.type === type);
  const own = ofType("object") ?? ofType("array") ?? choices[0];
  if (own.properties) {
    const fields = record(own, value ?? {}, schema);
    return isNullable ? optional(fields, Boolean(value), name) : fields;
  }
  if (own.type === "object") {
    const plain = choices.find((choice) => choice !== own);
    return plain
      ? oneOrByName(plain, own, value, name, schema)
      : mapping(own, value ?? {}, name, schema);
  }
  if (own.type === "array" && !["number", "integer"].includes(own.items.type)) {
    return list(value ?? [], name, (one) => control(own.items, one, name, schema, true));
  }
  if (own.type === "boolean" && choices.length === 1 && !isNullable) return checkbox(value, name);
  const valuesOf = (choice) =>
    choice.enum ?? (choice.type === "boolean" ? [true, false] : choice.const);
  const values = choices.flatMap(valuesOf);
  if (values.includes(undefined))
    return textBox(choices.length > 1 && !own.items ? { ...own, type: null } : own, value, name);
  const isShort = values.join("").length <= MOST_RADIO_LETTERS;
  return own.default != null && isShort
    ? radios(values, value, name)
    : select(own, values, value, name);
}

const wordFor = (value) => ({ true: "on", false: "off" })[value] ?? String(value);

function radios(values, value, name) {
  const element = segmented(
    name,
    values.map((one) => [wordFor(one)]),
    wordFor(value),
  );
  const read = () => values.find((one) => wordFor(one) === element.querySelector(":checked").value);
  return { element, read };
}

function select(own, values, value, name) {
  const options = values.map((one) => h("option", { selected: one === value }, wordFor(one)));
  const blank =
    own.default == null && h("option", { value: "" }, own.required ? "choose…" : "not set");
  const element = h("select", { "aria-label": name, required: own.required }, blank, options);
  return { element, read: () => values.find((one) => wordFor(one) === element.value) };
}

function checkbox(value, name) {
  const box = h("input", { type: "checkbox", checked: value, "aria-label": name });
  return { element: h("label.check", box, "on"), box, read: () => box.checked };
}

/** What is no number goes to the service as text, and its refusal names the field. */
function textBox(own, value, name) {
  const isList = own.type === "array";
  const isFileText =
    own.type === "string" && (own.contentMediaType || /\btext of\b/.test(own.description));
  const element = h(isFileText ? "textarea" : "input", {
    "aria-label": name,
    placeholder: own.placeholder,
    required: own.required,
    spellcheck: "false",
  });
  element.value = [value ?? []].flat().join(", ");
  const number = (text) => (Number.isFinite(Number(text)) ? Number(text) : text);
  function read() {
    const text = element.value.trim();
    if (!text) return own.default;
    if (isList)
      return text
        .split(/[\s,x×()[\]]+/)
        .filter(Boolean)
        .map(number);
    return own.type === "string" ? element.value : number(text);
  }
  return { element, read };
}

function record(own, value, schema) {
  const controls = Object.entries(own.properties).map(([name, property]) => {
    const isRequired = !("default" in property) && !property.anyOf && property.type !== "array";
    return [name, field(name, property, value[name], schema, isRequired)];
  });
  const element = h(
    "fieldset.record",
    controls.map(([, inner]) => inner.element),
  );
  return { element, read: () => readAll(controls), parts: () => controls };
}

function optional(inner, isOn, name) {
  const { element, box } = checkbox(isOn, name);
  function enable(isEnabled) {
    box.checked = isEnabled;
    inner.element.hidden = inner.element.disabled = !isEnabled;
  }
  box.onchange = () => enable(box.checked);
  enable(isOn);
  return {
    ...inner,
    element: h(".rows", element, inner.element),
    read: () => (box.checked ? inner.read() : null),
    readDraft: inner.read,
    enable,
  };
}

function mapping(own, value, name, schema, addLabel) {
  const makePair = ([key, content] = []) => {
    const keyBox = textBox(
      { type: "string", required: true, placeholder: "name" },
      key,
      `${name}: name`,
    );
    const inner = control(own.additionalProperties, content, `${name}: value`, schema, true);
    const element = h(".pair", keyBox.element, inner.element);
    return { element, read: () => [keyBox.read(), inner.read()] };
  };
  const pairs = list(Object.entries(value), name, makePair, addLabel);
  return { element: pairs.element, read: () => Object.fromEntries(pairs.read()) };
}

/** One value for all, which gives way to values by name once there are some. */
function oneOrByName(plain, own, value, name, schema) {
  const isByName = typeof value === "object" && value !== null;
  const one = textBox(plain, isByName ? null : value, name);
  const byName = mapping(own, isByName ? value : {}, name, schema, "Set by name");
  const hasNames = () => Object.keys(byName.read()).length > 0;
  const show = () => (one.element.hidden = hasNames());
  show();
  return {
    element: h(".rows", { onclick: show }, one.element, byName.element),
    read: () => (hasNames() ? byName : one).read(),
  };
}

function list(values, name, makeControl, addLabel = "Add") {
  const controls = new Set();
  const button = (label, text, onclick) =>
    h("button.button.small", { type: "button", "aria-label": label, onclick }, text);
  const adder = button(`Add to ${name}`, addLabel, () =>
    add().querySelector("input, select").focus(),
  );
  const element = h(".rows", adder);

  function add(value) {
    const inner = makeControl(value);
    const remove = button(`Remove from ${name}`, "Remove", () => {
      controls.delete(inner);
      row.remove();
      adder.focus();
    });
    const row = h(".row", inner.element, remove);
    inner.element.addEventListener("paste", (event) => spread(event, inner));
    controls.add(inner);
    adder.before(row);
    return row;
  }

  /** Several lines pasted into the last box, such as a file of class names, each get their own. */
  function spread(event, inner) {
    const [first, ...rest] = event.clipboardData.getData("text").trim().split(/\r?\n/);
    if (!rest.length || event.target !== inner.element || inner !== [...controls].at(-1)) return;
    event.preventDefault();
    event.target.value = first;
    for (const line of rest) add(line);
    element.dispatchEvent(new Event("change", { bubbles: true }));
  }

  for (const value of values) add(value);
  return {
    element,
    read: () => [...controls].map((inner) => inner.read()),
    parts: () => [...controls].map((inner, index) => [String(index), inner]),
  };
}
