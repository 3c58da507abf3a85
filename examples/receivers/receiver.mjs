// Verifies deliveries, applies each event once and, given an API key, sends receipts.
//
//   npm install
//   WEBHOOK_SECRET=whsec_... POSTERN_KEY=... node receiver.mjs

import { createHash, createHmac } from "node:crypto";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { Webhook, WebhookVerificationError } from "standardwebhooks";

const { WEBHOOK_SECRET, POSTERN_KEY, POSTERN_URL = "http://127.0.0.1:8420", PORT = "8421" } = process.env;
if (!WEBHOOK_SECRET) throw new Error("set WEBHOOK_SECRET");
const secret = Buffer.from(WEBHOOK_SECRET.replace(/^.*_/, ""), "base64");
const webhook = new Webhook(secret, { format: "raw" });

/**
 * In production, insert the id into a table in the transaction that applies the event.
 * @type {Set<string>}
 */
const applied = new Set();
/**
 * The ids whose handler is running.
 * @type {Set<string>}
 */
const inProgress = new Set();

/** @param {string} eventId */
async function applyEvent(eventId) {
  console.log("applied", eventId); // Your work goes here.
}

/**
 * @param {Record<string, string>} headers
 * @param {Buffer} body
 */
async function sendReceipt(headers, body) {
  // In the order in which they are signed.
  const receipt = {
    deliveryId: headers["webhook-delivery-id"],
    endpointId: headers["webhook-endpoint-id"],
    evtId: headers["webhook-id"],
    innerEventHash: `sha256:${createHash("sha256").update(body).digest("hex")}`,
  };
  const signed = ["dalp.whr.v1", ...Object.values(receipt)].join("\n");
  const consumerSignature = createHmac("sha256", secret).update(signed).digest("hex");
  const answer = await fetch(`${POSTERN_URL}/api/v2/webhook-receipts`, {
    method: "POST",
    headers: { authorization: `Bearer ${POSTERN_KEY}` },
    body: JSON.stringify({ ...receipt, consumerSignature }),
    signal: AbortSignal.timeout(5000),
  });
  const text = await answer.text();
  if (!answer.ok) throw new Error(text);
}

/** @param {import("node:http").IncomingMessage} request */
async function receive(request) {
  const headers = /** @type {Record<string, string>} */ (request.headers);
  const body = await buffer(request);
  webhook.verify(body, headers, { jsonParse: false });
  const eventId = headers["webhook-id"];
  // The running handler may still fail, so its retry is not a repeat yet.
  if (inProgress.has(eventId)) return 503;
  if (applied.has(eventId)) {
    console.log("repeat", eventId);
  } else {
    inProgress.add(eventId);
    try {
      await applyEvent(eventId);
      applied.add(eventId);
    } finally {
      inProgress.delete(eventId);
    }
  }
  // A repeat needs its receipt too: the gateway may have missed the first.
  if (POSTERN_KEY) await sendReceipt(headers, body).catch((error) => console.error("the receipt was not taken:", error));
  return 204;
}

const server = createServer((request, response) => {
  receive(request).then(
    (status) => response.writeHead(status).end(),
    (error) => response.writeHead(error instanceof WebhookVerificationError ? 401 : 500).end(),
  );
});
server.listen(Number(PORT), "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`listening on http://127.0.0.1:${port}`);
});
