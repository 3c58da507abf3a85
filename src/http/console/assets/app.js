// The frame around the pages: signing in, navigation and keeping a page current.

import { Problem, get, isConsumer, isPortal, may, rows, session, signIn, signOut, withQuery } from "./api.js";
import { fill, go, h } from "./dom.js";
import { fields, form } from "./forms.js";
import { catalogue } from "./pages/catalogue.js";
import { editor } from "./pages/editor.js";
import { endpoint, endpoints } from "./pages/endpoint.js";
import { event } from "./pages/event.js";
import { keys } from "./pages/keys.js";
import { message, messages } from "./pages/messages.js";
import { overview } from "./pages/overview.js";
import { plugins } from "./pages/plugins.js";
import { search } from "./pages/search.js";
import { sources } from "./pages/sources.js";
import { button, code, heading, linkButton, note, reason, toast, toasts } from "./parts.js";

/** @import { Child } from "./dom.js" */
/** @import { Page } from "./parts.js" */

const REFRESH_MS = 4000;

/**
 * Each path, its page, and whether it is kept current.
 * @type {[RegExp, Page, boolean?][]}
 */
const ROUTES = [
  [/^\/$/, overview, true],
  [/^\/endpoints$/, endpoints, true],
  [/^\/endpoints\/(?:new|(\w+)\/edit)$/, editor],
  [/^\/endpoints\/(\w+)$/, endpoint, true],
  [/^\/events\/(\w+)$/, event, true],
  [/^\/messages$/, messages, true],
  [/^\/messages\/(\w+)$/, message],
  [/^\/search$/, search],
  [/^\/catalogue$/, catalogue],
  [/^\/sources$/, sources],
  [/^\/plugins$/, plugins],
  [/^\/keys$/, keys],
];

const main = h("main", { tabindex: -1 });
const menu = h("nav", { "aria-label": "Main" });
const brand = () =>
  h("div", { class: "brand" }, h("img", { src: "/console/icon.svg", alt: true }), isPortal ? "Webhooks" : "Postern");
let [latest, drawing] = [0, false];

function place() {
  const [, path, query] = location.hash.match(/^#(\/[^?]*)(.*)$/) ?? ["", "/", ""];
  return {
    path,
    query: Object.fromEntries(new URLSearchParams(query)),
    route: ROUTES.find(([pattern]) => pattern.test(path)),
  };
}

/** @type {(title: string, text: string) => Child} */
const failure = (title, text) => heading(title, text, linkButton("/", "Go to the overview"));

const isReading = () => Boolean(document.querySelector("dialog, main :active") || getSelection()?.toString());

/** @param {"visit" | "change" | "timer"} cause */
async function draw(cause) {
  if (!session.me) return;
  const [turn, { path, query, route }] = [++latest, place()];
  drawing = true;
  let content = failure("There is no such page", "Check the address.");
  try {
    if (route) content = await route[1](path.match(route[0])?.[1] ?? "", query);
  } catch (error) {
    const missing = error instanceof Problem && error.status === 404;
    content = failure(missing ? "Not found" : "This page cannot be shown", reason(error));
  }
  if (turn !== latest) return;
  drawing = false;
  if (!session.me || (cause === "timer" && isReading())) return;

  // Drawing again must not take the keyboard's place, or a scrolled body's, away.
  const stops = () => [...main.querySelectorAll(/** @type {"a"} */ ("a, button, [tabindex]"))];
  const before = stops().map((stop) => ({
    text: stop.textContent,
    top: stop.scrollTop,
    focused: stop === document.activeElement,
  }));
  fill(main, content);
  document.title = `${main.querySelector("h1")?.textContent} · ${isPortal ? "Webhooks" : "Postern"}`;
  if (cause !== "visit") {
    for (const [index, stop] of stops().entries()) {
      stop.scrollTop = before[index]?.top ?? 0;
      // A key press must never land on another button that has taken this place.
      if (before[index]?.focused)
        (before[index].text === stop.textContent ? stop : main).focus({ preventScroll: true });
    }
    return;
  }
  const section = path.split("/")[1].replace("events", "endpoints");
  for (const item of menu.querySelectorAll("a")) item.ariaCurrent = item.hash === `#/${section}` ? "page" : null;
  if (main.dataset.path !== path) scrollTo(0, 0);
  main.dataset.path = path;
  if (!document.querySelector("dialog")) main.querySelector("h1")?.focus({ preventScroll: true });
}

/** @param {string | null} slug */
function rememberTenant(slug) {
  session.tenant = slug;
  if (slug) sessionStorage.setItem("tenant", slug);
  else sessionStorage.removeItem("tenant");
}

async function tenantPicker() {
  const tenants = await rows("/tenants", { limit: 250 });
  const slugs = [...new Set([session.me?.tenant, ...tenants.map(({ slug }) => slug)])].sort();
  const picker = fields([{ name: "tenant", label: "Tenant", options: slugs }], session.me ?? {});
  picker.node.addEventListener("change", () => {
    rememberTenant(picker.read().tenant);
    history.replaceState(null, "", "#/");
    start();
  });
  return picker.node;
}

function searchBox() {
  const label = "Search by id, type or source_id";
  const input = h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    "aria-keyshortcuts": "/",
    required: true,
  });
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    go(withQuery("/search", { q: input.value.trim() }));
    input.value = "";
  };
  return h("form", { role: "search", submit }, input);
}

