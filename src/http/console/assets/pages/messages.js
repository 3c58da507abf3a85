import { get, may, member, raw, send } from "../api.js";
import { h } from "../dom.js";
import { ask } from "../forms.js";
import {
  block,
  bodyCard,
  card,
  code,
  columns,
  empty,
  facts,
  heading,
  idLink,
  link,
  note,
  pager,
  stateBadge,
  table,
  when,
} from "../parts.js";
import { count } from "../words.js";

/** @import { Row } from "../api.js" */
/** @import { Page } from "../parts.js" */

const MOST_EVENTS = 250;

/** @param {Row[]} messages */
export const messageTable = (messages) =>
  table(messages, {
    Message: (each) => [link(`/messages/${each.id}`, each.type), note(code(each.sourceId ?? each.id))],
    Status: (each) => stateBadge(each.status),
    Consumers: (each) => each.consumers?.join(", ") ?? "–",
    Accepted: (each) => when(each.createdAt),
  });

/** @param {Row[]} events */
export const outcomeTable = (events) =>
  table(events, {
    Event: (each) => [idLink("events", each.evtId), note("to ", idLink("endpoints", each.endpointId))],
    State: (each) => stateBadge(each.state),
  });

/** @type {Page} */
export async function messages(_, query) {
  const page = await get("/messages", { type: query.type, cursor: query.cursor, limit: 25 });
  const example = `curl ${location.origin}/api/v2/messages \\\n  -H "Authorization: Bearer $POSTERN_KEY" \\\n  -d '{"type": "order.placed", "payload": {"id": 1}}'`;
  const none = empty(
    "No messages yet",
    "Publish one with a key that has the publish scope, or add a source.",
    block(example),
  );
  return [
    heading(
      "Messages",
      query.type ? ["Of the type ", code(query.type)] : "The facts that were published or came from a source.",
    ),
    h("div", { class: "card" }, page.data.length ? messageTable(page.data) : none, pager("/messages", query, page)),
  ];
}

/** @type {Page} */
export async function message(id) {
  const text = await raw("GET", `/messages/${id}`);
  const [message, payload] = [JSON.parse(text), member(text, "payload")];
  const { events } = message;
  const warning =
    "Every copy of the payload is erased, and the events that have not been sent expire. This cannot be undone.";
  const erase = ask("Erase payload", { text: warning, tone: "danger" }, () =>
    send("DELETE", `/messages/${id}/payload`).then(() => "Erased."),
  );
  const hidden = message.erased
    ? "It was erased."
    : "Only a key with the manage scope sees a payload before it is shaped.";
  return [
    heading(message.type, [stateBadge(message.status), " ", code(id)], may("manage") && !message.erased && erase),
    columns(
      card(
        "Events",
        events.length > MOST_EVENTS && note(`The first ${MOST_EVENTS} of ${count(events.length)}`),
        events.length
          ? outcomeTable(events.slice(0, MOST_EVENTS))
          : empty("It reached no endpoint", "No endpoint of its audience subscribes to this type."),
      ),
      card(
        "Details",
        null,
        facts({
          source_id: message.sourceId && code(message.sourceId),
          Lifecycle: message.lifecycle,
          Consumers: message.consumers?.join(", "),
          "Ordering key": message.orderingKey,
          Retracts: idLink("messages", message.retracts),
          Source: message.source && link(`/sources?id=${message.source}`, code(message.source)),
          Headers:
            message.headers &&
            block(
              Object.entries(message.headers)
                .map((pair) => pair.join(": "))
                .join("\n"),
            ),
          Accepted: message.createdAt,
          Expires: message.expiresAt,
        }),
      ),
    ),
    payload === null ? card("Payload", null, empty("The payload is not shown", hidden)) : bodyCard("Payload", payload),
  ];
}
