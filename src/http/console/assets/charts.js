// Bar charts. The bars are SVG that stretches; the labels are HTML, so they keep their size on a phone.

import { h, svg } from "./dom.js";
import { card } from "./parts.js";
import { count, duration } from "./words.js";

/** @import { Row } from "./api.js" */
/** @typedef {{name: string, tone: string, value: (bucket: Row) => number | null}} Series */

/**
 * The least of 2, 4, 10, 20… that is at or above `value`, so that its half is whole.
 * @param {number} value
 */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return unit * ([2, 4, 6, 10].find((step) => step * unit >= value) ?? 10);
}

/**
 * Later series are drawn in front.
 * @param {string} title
 * @param {Row} overview
 * @param {(value: number) => string} format
 * @param {Series[]} series
 */
function chart(title, { buckets, until }, format, series) {
  const span = Date.parse(until) - Date.parse(buckets[0].since);
  /** @type {Intl.DateTimeFormatOptions} */
  const style =
    span > 86_400_000 ? { month: "short", day: "numeric" } : { timeStyle: span < 600_000 ? "medium" : "short" };
  /** @type {(time: string) => string} */
  const clock = (time) => new Date(time).toLocaleString(undefined, style);
  const peak = Math.max(...series.flatMap(({ value }) => buckets.map(value)));
  const top = roundUp(peak);
  /** @type {(bucket: Row, index: number) => SVGElement} */
  const bar = (bucket, index) => {
    const shown = series.map((each) => ({ ...each, amount: each.value(bucket) ?? 0 })).filter(({ amount }) => amount);
    const said = shown.map(({ name, amount }) => `${name} ${format(amount)}`).join(", ");
    const rects = shown.map(({ tone, amount }) => {
      const height = Math.max(1.5, (100 * amount) / top);
      return svg("rect", { class: tone, x: index * 10 + 1, y: 100 - height, width: 8, height });
    });
    return svg("g", {}, svg("title", {}, `${clock(bucket.since)}: ${said}`), rects);
  };
  const frame = { viewBox: `0 0 ${buckets.length * 10} 100`, preserveAspectRatio: "none", role: "img" };
  return card(
    title,
    h(
      "div",
      { class: "legend" },
      series.map(({ name, tone }) => h("span", { class: tone }, name)),
    ),
    h(
      "div",
      { class: "chart" },
      h(
        "div",
        { class: "scale" },
        [top, top / 2, 0].map((value) => h("span", {}, value ? format(value) : "0")),
      ),
      svg(
        "svg",
        { ...frame, "aria-label": `${title}, at most ${format(peak)}` },
        svg("path", { d: "M0 0H999M0 50H999M0 100H999" }),
        buckets.map(bar),
      ),
      h("div", { class: "axis" }, h("span", {}, clock(buckets[0].since)), h("span", {}, clock(until))),
    ),
  );
}

/**
 * Deliveries, failures and latency.
 * @param {Row} overview
 */
export function activity(overview) {
  return h(
    "div",
    { class: "charts" },
    chart("Deliveries", overview, count, [{ name: "Succeeded", tone: "good", value: (each) => each.succeeded }]),
    chart("Failures", overview, count, [{ name: "Failed", tone: "bad", value: (each) => each.failed }]),
    chart("Latency", overview, duration, [
      { name: "p95", tone: "faint", value: (each) => each.p95Ms },
      { name: "p50", tone: "info", value: (each) => each.p50Ms },
    ]),
  );
}

/**
 * One line's waiting events and dead letters, as parts of `most`.
 * @param {Row} line
 * @param {number} most
 */
export function loadBar({ backlog, deadLetters }, most) {
  const frame = { class: "load", viewBox: `0 0 ${most} 1`, preserveAspectRatio: "none", "aria-hidden": "true" };
  return svg(
    "svg",
    frame,
    svg("rect", { class: "warn", width: backlog, height: 1 }),
    svg("rect", { class: "bad", x: backlog, width: deadLetters, height: 1 }),
  );
}
