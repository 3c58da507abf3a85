// Creating and changing an endpoint, and preparing its fat acknowledgment.

import { get, isConsumer, may, send, session } from "../api.js";
import { fill, go, h } from "../dom.js";
import { changes, fields, form, reveal } from "../forms.js";
import { actions, button, card, code, heading, linkButton, note, reason } from "../parts.js";
import { nameOf } from "../words.js";

/** @import { Row } from "../api.js" */
/** @import { Field } from "../forms.js" */

/** @type {Field[]} */
const BASICS = [
  { name: "url", label: "URL", required: true, hint: "Such as https://example.com/hooks" },
  { name: "description", label: "Description" },
  {
    name: "subscriptions",
    label: "Subscriptions",
    kind: "list",
    hint: "Types, with commas between. * matches any run of characters.",
  },
];

/** @type {Field[]} */
const DELIVERY = [
  {
    name: "ordering",
    label: "Ordering",
    options: ["", "strict", "keyed", "none"],
    hint: "Under strict, a failing event holds up those behind it.",
  },
  { name: "format", label: "Format", options: ["", "envelope", "raw"], hint: "raw sends the payload alone." },
  { name: "maxInFlight", label: "Requests at once", kind: "number", hint: "When the ordering is not strict." },
  { name: "rateLimitPerSecond", label: "Requests a second", kind: "number", hint: "No limit, if blank." },
  { name: "timeoutSeconds", label: "Timeout in seconds", kind: "number" },
  {
    name: "retry.preset",
    label: "Retries",
    options: ["", "persistent", "bounded"],
    hint: "persistent tries for 3 days, bounded 8 times.",
  },
  { name: "retry.baseSeconds", label: "First wait in seconds", kind: "number" },
  { name: "retry.maxWaitSeconds", label: "Longest wait in seconds", kind: "number" },
  { name: "retry.windowSeconds", label: "Give up after seconds", kind: "number" },
  { name: "retry.maxAttempts", label: "Give up after attempts", kind: "number" },
  { name: "breaker.threshold", label: "Failures that open the breaker", kind: "number" },
  { name: "breaker.probeSeconds", label: "Seconds between probes", kind: "number" },
  { name: "counterSignedReceipts", label: "Require a signed receipt for each delivery", kind: "check" },
  { name: "receiptTimeoutSeconds", label: "Seconds to wait for a receipt", kind: "number" },
];

/** @type {Field[]} */
const CREDENTIALS = [
  {
    name: "headers",
    label: "Extra headers",
    kind: "headers",
    hint: "One a line, as Name: value. Stored values are hidden, and kept unless you change them.",
  },
  { name: "auth.oauth2.tokenUrl", label: "OAuth 2 token endpoint" },
  { name: "auth.oauth2.audience", label: "OAuth 2 audience" },
  { name: "auth.oauth2.resource", label: "OAuth 2 resource" },
  { name: "auth.oauth2.scope", label: "OAuth 2 scope" },
  { name: "auth.oauth2.clientId", label: "Client id" },
  { name: "auth.oauth2.clientSecret", label: "Client secret", kind: "password" },
  { name: "auth.clientCertificate.certPem", label: "Client certificate (PEM)", kind: "area" },
  { name: "auth.clientCertificate.keyPem", label: "Its private key (PEM)", kind: "area" },
];

/** @type {Field[]} */
const TRANSFORM = [
  { name: "transform.plugin", label: "Plugin", hint: "name or name@version" },
  { name: "transform.config", label: "Config (JSON)", kind: "json" },
];

/**
 * The choice of thin or fat, with a box for each field that these subscriptions can carry.
 * @param {Row} endpoint
 * @param {() => string[]} subscriptions
 */
