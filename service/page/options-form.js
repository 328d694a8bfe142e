// A form made from the JSON schema of the options. A control is {element, read()}.

import { h, segmented } from "./dom.js";

const UP_FRONT = ["scheme", "effort", "target"];

const defaultOf = (field) => JSON.stringify(field.default ?? null);

/** The options that differ from their defaults, without the nulls inside them. */
export function changedOptions(options, schema) {
  const changed = Object.entries(options).filter(
    ([name, value]) => JSON.stringify(value ?? null) !== defaultOf(schema.properties[name]),
  );
  return JSON.parse(JSON.stringify(Object.fromEntries(changed), (_, value) => value ?? undefined));
}

export function optionsForm(schema, given) {
  const fields = new Map(
    Object.entries(schema.properties).map(([name, field]) => {
      const value = given[name] ?? field.default;
      return [name, labelled(name, field, control(resolve(field, schema), value, name, schema))];
    }),
  );
  const elements = (isUpFront) =>
    [...fields]
      .filter(([name]) => UP_FRONT.includes(name) === isUpFront)
      .map(([, field]) => field.element);
  const more = h(
    "details",
    { open: Object.keys(given).some((name) => !UP_FRONT.includes(name)) },
    h("summary", "More options"),
    h(".fields", elements(false)),
  );
  const element = h(".card.options", h(".fields", elements(true)), more);
  element.addEventListener("invalid", () => (more.open = true), true);
  return {
    element,
    read: () => changedOptions(readAll([...fields]), schema),
    /** Switches an optional group of fields on, and brings it to the front. */
    require(name) {
      element.firstChild.append(fields.get(name).element);
      fields.get(name).enable();
    },
  };
}

const readAll = (controls) =>
  Object.fromEntries(controls.map(([name, { read }]) => [name, read()]));

/** A field's own schema, past a reference or a choice between it and null. */
function resolve(field, schema) {
  const choices = field.anyOf?.filter((choice) => choice.type !== "null");
  const own = choices?.length === 1 ? choices[0] : field;
  return { ...field, ...(own.$ref ? schema.$defs[own.$ref.split("/").pop()] : own) };
}

function labelled(name, field, inner) {
  const element = h(
    ".field",
    { role: "group", "aria-label": name },
    h("code", name),
    inner.element,
    h("small", field.description),
  );
  return { ...inner, element };
}

function control(field, value, name, schema) {
  if (field.enum) return field.default ? radios(field, value, name) : select(field, value, name);
  if (field.type === "boolean") return checkbox(value, name);
  if (field.properties) {
    const fields = record(field, value ?? {}, schema);
    return field.anyOf ? optional(fields, Boolean(value), name) : fields;
  }
  if (field.type === "object") return mapping(field, value, name, schema);
  if (field.type === "array" && !["number", "integer"].includes(field.items.type)) {
    const item = { ...resolve(field.items, schema), required: true };
    return list(value, name, (one) => control(item, one, name, schema));
  }
  return textBox(field, value, name);
}

function radios(field, value, name) {
  const element = segmented(name, field.enum, value);
  return { element, read: () => element.querySelector(":checked").value };
}

function select(field, value, name) {
  const choices = field.enum.map((choice) => h("option", { selected: choice === value }, choice));
  const blank = h("option", { value: "" }, field.required ? "choose…" : "unchanged");
  const element = h("select", { "aria-label": name, required: field.required }, blank, choices);
  return { element, read: () => element.value || undefined };
}

function checkbox(value, name) {
  const box = h("input", { type: "checkbox", checked: value, "aria-label": name });
  return { element: h("label.check", box, "on"), box, read: () => box.checked };
}

/** What is no number goes to the service as text, and its refusal names the field. */
function textBox(field, value, name) {
  const isList = field.type === "array";
  const element = h("input", {
    type: "text",
    "aria-label": name,
    value: [value ?? []].flat().join(", "),
    placeholder: field.placeholder ?? (isList ? "1, 2, 3" : null),
    required: field.required,
    spellcheck: "false",
  });
  const number = (text) => (Number.isFinite(Number(text)) ? Number(text) : text);
  function read() {
    const text = element.value.trim();
    if (!text) return field.default;
    if (isList)
      return text
        .split(/[\s,x×()[\]]+/)
        .filter(Boolean)
        .map(number);
    return field.type === "string" ? element.value : number(text);
  }
  return { element, read };
}

function record(field, value, schema) {
  const controls = Object.entries(field.properties).map(([name, property]) => {
    const own = { ...resolve(property, schema), required: !("default" in property) };
    return [
      name,
      labelled(name, property, control(own, value[name] ?? property.default, name, schema)),
    ];
  });
  const element = h(
    "fieldset.record",
    controls.map(([, inner]) => inner.element),
  );
  return { element, read: () => readAll(controls) };
}

function optional(inner, isOn, name) {
  const { element, box } = checkbox(isOn, name);
  const show = () => (inner.element.hidden = inner.element.disabled = !box.checked);
  box.onchange = show;
  show();
  return {
    element: h(".rows", element, inner.element),
    read: () => (box.checked ? inner.read() : null),
    enable() {
      box.checked = true;
      show();
    },
  };
}

function mapping(field, value, name, schema) {
  const pairs = list(Object.entries(value), name, ([key, content] = []) => {
    const controls = [
      textBox({ type: "string", required: true, placeholder: "name" }, key, `${name}: name`),
      control({ ...field.additionalProperties, required: true }, content, `${name}: value`, schema),
    ];
    const element = h(
      ".pair",
      controls.map((inner) => inner.element),
    );
    return { element, read: () => controls.map((inner) => inner.read()) };
  });
  return { ...pairs, read: () => Object.fromEntries(pairs.read()) };
}

function list(values, name, makeControl) {
  const controls = new Set();
  const button = (label, text, onclick) =>
    h("button.button.small", { type: "button", "aria-label": label, onclick }, text);
  const adder = button(`Add to ${name}`, "Add", () => add().querySelector("input, select").focus());
  const element = h(".rows", adder);

  function add(value) {
    const inner = makeControl(value);
    const remove = button(`Remove from ${name}`, "Remove", () => {
      controls.delete(inner);
      row.remove();
      adder.focus();
    });
    const row = h(".row", inner.element, remove);
    controls.add(inner);
    adder.before(row);
    return row;
  }

  for (const value of values) add(value);
  return { element, read: () => [...controls].map((inner) => inner.read()) };
}
