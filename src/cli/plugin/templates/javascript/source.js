import { verifyHmac } from "postern:plugin/secrets@0.1.0";

// To refuse a config, throw the reason as a string.
/** @type {typeof import("postern:plugin/source-rules@0.1.0")} */
export const sourceRules = {
  checkConfig() {},

  // Accepts a body whose HMAC-SHA256 is in `x-signature`, in hex.
  receive(request) {
    const headers = new Map(request.headers.map(({ name, value }) => [name, value]));
    const signature = Uint8Array.from(headers.get("x-signature")?.match(/../g) ?? [], (pair) => parseInt(pair, 16));
    if (!verifyHmac("sha256", "text", [{ tag: "body" }], [signature])) {
      return { tag: "refuse", val: "x-signature does not match the body" };
    }
    const eventType = headers.get("x-event") ?? "event";
    return { tag: "accept", val: { eventType, id: headers.get("x-id"), headers: [], signatureHeaders: [] } };
  },
};
