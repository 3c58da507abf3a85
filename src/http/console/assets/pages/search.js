import { get, isConsumer, orNull, rows, withQuery } from "../api.js";
import { h } from "../dom.js";
import { card, code, empty, heading, linkButton } from "../parts.js";
import { endpointTable, eventTable } from "./endpoint.js";
import { messageTable, outcomeTable } from "./messages.js";

/**
 * The page of the thing that has this id, if it is one.
 * @param {string} id
 */
async function pageOf(id) {
  switch (id.match(/^([a-z]+)_[0-9a-z]{26}$/)?.[1]) {
    case "ep":
      return `/endpoints/${id}`;
    case "evt":
      return `/events/${id}`;
    case "msg":
      return !isConsumer() && `/messages/${id}`;
    case "src":
      return !isConsumer() && `/sources?id=${id}`;
    case "key":
      return !isConsumer() && "/keys";
    case "rcp":
      return get(`/webhook-receipts/${id}`).then(({ evtId }) => `/events/${evtId}`, orNull);
    case "dlv":
      return rows("/lookup", { q: id }).then(([found]) => found && `/events/${found.evtId}`);
    default:
      return null;
  }
}

/**
 * A consumer cannot list messages, so its own lines are searched.
 * @param {string} type
 */
async function eventsOfType(type) {
  const endpoints = await rows("/webhooks", { limit: 25 });
  const found = await Promise.all(
    endpoints.map(({ id }) => rows(`/webhooks/${id}/events`, { type, limit: 25, bodies: false })),
  );
  return found
    .flat()
    .sort((a, b) => b.position - a.position)
    .slice(0, 25);
}

/** @param {string} q */
async function results(q) {
  const [mayBeType, own] = [!/^[a-z]+_[0-9a-z]{26}$|:v\d+:/.test(q), !isConsumer()];
  const [events, messages, typed, endpoints] = await Promise.all([
    rows("/lookup", { q }),
    own ? rows("/messages", { [mayBeType ? "type" : "sourceId"]: q, limit: 25 }) : [],
    !own && mayBeType ? eventsOfType(q) : [],
    own ? rows("/webhooks", { consumer: q }) : [],
  ]);
  const all = mayBeType && linkButton(withQuery("/messages", { type: q }), "All of this type");
  return [
    messages.length > 0 && card("Messages", all, messageTable(messages)),
    events.length > 0 && card("Events", null, outcomeTable(events)),
    typed.length > 0 && card("The newest events of this type", null, eventTable(typed)),
    endpoints.length > 0 && card("This consumer's endpoints", null, endpointTable(endpoints)),
  ].filter(Boolean);
}

/** @type {import("../parts.js").Page} */
export async function search(_, { q = "" }) {
  const page = await pageOf(q.toLowerCase());
  if (page) {
    location.replace(`#${page}`);
    return heading("Search", "Opening…");
  }
  const found = q ? await results(q) : [];
  const advice = [
    "Give a whole id, an exact type such as ",
    code("order.placed"),
    " or a source_id such as ",
    code("order.placed:v1:17"),
    ".",
  ];
  return [
    heading("Search", code(q)),
    found.length ? found : h("div", { class: "card" }, empty("Nothing found", advice)),
  ];
}
