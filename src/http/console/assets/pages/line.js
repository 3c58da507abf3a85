// Why an endpoint's line is not moving, in plain words, and what can be done about it.

import { may, rows, send } from "../api.js";
import { ask } from "../forms.js";
import { action, badge, banner, link, linkButton } from "../parts.js";
import { counted, outcome, relative } from "../words.js";

/** @import { Row } from "../api.js" */
/** @import { Field } from "../forms.js" */

/** @param {Row} endpoint */
export function healthBadge({ disabled, paused, breaker, health }) {
  if (disabled) return badge("Disabled");
  if (paused) return badge("Paused", "warn");
  if (breaker.state === "open") return badge("Breaker open", "bad");
  if (health.failures) return badge("Failing", "bad");
  return health.deadLetters ? badge("Needs recovery", "warn") : badge("Healthy", "good");
}

/** @type {(text: string, endpoint: Row, patch: Row, done: string, tone?: string) => HTMLElement} */
export const change = (text, { id, etag }, patch, done, tone) =>
  action(text, () => send("PATCH", `/webhooks/${id}`, patch, etag).then(() => done), tone);

/**
 * @param {string} text
 * @param {Row} event
 * @param {string} [tone]
 */
export function resend(text, event, tone) {
  const act = async () => {
    if ((await send("POST", `/webhooks/events/${event.id}/retries`)).scheduled) return "It is being sent again.";
    throw new Error(
      "Nothing more was scheduled: an attempt is already on its way, or this event can no longer be sent.",
    );
  };
  return action(text, act, tone);
}

/** @param {Row} event */
export function stop(event) {
  const text = "No more attempts are made, and the events behind it move on. It can be resent later.";
  return ask("Stop event", { text }, () => send("POST", `/webhooks/events/${event.id}/stop`).then(() => "Stopped."));
}

/** @type {Field} */
const UNTIL = { name: "until", label: "Until", kind: "time", hint: "Now, if blank." };
/** @type {(days: number) => {since: string}} */
const sinceDays = (days) => ({ since: new Date(Date.now() - days * 86_400_000).toISOString() });

/**
 * @param {Row} endpoint
 * @param {string} [tone]
 */
export function recover({ id }, tone) {
  /** @type {Field[]} */
  const fields = [
    { name: "since", label: "Since", kind: "time", required: true },
    UNTIL,
    { name: "includeMissed", label: "Also send what it missed while it was disabled or did not exist", kind: "check" },
  ];
  const text = "The dead letters of this period keep their ids and join the end of the line, in order.";
  return ask("Recover", { text, tone, fields, values: sinceDays(7) }, async (range) => {
    const { eventsResent, eventsRecorded } = await send("POST", `/webhooks/${id}/recoveries`, range);
    return `${counted(eventsResent + eventsRecorded, "event")} joined the line.`;
  });
}

/**
 * Replays one event, or asks for a range.
 * @param {string} endpointId
 * @param {string} [evtId]
 */
export function replay(endpointId, evtId) {
  /** @type {Field[]} */
  const range = [
    { name: "since", label: "Since", kind: "time", hint: "Leave blank to give blocks." },
    UNTIL,
    { name: "chainId", label: "Chain id", kind: "number" },
    { name: "fromBlock", label: "From block", kind: "number" },
    { name: "toBlock", label: "To block", kind: "number", hint: "The newest, if blank." },
    { name: "confirmLargeRange", label: "Allow more than 10,000 blocks", kind: "check" },
  ];
  const text = "A Replay is a new event with a new id and is_replay set, so the receiver handles it again.";
  return ask("Replay", { text, fields: evtId ? [] : range }, async (given) => {
    const body = { ...given, evtId, confirmLargeRange: given.confirmLargeRange || undefined };
    return `${counted((await send("POST", `/webhooks/${endpointId}/replays`, body)).eventsEnqueued, "event")} joined the line.`;
  });
}

/** @param {Row} endpoint */
async function blockage(endpoint) {
  const { id, health } = endpoint;
  const [manage, waiting] = [may("manage"), counted(health.backlog, "event")];
  const line = health.backlog ? `${waiting} ${health.backlog === 1 ? "is" : "are"} waiting.` : "";
  if (endpoint.disabled) {
    const fix = manage && change("Enable", endpoint, { disabled: false }, "Enabled.", "primary");
    return banner("plain", "This endpoint is disabled", `No new event is recorded for it. ${line}`, fix);
  }
  if (endpoint.paused) {
    const fix = manage && change("Resume", endpoint, { paused: false }, "Resumed.", "primary");
    return banner(
      "warn",
      "This endpoint is paused",
      `Events are recorded, and go out in order when it is resumed. ${line}`,
      fix,
    );
  }
  if (endpoint.breaker.state === "open") {
    const [last] = await rows(`/webhooks/${id}/deliveries`, { limit: 1 });
    const text = `${last ? `${outcome(last)}. ` : ""}Only probes are sent, the next ${relative(health.nextProbeAt)}. ${line}`;
    const fix =
      manage && change("Close the breaker", endpoint, { disabled: false }, "The breaker is closed.", "primary");
    return banner("bad", "The breaker opened after too many failures", text, fix);
  }
  if (!health.backlog) return null;
  const [first] = await rows(`/webhooks/${id}/events`, {
    state: "retry_scheduled",
    until: health.waitingSince,
    limit: 1,
    bodies: false,
  });
  if (!first) {
    const limit = endpoint.rateLimitPerSecond;
    const fix = manage && linkButton(`/endpoints/${id}/edit`, "Change the limit");
    return (
      limit &&
      banner("info", "The rate limit is holding events back", `At most ${limit} a second are sent. ${line}`, fix)
    );
  }
  const [last] = await rows(`/webhooks/${id}/deliveries`, { evtId: first.id, limit: 1 });
  const text = [
    link(`/events/${first.id}`, first.type),
    ` has failed ${first.attempts === 1 ? "once" : `${first.attempts} times`}. ${last ? `${outcome(last)}. ` : ""}`,
    `The next attempt is ${relative(first.nextAttemptAt)}. ${line}`,
  ];
  const title = endpoint.ordering === "strict" ? "The line is blocked by a failing event" : "An event is failing";
  return banner("bad", title, text, manage && [resend("Retry now", first, "primary"), stop(first)]);
}

/** @param {Row} endpoint */
export async function diagnosis(endpoint) {
  const { deadLetters } = endpoint.health;
  const shut = endpoint.disabled || endpoint.breaker.state === "open";
  const lost =
    deadLetters > 0 &&
    banner(
      "warn",
      `${counted(deadLetters, "event")} could not be delivered`,
      shut
        ? "They can be recovered once the endpoint is receiving again."
        : "Dead letters are not tried again until they are recovered or resent.",
      linkButton(`/endpoints/${endpoint.id}?state=dead_letter`, "Show them"),
      may("manage") && !shut && recover(endpoint, "primary"),
    );
  return [await blockage(endpoint), lost];
}
