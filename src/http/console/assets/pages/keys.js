import { get, may, send } from "../api.js";
import { h } from "../dom.js";
import { ask, reveal } from "../forms.js";
import { badge, code, empty, heading, note, pager, table, when } from "../parts.js";

/** @import { Field } from "../forms.js" */

const SCOPES = {
  publish: "messages, heads and reorganisations",
  receipts: "submit receipts",
  read: "look, and change nothing",
  manage: "read and change everything else",
  consent: "make an endpoint fat",
  metrics: "read the Prometheus metrics of every tenant",
};

/** @type {(boxes: Record<string, boolean>) => string[]} */
const ticked = (boxes) => Object.keys(boxes).filter((scope) => boxes[scope]);

/** @type {(scopes: string[]) => Field[]} */
const boxes = (scopes) =>
  Object.entries(SCOPES)
    .filter(([scope]) => scopes.includes(scope) && may(scope))
    .map(([scope, meaning]) => ({ name: `scopes.${scope}`, label: `${scope}: ${meaning}`, kind: "check" }));

function newKey() {
  /** @type {Field[]} */
  const fields = [
    { name: "description", label: "Description" },
    { name: "consumer", label: "Consumer", hint: "Limits it to that customer's endpoints." },
    { name: "expiresAt", label: "Expires", kind: "time", hint: "Never, if blank." },
    ...boxes(Object.keys(SCOPES)),
  ];
  return ask(
    "New key",
    { text: "Give it only the scopes that it needs.", verb: "Create key", tone: "primary", fields },
    async (given) => {
      const { key } = await send("POST", "/keys", { ...given, scopes: ticked(given.scopes) });
      reveal("API key", "Send it as a bearer token.", key);
    },
  );
}

function portalLink() {
  /** @type {Field[]} */
  const fields = [
    { name: "consumer", label: "Consumer", required: true },
    { name: "expiresInSeconds", label: "Lifetime in seconds", kind: "number" },
    ...boxes(["read", "manage", "consent"]),
  ];
  const text = [
    "It opens these pages for one customer. Your backend gets one from ",
    code("POST /api/v2/portal-links"),
    ".",
  ];
  const values = { expiresInSeconds: 3600, scopes: { manage: true } };
  return ask("New portal link", { text, verb: "Create link", fields, values }, async (given) => {
    const { url } = await send("POST", "/portal-links", { ...given, scopes: ticked(given.scopes) });
    reveal("Portal link", "Anyone who has it acts as this consumer until it expires.", url);
  });
}

/** @type {import("../parts.js").Page} */
export async function keys(_, query) {
  const page = await get("/keys", { cursor: query.cursor });
  const text = "Requests and sessions that use it are refused from now on.";
  const list = table(page.data, {
    Key: ({ id, description }) => [description, note(code(id))],
    Scopes: ({ scopes }) => scopes.flatMap((/** @type {string} */ scope) => [badge(scope), " "]),
    Consumer: ({ consumer }) => consumer ?? "–",
    Expires: ({ expiresAt }) => when(expiresAt) ?? "Never",
    "": ({ id }) => ask("Revoke", { text, tone: "danger" }, () => send("DELETE", `/keys/${id}`).then(() => "Revoked.")),
  });
  const none = empty("No keys yet", "Make one for each application, so that none of them needs the admin key.");
  return [
    heading("Keys", "Who may call the API, and for what.", portalLink(), newKey()),
    h("div", { class: "card" }, page.data.length ? list : none, pager("/keys", query, page)),
  ];
}
