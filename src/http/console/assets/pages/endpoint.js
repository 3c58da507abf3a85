import { get, isConsumer, may, send } from "../api.js";
import { activity } from "../charts.js";
import { go, h } from "../dom.js";
import { ask, reveal } from "../forms.js";
import {
  badge,
  button,
  card,
  code,
  empty,
  facts,
  heading,
  link,
  linkButton,
  note,
  pager,
  stateBadge,
  table,
  tabs,
  when,
} from "../parts.js";
import { STATES, WAITING, count, nameOf } from "../words.js";
import { change, diagnosis, healthBadge, recover, replay } from "./line.js";

/** @import { Row } from "../api.js" */
/** @import { Page } from "../parts.js" */

/** @type {[string, string][]} */
const HEALTH_FILTERS = [
  ["", "All"],
  ["failing", "Failing"],
  ["backlog", "Waiting"],
  ["dead_letters", "Dead letters"],
];

/** @type {Record<string, string>} */
const SORT_BY_HEALTH = { failing: "failures", backlog: "backlog", dead_letters: "deadLetters" };

const create = () => may("manage") && linkButton("/endpoints/new", "New endpoint", "primary");

export const noEndpoints = () =>
  empty(
    "No endpoints yet",
    "An endpoint is a URL that gets events, signed and in order. Add one, then send it a test event.",
    create(),
  );

/** @param {Row[]} endpoints */
export const endpointTable = (endpoints) =>
  table(endpoints, {
    Endpoint: (each) => [link(`/endpoints/${each.id}`, nameOf(each)), each.description && note(each.url)],
    ...(isConsumer() ? {} : { Consumer: (each) => each.consumer ?? "–" }),
    Health: healthBadge,
    Payload: (each) => each.defaultPayloadShape,
    Waiting: ({ health }) => count(health.backlog),
    "Dead letters": ({ health }) => count(health.deadLetters),
  });

/** @param {Row[]} events */
export const eventTable = (events) =>
  table(events, {
    Event: (each) => [
      link(`/events/${each.id}`, each.type),
      each.isReplay && [" ", badge("Replay")],
      note(code(each.sourceId ?? each.id)),
    ],
    State: (each) => [stateBadge(each.state), each.waitingFor && note(`Waits for ${WAITING[each.waitingFor]}`)],
    Attempts: (each) => each.attempts,
    Recorded: (each) => when(each.createdAt),
  });

/** @type {Page} */
export async function endpoints(_, query) {
  const { health, cursor } = query;
  const page = await get("/webhooks", { health, sort: SORT_BY_HEALTH[health], cursor, limit: 25 });
  const hasRows = page.data.length > 0;
  const hasFilterTabs = hasRows || Boolean(health);
  const placeholder = health ? empty("No endpoints in this condition", "Choose another filter above.") : noEndpoints();
  return [
    heading(
      "Endpoints",
      "The URLs that events are delivered to.",
      hasFilterTabs && [tabs("/endpoints", query, "health", HEALTH_FILTERS), create()],
    ),
    h("div", { class: "card" }, hasRows ? endpointTable(page.data) : placeholder, pager("/endpoints", query, page)),
  ];
}

/** @param {Row} endpoint */
function rotate({ id, etag }) {
  /** @type {import("../forms.js").Field[]} */
  const fields = [
    { name: "overlapSeconds", label: "Overlap in seconds", kind: "number", hint: "0 ends the old secret at once." },
  ];
  const text = "During the overlap every request carries a signature by the old secret and one by the new.";
  return ask("Rotate secret", { text, fields, values: { overlapSeconds: 86_400 } }, async (rotation) => {
    const { secret } = await send("POST", `/webhooks/${id}/secret-rotations`, rotation, etag);
    reveal("New signing secret", "Give it to the receiver before the overlap ends.", secret);
  });
}

/** @param {Row} endpoint */
function settings(endpoint) {
  const { id, fatEventsAcknowledgment: consent, retry, auth } = endpoint;
  const remove = ask(
    "Delete",
    { text: "Its unfinished events are canceled. This cannot be undone.", tone: "danger" },
    async () => {
      await send("DELETE", `/webhooks/${id}`, undefined, endpoint.etag);
      go("/endpoints");
      return "Deleted.";
    },
  );
  const disable = !endpoint.disabled && change("Disable", endpoint, { disabled: true }, "Disabled.");
  return card(
    "Settings",
    may("manage") && h("div", { class: "actions" }, rotate(endpoint), disable, remove),
    facts({
      Id: code(id),
      URL: code(endpoint.url),
      Consumer: endpoint.consumer,
      Subscriptions: code(endpoint.subscriptions.join(", ")),
      Payload: consent
        ? ["Fat, acknowledged by ", code(consent.acknowledgedBy), " ", when(consent.acknowledgedAt)]
        : "Thin: personal fields are removed",
      "Personal fields": consent?.fieldsAcknowledged.join(", "),
      Format: endpoint.format,
      Ordering: endpoint.ordering,
      Retries: `${retry.preset}, with a timeout of ${endpoint.timeoutSeconds} s`,
      "Rate limit": endpoint.rateLimitPerSecond && `${endpoint.rateLimitPerSecond} a second`,
      Receipts: endpoint.counterSignedReceipts && `Required within ${endpoint.receiptTimeoutSeconds} s`,
      Headers: Object.keys(endpoint.headers).join(", "),
      Authentication: auth && (auth.oauth2 ? "OAuth 2" : "Client certificate"),
      Transform: endpoint.transform?.plugin,
      "Old secret ends": when(endpoint.previousSecretExpiresAt),
    }),
  );
}

/** @type {Page} */
export async function endpoint(id, query) {
  const [path, { state, cursor }] = [`/endpoints/${id}`, query];
  const [endpoint, overview, page] = await Promise.all([
    get(`/webhooks/${id}`),
    get("/overview", { endpointId: id }),
    get(`/webhooks/${id}/events`, { state, cursor, limit: 15, bodies: false }),
  ]);
  const test = () =>
    button("Send test event", async () => go(`/events/${(await send("POST", `/webhooks/${id}/test-events`)).id}`));
  const pause = !endpoint.paused && change("Pause", endpoint, { paused: true }, "Paused.");
  const states = ["pending", "retry_scheduled", "delivered", "dead_letter", "stopped"];
  const filter = tabs(path, query, "state", [
    ["", "All"],
    ...states.map((each) => /** @type {[string, string]} */ ([each, STATES[each][0]])),
  ]);
  const none = state
    ? empty("No events in this state", "Choose another state above.")
    : empty("No events yet", "Events that match its subscriptions show here. A test event checks the receiver now.");
  return [
    heading(
      nameOf(endpoint),
      [healthBadge(endpoint), " ", code(endpoint.description ? endpoint.url : id)],
      may("manage") && [test(), pause, replay(id), !endpoint.health.deadLetters && recover(endpoint)],
      (may("manage") || may("consent")) && linkButton(`${path}/edit`, "Edit"),
    ),
    await diagnosis(endpoint),
    overview.total.p50Ms !== null && activity(overview),
    card("Events", filter, page.data.length ? eventTable(page.data) : none, pager(path, query, page)),
    settings(endpoint),
  ];
}
