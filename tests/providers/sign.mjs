// Prints requests signed by the providers' JavaScript SDKs. Usage: sign.mjs SECRET
import assert from "node:assert";
import { createHmac } from "node:crypto";
import { argv, stdout } from "node:process";
import { sign } from "@octokit/webhooks-methods";
import "@shopify/shopify-api/adapters/node";
import { ApiVersion, LogSeverity, shopifyApi } from "@shopify/shopify-api";

const secret = argv[2];
const event = '{"action": "opened", "name": "Zoë 😀"}\n';
const requests = [];

for (const [type, body] of [
  ["application/json", event],
  ["application/x-www-form-urlencoded", `payload=${encodeURIComponent(event)}`],
]) {
  const headers = { "content-type": type, "x-github-event": "issues", "x-hub-signature-256": await sign(secret, body) };
  requests.push({ plugin: "github", headers, body });
}

// Shopify's SDK cannot sign, so it vouches for a signature made here.
const headers = {
  "x-shopify-hmac-sha256": createHmac("sha256", secret).update(event).digest("base64"),
  "x-shopify-topic": "orders/create",
  "x-shopify-webhook-id": "1",
  "x-shopify-shop-domain": "example.myshopify.com",
  "x-shopify-api-version": "2025-01",
};
const shopify = shopifyApi({
  apiKey: "unused",
  apiSecretKey: secret,
  apiVersion: ApiVersion.January25,
  hostName: "example.com",
  isEmbeddedApp: false,
  logger: { level: LogSeverity.Error },
});
const verdict = await shopify.webhooks.validate({ rawBody: event, rawRequest: { method: "POST", url: "/", headers } });
assert(verdict.valid, JSON.stringify(verdict));
requests.push({ plugin: "shopify", headers, body: event });

stdout.write(JSON.stringify(requests));
