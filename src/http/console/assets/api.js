// Calls to the API with the session cookie, and JSON that keeps its numbers.

/** @typedef {Record<string, any>} Row An object as /openapi.json describes it. */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

export const isPortal = location.pathname === "/portal";

export const session = {
  /** @type {Row | null} */
  me: null,
  /** The tenant that the admin key has switched to, in this tab. */
  tenant: isPortal ? null : sessionStorage.getItem("tenant"),
};

/** @type {(scope: string) => boolean} */
export const may = (scope) => session.me?.scopes.includes(scope);
export const isConsumer = () => Boolean(session.me?.consumer);

export class Problem extends Error {
  /**
   * @param {number} status
   * @param {Row} document
   */
  constructor(status, document) {
    super(document.detail);
    this.status = status;
    this.document = document;
  }
}

/**
 * Leaves out the parameters that have no value.
 * @param {string} path
 * @param {Query} query
 */
export function withQuery(path, query) {
  const pairs = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  return pairs.length ? `${path}?${new URLSearchParams(pairs.map(([name, value]) => [name, String(value)]))}` : path;
}

/**
 * Parses JSON so that an integer too long for a double is written back as it was read.
 * @param {string} text
 */
export function parse(text) {
  const { rawJSON } = /** @type {any} */ (JSON);
  /** @type {(key: string, value: unknown, context?: {source: string}) => unknown} */
  const keep = (_, value, context) =>
    context && typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER ? rawJSON(context.source) : value;
  return JSON.parse(text, keep);
}

/**
 * @param {string} method
 * @param {string} url
 * @param {BodyInit} [body]
 * @param {Record<string, string>} [extra]
 */
async function exchange(method, url, body, extra) {
  const headers = new Headers({ ...extra, "Postern-Session": isPortal ? "portal" : "console" });
  if (session.tenant) headers.set("Postern-Tenant", session.tenant);
  const response = await fetch(url, { method, headers, body, cache: "no-store" }).catch(() => {
    throw new Problem(0, { detail: "The gateway cannot be reached. Check your connection and try again." });
  });
  const text = await response.text();
  if (response.ok) return { text, etag: response.headers.get("etag") ?? undefined };
  if (response.status === 401 && session.me) dispatchEvent(new Event("signedout"));
  const ours = response.headers.get("content-type") === "application/problem+json";
  throw new Problem(response.status, ours ? JSON.parse(text) : { detail: `The server answered ${response.status}.` });
}

/**
 * Sends and returns text as it is. With `etag`, the write fails if the resource has changed since that was read.
 * @type {(method: string, path: string, body?: BodyInit, etag?: string) => Promise<string>}
 */
export const raw = async (method, path, body, etag) =>
  (await exchange(method, `/api/v2${path}`, body, etag ? { "If-Match": etag } : {})).text;

/** @type {(path: string) => Promise<{text: string, etag?: string}>} */
export const getWithEtag = (path) => exchange("GET", `/api/v2${path}`);

/** @type {(method: string, path: string, body?: Row, etag?: string) => Promise<Row>} */
export const send = async (method, path, body, etag) =>
  parse((await raw(method, path, JSON.stringify(body), etag)) || "{}");

/** @type {(path: string, query?: Query) => Promise<Row>} */
export const get = (path, query = {}) => send("GET", withQuery(path, query));

/**
 * The first page of a list.
 * @type {(path: string, query?: Query) => Promise<Row[]>}
 */
export const rows = async (path, query) => (await get(path, query)).data;

/**
 * For `catch`: a thing that is not there is null.
 * @param {unknown} error
 */
export function orNull(error) {
  if (error instanceof Problem && error.status === 404) return null;
  throw error;
}

/** @param {string} key */
export const signIn = (key) =>
  exchange("POST", "/console/session", undefined, { Authorization: `Bearer ${key.replace(/[^ -\u00ff]/g, "?")}` });
export const signOut = () => exchange("DELETE", "/console/session");

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;

/**
 * The tokens of JSON text, each with the depth that follows it.
 * @param {string} text
 */
function* tokens(text) {
  let depth = 0;
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    depth += Number(token === "{" || token === "[") - Number(token === "}" || token === "]");
    yield { token, index, depth };
  }
}

/**
 * Changes only the white space between the tokens of JSON text.
 * @param {string} text
 */
export function indent(text) {
  let result = "";
  for (const { token, depth } of tokens(text)) {
    const line = `\n${"  ".repeat(Math.max(depth, 0))}`;
    if (token === "}" || token === "]") result += line + token;
    else if (token === "{" || token === "[" || token === ",") result += token + line;
    else result += token === ":" ? ": " : token.replace(/^([{[])\s+/, "$1");
  }
  return result;
}

/**
 * The exact text of a member of a JSON object.
 * @param {string} text
 * @param {string} name
 */
export function member(text, name) {
  let [previous, start] = ["", 0];
  for (const { token, index, depth } of tokens(text)) {
    if (start && (depth === 0 || (depth === 1 && token === ","))) return text.slice(start, index);
    if (depth === 1 && token === ":" && previous === JSON.stringify(name)) start = index + 1;
    previous = token;
  }
  return null;
}