function consent(endpoint, subscriptions) {
  const hint = "thin removes the fields that the catalogue calls personal. fat keeps those that you acknowledge.";
  const shape = fields([{ name: "defaultPayloadShape", label: "Payload", options: ["thin", "fat"], hint }], endpoint);
  const ticked = new Set(endpoint.fatEventsAcknowledgment?.fieldsAcknowledged);
  const list = h("fieldset", { hidden: true });
  const isFat = () => shape.read().defaultPayloadShape === "fat";
  /** @type {string[]} */
  let needed = [...ticked];

  const draw = () => {
    const boxes = needed.map((field) => {
      const change = () => ticked.delete(field) || ticked.add(field);
      return h(
        "label",
        { class: "tick" },
        h("input", { type: "checkbox", checked: ticked.has(field), change }),
        code(field),
      );
    });
    const all = button("Acknowledge all", () =>
      boxes.forEach((box) => box.querySelector("input")?.checked || box.click()),
    );
    const rest = needed.length
      ? [...boxes, actions(all)]
      : [note("These subscriptions carry no personal field today.")];
    fill(list, h("legend", {}, "This receiver will get these personal fields"), rest);
  };
  const update = async () => {
    list.hidden = !isFat();
    if (list.hidden) return;
    try {
      needed = (await get(`/webhooks/${endpoint.id}/consent`, { subscriptions: subscriptions().join(",") })).fields;
      draw();
    } catch (error) {
      fill(list, note(reason(error)));
    }
  };
  shape.node.addEventListener("change", update);
  const read = () => {
    const fieldsAcknowledged = needed.filter((field) => ticked.has(field)).sort();
    return { ...shape.read(), ...(isFat() ? { fatEventsAcknowledgment: { fieldsAcknowledged } } : {}) };
  };
  return { node: card("Personal data", null, shape.node, list), read, update };
}

/** @type {import("../parts.js").Page} */
export async function editor(id) {
  const endpoint = id ? await get(`/webhooks/${id}`) : { subscriptions: ["*"] };
  const owner =
    id || isConsumer()
      ? []
      : [
          {
            name: "consumer",
            label: "Consumer",
            hint: "The customer who owns it, if any. It cannot be changed later.",
          },
        ];
  const [basics, delivery, credentials, transform] = [[...BASICS, ...owner], DELIVERY, CREDENTIALS, TRANSFORM].map(
    (list) => fields(list, endpoint),
  );
  const personal = id && may("consent") ? consent(endpoint, () => basics.read().subscriptions ?? ["*"]) : null;
  basics.node.querySelector("[name=subscriptions]")?.addEventListener("change", () => personal?.update());
  const read = () =>
    Object.assign({}, ...[basics, delivery, credentials, transform, personal].map((part) => part?.read()));
  const before = read();
  await personal?.update();

  const save = async () => {
    await send("PATCH", `/webhooks/${id}`, changes(before, read()), endpoint.etag);
    go(`/endpoints/${id}`);
    return "Saved.";
  };
  const create = async () => {
    // Naming the consumer makes this fail if another tab has since opened another consumer's portal.
    const created = await send("POST", "/webhooks", { consumer: session.me?.consumer ?? undefined, ...read() });
    go(`/endpoints/${created.id}`);
    reveal("Signing secret", "The receiver verifies each request with this secret.", created.secret);
  };
  /** @type {(title: string, content: Node) => HTMLElement} */
  const folded = (title, content) => h("details", { class: "card" }, h("summary", {}, title), content);
  const advanced = [
    folded("Order, retries and limits", delivery.node),
    folded("Headers and authentication", credentials.node),
    !isConsumer() && folded("Transform", transform.node),
  ];
  const content = [may("manage") && card("Receiver", null, basics.node), personal?.node, may("manage") && advanced];
  const cancel = linkButton(id ? `/endpoints/${id}` : "/endpoints", "Cancel");
  return id
    ? [heading("Edit endpoint", nameOf(endpoint)), form(content, "Save", save, cancel)]
    : [
        heading("New endpoint", "It starts thin: it gets no personal field until you acknowledge them."),
        form(content, "Create endpoint", create, cancel),
      ];
}
