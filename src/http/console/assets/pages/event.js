import { get, isConsumer, may, orNull, rows } from "../api.js";
import { h } from "../dom.js";
import {
  banner,
  block,
  bodyCard,
  button,
  card,
  code,
  columns,
  download,
  empty,
  facts,
  heading,
  idLink,
  link,
  linkButton,
  note,
  pager,
  stateBadge,
  when,
} from "../parts.js";
import { WAITING, duration, nameOf, outcome } from "../words.js";
import { replay, resend, stop } from "./line.js";

/** @import { Row } from "../api.js" */

/** @param {Row} attempt */
const step = (attempt) =>
  h(
    "li",
    { class: attempt.result === "success" ? "good" : "bad" },
    h("strong", {}, outcome(attempt)),
    note(
      `Attempt ${attempt.number} · `,
      when(attempt.startedAt),
      ` · took ${duration(attempt.durationMs)} · `,
      code(attempt.id),
    ),
    attempt.snippet && block(attempt.snippet),
  );

/**
 * @param {Row} event
 * @param {Row[]} attempts The newest first.
 */
function timeline(event, attempts) {
  const next =
    event.waitingFor &&
    h(
      "li",
      { class: "warn" },
      h("strong", {}, `Waiting for ${WAITING[event.waitingFor]}`),
      note(when(event.nextAttemptAt)),
    );
  return h(
    "ol",
    { class: "timeline" },
    next,
    attempts.map(step),
    h("li", { class: "plain" }, h("strong", {}, "Recorded"), note(when(event.createdAt))),
  );
}

/** @param {Row} event */
async function evidence({ id }) {
  const [custody, receipts] = await Promise.all([
    get(`/webhooks/events/${id}/chain-of-custody`),
    rows("/webhook-receipts", { evtId: id }),
  ]);
  /** @type {(time: string, hash: string) => HTMLElement} */
  const entry = (time, hash) => h("p", {}, when(time), " ", code(hash));
  const chain = facts({
    Sent: custody.hops.map((/** @type {Row} */ hop) => entry(hop.recordedAt, hop.contentHash)),
    "Merkle root": code(custody.merkleRoot),
    "Catalogue version": custody.catalogueVersion,
    Plugins:
      custody.pluginDigests.length > 0 &&
      custody.pluginDigests.map((/** @type {string} */ digest) => h("p", {}, code(digest))),
  });
  const save = button("Download", () => download(`${id}.json`, JSON.stringify(custody, null, 2)));
  const signed = receipts.map((receipt) =>
    facts({
      Verified: when(receipt.verifiedAt),
      Delivery: code(receipt.deliveryId),
      Hash: code(receipt.innerEventHash),
      Signature: code(receipt.consumerSignature),
    }),
  );
  return columns(
    custody.hops.length
      ? card(
          "Chain of custody",
          save,
          chain,
          note("The download is signed; ", code("postern custody verify"), " checks it offline."),
        )
      : card("Chain of custody", null, empty("Nothing to attest yet", "Each successful attempt adds a signed entry.")),
    card(
      "Receipts",
      null,
      signed.length
        ? signed
        : empty("No receipts", "An endpoint that requires receipts has its receiver sign for the exact bytes."),
    ),
  );
}

/** @param {Row} event */
function body(event) {
  if (event.body !== null) return bodyCard(event.bodyEncoding ? "Body, in base64" : "Body", event.body);
  return card(
    "Body",
    null,
    empty(
      "There is no body",
      event.erased ? "Its payload was erased." : "It could not be shaped, so nothing was sent.",
    ),
  );
}

/** @type {import("../parts.js").Page} */
export async function event(id, query) {
  const event = await get(`/webhooks/events/${id}`);
  const home = `/webhooks/${event.endpointId}`;
  const [endpoint, attempts, proof] = await Promise.all([
    get(home).catch(orNull),
    get(`${home}/deliveries`, { evtId: id, cursor: query.cursor, limit: 20 }).catch(orNull),
    may("manage") && evidence(event),
  ]);
  const sendable =
    endpoint &&
    !event.replacedBy &&
    !event.erased &&
    event.waitingFor !== "finality" &&
    !["canceled", "expired", "skipped"].includes(event.state);
  const tools = may("manage") && [
    event.waitingFor && stop(event),
    sendable && replay(event.endpointId, id),
    sendable && resend("Resend", event, "primary"),
  ];
  return [
    heading(event.type, [stateBadge(event.state), " ", code(id)], tools),
    event.replacedBy &&
      banner(
        "warn",
        "This event was retracted",
        "It is never sent again.",
        linkButton(`/events/${event.replacedBy}`, "See the retraction"),
      ),
    event.supersedes &&
      banner(
        "info",
        "This event retracts an earlier one",
        "It is sent only once that one is finished.",
        linkButton(`/events/${event.supersedes}`, "See the original"),
      ),
    columns(
      card(
        "Attempts",
        null,
        timeline(event, attempts?.data ?? []),
        attempts && pager(`/events/${id}`, query, attempts),
      ),
      card(
        "Details",
        null,
        facts({
          Endpoint: endpoint
            ? link(`/endpoints/${endpoint.id}`, nameOf(endpoint))
            : [code(event.endpointId), " (deleted)"],
          Message: isConsumer() ? code(event.messageId) : event.sourceId && idLink("messages", event.messageId),
          source_id: event.sourceId && code(event.sourceId),
          Lifecycle: event.lifecycle,
          "Replay of": idLink("events", event.replayOf),
          Recorded: event.createdAt,
          Finished: event.finishedAt,
        }),
      ),
    ),
    body(event),
    proof,
  ];
}
