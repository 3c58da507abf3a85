// The API's codes and figures as people say them.

/** @import { Row } from "./api.js" */

/**
 * Each state's name and tone.
 * @type {Record<string, [string, string]>}
 */
export const STATES = {
  pending: ["Pending", "info"],
  retry_scheduled: ["Retrying", "warn"],
  stop_pending: ["Stopping", "warn"],
  delivered: ["Delivered", "good"],
  dead_letter: ["Dead letter", "bad"],
  stopped: ["Stopped", "plain"],
  skipped: ["Skipped", "plain"],
  canceled: ["Canceled", "plain"],
  expired: ["Expired", "plain"],
  partial: ["Partly delivered", "warn"],
  failed: ["Failed", "bad"],
  unrouted: ["No endpoint", "plain"],
};

/** @type {Record<string, string>} */
export const WAITING = {
  line: "its turn in the line",
  backoff: "its next retry",
  finality: "its block to become final",
  cause: "the event that it corrects",
  breaker: "the breaker to close",
  pause: "the endpoint to be resumed",
  rate_limit: "the endpoint's rate limit",
  receipt: "the receiver's receipt",
};

/** @type {Record<string, string>} */
const FAULTS = {
  REDIRECT_NOT_FOLLOWED: "The receiver answered with a redirect, which is never followed",
  TIMEOUT: "The receiver did not answer in time",
  DNS_FAILED: "The receiver's host name did not resolve",
  CONNECTION_REFUSED: "The receiver refused the connection",
  CONNECTION_LOST: "The connection broke before the answer",
  TLS_HANDSHAKE_FAILED: "The TLS handshake failed",
  TLS_CERTIFICATE_INVALID: "The receiver's certificate did not verify",
  OAUTH_TOKEN_FAILED: "No OAuth token could be had",
  TARGET_REFUSED: "The address is not one that the gateway may reach",
  PLUGIN_FAILED: "A plugin failed, so nothing was sent",
  MESSAGE_UNREADABLE: "The stored message cannot be read",
  PAYLOAD_UNSHAPEABLE: "The body is not JSON, so its personal fields cannot be removed",
  RECEIPT_TIMEOUT: "No receipt came in time",
  RECEIPT_HASH_MISMATCH: "The receipt was for other bytes than were sent",
};

/** @type {(attempt: Row) => string} */
export const outcome = (attempt) => FAULTS[attempt.errorCode] ?? `The receiver answered ${attempt.status}`;

/** @type {(value: number) => string} */
export const count = (value) => value.toLocaleString("en");

/** @type {(value: number, noun: string) => string} */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} ms */
export function duration(ms) {
  /** @type {[number, string][]} */
  const units = [
    [86_400_000, "d"],
    [3_600_000, "h"],
    [60_000, "min"],
    [1000, "s"],
  ];
  const [size, unit] = units.find(([size]) => ms >= size) ?? [1, "ms"];
  return `${Number((ms / size).toFixed(ms / size < 10 ? 1 : 0))} ${unit}`;
}

/** @param {string} time */
export function relative(time) {
  const ms = Date.parse(time) - Date.now();
  if (Math.abs(ms) < 1500) return "just now";
  const span = duration(Math.round(Math.abs(ms) / 1000) * 1000).replace(/\.\d/, "");
  return ms > 0 ? `in ${span}` : `${span} ago`;
}

/** @type {(endpoint: Row) => string} */
export const nameOf = (endpoint) => endpoint.description || endpoint.url;