async function enter() {
  const me = (session.me = await get("/me"));
  const own = isConsumer() ? [] : ["Messages", "Sources", "Plugins", ...(may("manage") ? ["Keys"] : [])];
  const pages = ["Endpoints", "Catalogue", ...own].map((name) => h("a", { href: `#/${name.toLowerCase()}` }, name));
  const who = me.admin ? await tenantPicker() : h("strong", {}, me.consumer ?? me.tenant);
  const leave = button("Sign out", () => signOut().then(() => door()));
  const skip = button("Skip to the page", () => main.focus(), "skip");
  const side = h(
    "aside",
    {},
    brand(),
    fill(menu, h("a", { href: "#/" }, "Overview"), pages),
    h("div", { class: "who" }, who, leave),
  );
  fill(
    document.body,
    h("div", { class: "frame" }, skip, side, h("div", { class: "work" }, searchBox(), fill(main))),
    toasts,
  );
  await draw("visit");
}

/**
 * What is shown to someone with no session.
 * @param {string} [trouble]
 */
function door(trouble) {
  session.me = null;
  if (!isPortal) rememberTenant(null);
  const key = fields([{ name: "key", label: "API key", kind: "password", required: true }]);
  const submit = () =>
    signIn(key.read().key ?? "").then(enter, (error) => {
      throw error.status === 401 ? new Error("That key is wrong, expired or revoked.") : error;
    });
  const content = isPortal
    ? [
        h("h1", {}, trouble ? "The portal cannot be opened" : "This link has expired"),
        note("Go back to the application that sent you here and open your webhook settings again."),
      ]
    : [
        h("h1", {}, "Sign in"),
        note("Use the admin key, from ", code("admin.key"), " in the data folder, or any key that may read."),
        form(key.node, "Sign in", submit),
      ];
  fill(document.body, h("main", { class: "door card" }, brand(), content), toasts);
  document.querySelector("input")?.focus();
  if (trouble) toast(trouble, "bad");
}

const tokenInLink = () => (isPortal ? location.hash.match(/^#token=(.+)$/)?.[1] : undefined);

async function start() {
  const token = tokenInLink();
  // Out of the address bar and the tab's history before anything else.
  if (token) history.replaceState(null, "", "#/");
  try {
    if (token) await signOut().then(() => signIn(token));
    await enter();
  } catch (error) {
    door(error instanceof Problem && error.status === 401 ? undefined : reason(error));
  }
}

addEventListener("hashchange", () => (tokenInLink() ? start() : draw("visit")));
addEventListener("refresh", () => draw("change"));
addEventListener("signedout", () => door());
addEventListener("keydown", (event) => {
  if (event.key !== "/" || document.activeElement?.matches("input, textarea, select")) return;
  event.preventDefault();
  document.querySelector(/** @type {"input"} */ ("[type=search]"))?.focus();
});
setInterval(() => {
  if (place().route?.[2] && !drawing && !document.hidden && !isReading()) draw("timer");
}, REFRESH_MS);
start();
