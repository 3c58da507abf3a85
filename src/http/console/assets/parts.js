// The pieces that pages are made of.

import { indent, withQuery } from "./api.js";
import { fill, h, refresh } from "./dom.js";
import { STATES, relative } from "./words.js";

/** @import { Row, Query } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @typedef {(id: string, query: Record<string, string>) => Promise<Child>} Page */

/** @type {(path: string, ...text: Child[]) => HTMLElement} */
export const link = (path, ...text) => h("a", { href: `#${path}` }, ...text);

/** @type {(path: string, text: string, tone?: string) => HTMLElement} */
export const linkButton = (path, text, tone = "") => h("a", { href: `#${path}`, class: `button ${tone}` }, text);

/** @type {(text: Child) => HTMLElement} */
export const code = (text) => h("code", {}, text);

/** @type {(...text: Child[]) => HTMLElement} */
export const note = (...text) => h("p", { class: "note" }, ...text);

/** @type {(section: string, id: string | null) => HTMLElement | null} */
export const idLink = (section, id) => (id ? link(`/${section}/${id}`, code(id)) : null);

/** @type {(text: string, tone?: string) => HTMLElement} */
export const badge = (text, tone = "plain") => h("span", { class: `badge ${tone}` }, text);

/** @type {(state: string) => HTMLElement} */
export const stateBadge = (state) => badge(...(STATES[state] ?? [state]));

/** @type {(time: string | null) => HTMLElement | null} */
export const when = (time) => (time ? h("time", { datetime: time, title: time }, relative(time)) : null);

/** @type {(...buttons: Child[]) => HTMLElement} */
export const actions = (...buttons) => h("div", { class: "actions" }, ...buttons);

/** @type {(title: string, subtitle: Child, ...buttons: Child[]) => HTMLElement} */
export const heading = (title, subtitle, ...buttons) =>
  h(
    "header",
    { class: "heading" },
    h("div", {}, h("h1", { tabindex: -1 }, title), note(subtitle)),
    actions(...buttons),
  );

/** @type {(title: string, tools: Child, ...content: Child[]) => HTMLElement} */
export const card = (title, tools, ...content) =>
  h("section", { class: "card", "aria-label": title }, h("header", {}, h("h2", {}, title), tools), ...content);

/** @type {(...cards: Child[]) => HTMLElement} */
export const columns = (...cards) => h("div", { class: "columns" }, ...cards);

/** @type {(tone: string, title: string, text: Child, ...buttons: Child[]) => HTMLElement} */
export const banner = (tone, title, text, ...buttons) =>
  h("div", { class: `banner ${tone}` }, h("div", {}, h("strong", {}, title), h("p", {}, text)), actions(...buttons));

/** @type {(title: string, text: Child, ...next: Child[]) => HTMLElement} */
export const empty = (title, text, ...next) =>
  h("div", { class: "empty" }, h("strong", {}, title), note(text), ...next);

/**
 * Names and values; those with no value are left out.
 * @param {Record<string, Child>} values
 */
export function facts(values) {
  const shown = Object.entries(values).filter(([, value]) => value || value === 0);
  return h(
    "dl",
    {},
    shown.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/**
 * @param {Row[]} rows
 * @param {Record<string, (row: Row) => Child>} cells By the column's name.
 */
export function table(rows, cells) {
  const head = h(
    "tr",
    {},
    Object.keys(cells).map((name) => h("th", { scope: "col" }, name)),
  );
  /** @type {(row: Row) => HTMLElement} */
  const line = (row) =>
    h(
      "tr",
      {},
      Object.entries(cells).map(([name, cell]) => h("td", { "data-label": name }, h("div", {}, cell(row)))),
    );
  return h("table", {}, h("thead", {}, head), h("tbody", {}, rows.map(line)));
}

/**
 * @param {string} path
 * @param {Query} query
 * @param {Row} page
 */
export function pager(path, query, page) {
  const newest = query.cursor && linkButton(withQuery(path, { ...query, cursor: null }), "Newest");
  const older = page.nextCursor && linkButton(withQuery(path, { ...query, cursor: page.nextCursor }), "Older");
  return (newest || older) && actions(newest, older);
}

/**
 * Links that set one parameter.
 * @param {string} path
 * @param {Query} query
 * @param {string} name
 * @param {[string, string][]} choices
 */
export function tabs(path, query, name, choices) {
  const tab = (/** @type {[string, string]} */ [value, text]) => {
    const href = `#${withQuery(path, { ...query, cursor: null, [name]: value })}`;
    return h("a", { href, "aria-current": (query[name] ?? "") === value && "true" }, text);
  };
  return h("nav", { class: "tabs", "aria-label": `Filter by ${name}` }, choices.map(tab));
}

export const toasts = h("div", { class: "toasts", role: "status" });

/** @param {string} text */
export function toast(text, tone = "good") {
  const message = h("p", { class: tone }, text);
  fill(toasts, message);
  setTimeout(() => message.remove(), tone === "good" ? 5000 : 15_000);
}

/** @type {(error: unknown) => string} */
export const reason = (error) => (error instanceof Error ? error.message : String(error));

/**
 * A string that `act` returns is shown as a toast.
 * @param {string} text
 * @param {() => unknown} act
 */
export function button(text, act, tone = "") {
  const element = h("button", { type: "button", class: tone }, text);
  element.addEventListener("click", async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      const result = await act();
      if (typeof result === "string") toast(result);
    } catch (error) {
      toast(reason(error), "bad");
    }
    element.ariaBusy = null;
  });
  return element;
}

/**
 * A button that changes something, after which the page is drawn again.
 * @type {typeof button}
 */
export const action = (text, act, tone) => button(text, () => Promise.resolve(act()).finally(refresh), tone);

/** @param {string} text */
export const copyButton = (text) =>
  // The clipboard exists only on HTTPS and on localhost.
  isSecureContext && button("Copy", () => navigator.clipboard.writeText(text).then(() => "Copied."));

/** @type {(text: string) => HTMLElement} */
export const block = (text) => h("pre", { tabindex: 0 }, text);

const MOST_SHOWN = 200_000;
let indented = false;

/**
 * A body as text: never parsed, so its numbers, escapes and key order are what was sent.
 * @param {string} title
 * @param {string} text
 */
export function bodyCard(title, text) {
  const start = text.slice(0, MOST_SHOWN);
  const isJson = /^\s*[{[]/.test(start);
  return card(
    title,
    actions(isJson && action(indented ? "Show exact" : "Indent", () => (indented = !indented)), copyButton(text)),
    block(isJson && indented ? indent(start) : start),
    start.length < text.length && note("Only the start is shown. Copy takes all of it."),
  );
}

/**
 * @param {string} name
 * @param {string} text
 */
export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
