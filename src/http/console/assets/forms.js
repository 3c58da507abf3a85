// Forms that are described as data, and the dialogs that hold them.

import { Problem, parse } from "./api.js";
import { fill, h, refresh } from "./dom.js";
import { actions, block, button, copyButton, note, reason, toast } from "./parts.js";

/** @import { Row } from "./api.js" */
/** @import { Child } from "./dom.js" */
/**
 * @typedef {object} Field
 * @property {string} name The API's name for it, dotted if it is nested.
 * @property {string} label
 * @property {"text" | "password" | "number" | "list" | "lines" | "time" | "area" | "json" | "headers" | "check" | "file"} [kind]
 * @property {string[]} [options] Makes it a choice. The empty string is the default.
 * @property {string} [hint]
 * @property {boolean} [required]
 */

/** @type {(text: string, separator: RegExp) => string[]} */
const split = (text, separator) =>
  text
    .split(separator)
    .map((part) => part.trim())
    .filter(Boolean);

/** @param {string} line */
function header(line) {
  const [, name, value] = line.match(/^([^:]+):(.*)$/) ?? [];
  if (!name) throw new Error("write each as Name: value");
  return [name.trim(), value.trim()];
}

/** @param {string} time */
function localTime(time) {
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

/**
 * How each kind is shown and read.
 * @type {Record<string, {type?: string, show?: (value: any) => string, read?: (text: string) => unknown}>}
 */
const KINDS = {
  text: { type: "text" },
  password: { type: "password" },
  number: { type: "number", read: Number },
  time: { type: "datetime-local", show: localTime, read: (text) => new Date(text).toISOString() },
  list: { type: "text", show: (list) => list.join(", "), read: (text) => split(text, /,/) },
  check: { type: "checkbox" },
  file: { type: "file" },
  area: {},
  lines: { show: (list) => list.join("\n"), read: (text) => split(text, /\n/) },
  json: { show: (value) => JSON.stringify(value, null, 2), read: parse },
  headers: {
    show: (map) =>
      Object.entries(map)
        .map((pair) => pair.join(": "))
        .join("\n"),
    read: (text) => Object.fromEntries(split(text, /\n/).map(header)),
  },
};

let made = 0;

/**
 * @param {Field} field
 * @param {Row} values
 */
function control({ name, label, kind = "text", options, hint, required }, values) {
  const { type, show = String, read = String } = KINDS[kind];
  const id = `field-${made++}`;
  const common = {
    id,
    name,
    required,
    spellcheck: "false",
    autocomplete: "off",
    "aria-describedby": hint && `${id}-hint`,
  };
  const element = options
    ? h(
        "select",
        common,
        options.map((value) => h("option", { value: value || true }, value || "Default")),
      )
    : h(type ? "input" : "textarea", { ...common, type, step: kind === "number" && "any" });
  const input = /** @type {HTMLInputElement} */ (element);
  const value = name.split(".").reduce((inner, key) => inner?.[key], values) ?? null;
  if (kind === "check") input.checked = Boolean(value);
  else if (value !== null) input.value = show(value);
  const help = hint && h("small", { id: `${id}-hint` }, hint);
  return {
    name,
    node: h("div", { class: `field ${type ? kind : "area"}` }, h("label", { for: id }, label), input, help),
    read() {
      if (kind === "check") return input.checked;
      if (kind === "file") return input.files?.[0];
      try {
        return input.value.trim() ? read(input.value.trim()) : undefined;
      } catch (error) {
        throw new Problem(0, { field: name, detail: `${label}: ${reason(error)}` });
      }
    },
  };
}

/**
 * `read` leaves out what is blank.
 * @param {Field[]} list
 * @param {Row} values
 */
export function fields(list, values = {}) {
  const controls = list.map((field) => control(field, values));
  const read = () => {
    /** @type {Row} */
    const result = {};
    for (const { name, read } of controls) {
      const [path, value] = [name.split("."), read()];
      if (value !== undefined)
        path.reduce((inner, key, at) => (inner[key] ??= at + 1 < path.length ? {} : value), result);
    }
    return result;
  };
  return {
    node: h(
      "div",
      { class: "fields" },
      controls.map(({ node }) => node),
    ),
    read,
  };
}

/**
 * The JSON Merge Patch that makes `after` of `before`, so that write-only values are left alone.
 * @param {Row} before
 * @param {Row} after
 */
export function changes(before, after) {
  /** @type {(value: any) => boolean} */
  const isObject = (value) => value?.constructor === Object;
  /** @type {Row} */
  const patch = {};
  for (const key of Object.keys({ ...before, ...after })) {
    const [old, now] = [before[key], after[key]];
    if (JSON.stringify(old) === JSON.stringify(now)) continue;
    patch[key] = isObject(old) && isObject(now) ? changes(old, now) : (now ?? null);
  }
  return patch;
}

/**
 * A form that shows what `submit` throws, and marks the field at fault.
 * @param {Child} content
 * @param {string} verb
 * @param {() => Promise<unknown>} submit
 * @param {Child} [cancel]
 */
export function form(content, verb, submit, cancel, tone = "primary") {
  const alert = h("div", { role: "alert", class: "error" });
  const confirm = h("button", { class: tone }, verb);
  const element = h("form", {}, content, alert, actions(confirm, cancel));
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (confirm.ariaBusy) return;
    confirm.ariaBusy = "true";
    fill(alert);
    element.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
    try {
      const result = await submit();
      if (typeof result === "string") toast(result);
    } catch (error) {
      fill(alert, reason(error));
      const input = error instanceof Problem && element.elements.namedItem(error.document.field?.split("[")[0] ?? "");
      if (input instanceof HTMLElement) {
        input.ariaInvalid = "true";
        input.closest("details")?.setAttribute("open", "");
        input.focus({ preventScroll: true });
      }
      alert.scrollIntoView({ block: "nearest" });
    }
    confirm.ariaBusy = null;
  });
  return element;
}

/**
 * @param {string} title
 * @param {(close: () => void) => Child} content
 */
function dialog(title, content) {
  const element = h("dialog", { "aria-label": title });
  element.addEventListener("close", () => element.remove());
  document.body.append(
    fill(
      element,
      h("h2", {}, title),
      content(() => element.close()),
    ),
  );
  element.showModal();
}

/**
 * A button that asks before it acts.
 * @param {string} title
 * @param {{text: Child, verb?: string, tone?: string, fields?: Field[], values?: Row}} question
 * @param {(values: Row, before: Row) => Promise<unknown>} act
 */
export function ask(title, { text, verb = title, tone, fields: list = [], values }, act) {
  /** @param {() => void} close */
  const content = (close) => {
    const inputs = fields(list, values);
    const before = inputs.read();
    const submit = async () => {
      const result = await act(inputs.read(), before);
      close();
      refresh();
      return result;
    };
    return form([note(text), inputs.node], verb, submit, button("Cancel", close), tone === "danger" ? tone : "primary");
  };
  return button(title, () => dialog(title, content), tone);
}

/**
 * Shows a value that the API gives only once.
 * @param {string} title
 * @param {string} text
 * @param {string} secret
 */
export function reveal(title, text, secret) {
  dialog(title, (close) => [
    note(text, " It is not shown again."),
    block(secret),
    actions(copyButton(secret), button("Done", close, "primary")),
  ]);
}
