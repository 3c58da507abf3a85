import { get, isConsumer, may } from "../api.js";
import { activity, loadBar } from "../charts.js";
import { h } from "../dom.js";
import { card, empty, heading, link, note, table, tabs } from "../parts.js";
import { count, duration, nameOf } from "../words.js";
import { noEndpoints } from "./endpoint.js";
import { healthBadge } from "./line.js";

/** @import { Row } from "../api.js" */

/** @type {[string, string][]} */
const PERIODS = [
  ["60", "1 min"],
  ["900", "15 min"],
  ["", "1 h"],
  ["86400", "24 h"],
  ["604800", "7 days"],
  ["2592000", "30 days"],
];

/** @type {(name: string, value: string, tone?: string | false) => HTMLElement} */
const figure = (name, value, tone) =>
  h("div", { class: "card figure" }, h("span", {}, name), h("strong", { class: tone }, value));

/** @param {Row[]} lines */
async function backlog(lines) {
  if (!lines.length) return empty("Every line is clear", "No event is waiting, and none has been given up on.");
  const most = lines[0].backlog + lines[0].deadLetters;
  const named = await Promise.all(
    lines.map(async (line) => ({ ...line, endpoint: await get(`/webhooks/${line.endpointId}`) })),
  );
  return table(named, {
    Endpoint: ({ endpoint }) => [
      link(`/endpoints/${endpoint.id}`, nameOf(endpoint)),
      !isConsumer() && note(endpoint.consumer),
    ],
    Health: ({ endpoint }) => healthBadge(endpoint),
    Share: (line) => loadBar(line, most),
    Waiting: (line) => count(line.backlog),
    "Dead letters": (line) => count(line.deadLetters),
  });
}

/** @type {import("../parts.js").Page} */
export async function overview(_, query) {
  const all = await get("/overview", { seconds: query.seconds });
  if (!all.endpoints)
    return [heading("Overview", "Nothing has been delivered yet."), card("Get started", null, noEndpoints())];
  const { total, lines } = all;
  const advice = may("manage") && lines.length > 0 && note("Open an endpoint to see why, and to fix it.");
  return [
    heading(
      "Overview",
      `Across ${count(all.endpoints)} endpoint${all.endpoints > 1 ? "s" : ""}.`,
      tabs("/", query, "seconds", PERIODS),
    ),
    h(
      "div",
      { class: "figures" },
      figure("Delivered", count(total.succeeded)),
      figure("Failed attempts", count(total.failed)),
      figure("Latency, p95", total.p95Ms === null ? "–" : duration(total.p95Ms)),
      figure("Waiting now", count(all.backlog), all.backlog > 0 && "warn"),
      figure("Dead letters", count(all.deadLetters), all.deadLetters > 0 && "bad"),
    ),
    activity(all),
    card("Backlog", advice, await backlog(lines)),
  ];
}
