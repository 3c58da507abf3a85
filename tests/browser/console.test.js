import assert from "node:assert/strict";
import { createHash, createHmac } from "node:crypto";
import { mkdirSync } from "node:fs";
import { after, afterEach, before, test } from "node:test";
import { confirm, follow, press, region, revealed, search, shows, signIn, start, titled, until } from "./harness.js";

const LONG = "115792089237316195423570985008687907853269984665640564039457584007913129639935";
const MARKUP = "<img src=x onerror=alert(1)><b>bold</b>";
const CATALOGUE = {
  events: [
    {
      type: "order.placed",
      description: "A customer paid for an order.",
      identifiers: ["id"],
      personalData: ["buyer.email", "lines[].giftNote"],
    },
    { type: "order.canceled", lifecycle: "retracted", retracts: ["order.placed"] },
    { type: "invoice.sent" },
  ],
};

let gateway;
before(async () => (gateway = await start()));
after(() => gateway.stop());
afterEach(async () => {
  await gateway.closePages();
  assert.deepEqual(gateway.faults.splice(0), []);
});

const operator = async (options) => signIn(await gateway.open("/console", options));
const endpointFor = (receiver, settings) => gateway.api("POST", "/webhooks", { url: receiver.url, ...settings });
const publish = async (consumer, payload, rest) =>
  gateway.api(
    "POST",
    "/messages",
    `${JSON.stringify({ type: "order.placed", consumers: [consumer], ...rest }).slice(0, -1)},"payload":${payload}}`,
  );
const reaches = (id, state) =>
  until(state, async () => (await gateway.api("GET", `/webhooks/events/${id}`)).state === state);

test("an operator signs in, is told what to do next, applies a catalogue and signs out", async () => {
  const page = await gateway.open("/console");
  await page.getByLabel("API key").fill("wrong");
  await press(page, "Sign in");
  await shows(page, "That key is wrong");
  await signIn(page);
  await shows(page, "No endpoints yet");
  assert.deepEqual(await page.evaluate(() => [document.cookie, localStorage.length, sessionStorage.length]), [
    "",
    0,
    0,
  ]);

  await follow(page, "Catalogue");
  await confirm(page, "Edit catalogue", { "Catalogue (JSON)": JSON.stringify(CATALOGUE) }, "Apply");
  await shows(region(page, "A fat endpoint gets"), "giftNote");
  await page.getByLabel("Payload").fill(`{"total": ${LONG}, "buyer": {"email": "a@example.com"}}`);
  await press(page, "Preview");
  await shows(region(page, "A thin endpoint gets"), LONG);
  assert.doesNotMatch(await region(page, "A thin endpoint gets").textContent(), /example\.com/);
  assert.match(await region(page, "A fat endpoint gets").textContent(), /example\.com/);

  await page.reload();
  await press(page, "Sign out");
  await titled(page, "Sign in");
  await page.reload();
  await titled(page, "Sign in");
});

test("an endpoint is created, made fat, blocked, found and recovered", async () => {
  await gateway.api("PUT", "/catalogue", CATALOGUE);
  const [page, receiver] = [await operator(), await gateway.receiver()];
  await follow(page, "Endpoints");
  await follow(page, "New endpoint");
  await page.getByLabel("URL").fill("not a URL");
  await press(page, "Create endpoint");
  await page.locator("[name=url][aria-invalid]").waitFor();
  await page.getByLabel("URL").fill(receiver.url);
  await page.getByLabel("Description").fill("Shop");
  await page.getByLabel("Consumer").fill("shop");
  await page.getByText("Headers and authentication").click();
  await page.getByLabel("Extra headers").fill("X-Token: kept");
  await page.getByText("Order, retries and limits").click();
  await page.getByLabel("First wait in seconds").fill("3600");
  await press(page, "Create endpoint");
  assert.match(await revealed(page), /^whsec_/);

  await follow(page, "Edit");
  await page.getByLabel("Payload").selectOption("fat");
  await page.getByLabel("order.placed.buyer.email").check();
  await press(page, "Save");
  await shows(page.getByRole("alert"), "giftNote");
  await press(page, "Acknowledge all");
  await press(page, "Save");
  await shows(page, "Fat, acknowledged by");

  receiver.status = 503;
  const { evtId } = (await publish("shop", '{"id":1,"buyer":{"email":"a@example.com"}}')).events[0];
  const behind = (await publish("shop", '{"id":2}')).events[0].evtId;
  await shows(page, "The line is blocked");
  await shows(page, "The receiver answered 503");
  await page.locator(".banner").getByRole("link").click();
  await shows(page, evtId);
  await shows(page, "Waiting for its next retry");

  // Now it refuses outright, so both events become dead letters.
  receiver.status = 400;
  await follow(page, "Shop");
  await press(page, "Retry now");
  await shows(page, "2 events could not be delivered");
  Object.assign(receiver, { status: 200, seen: [] });
  await confirm(page, "Recover");
  await reaches(behind, "delivered");
  assert.deepEqual(
    receiver.seen.map((body) => JSON.parse(body).evt_id),
    [evtId, behind],
  );
  assert.match(receiver.seen[0], /a@example\.com/);
  assert.equal(receiver.headers["x-token"], "kept");
  await shows(page, "Healthy");

  await follow(page, "Edit");
  await page.getByLabel("Payload").selectOption("thin");
  await press(page, "Save");
  await shows(page, "Thin: personal fields are removed");
});

test("pause, stop, Resend, Replay, test event and rotation each take effect", async () => {
  const [page, receiver] = [await operator(), await gateway.receiver()];
  const endpoint = await endpointFor(receiver, { consumer: "tools", description: "Tools" });
  await search(page, endpoint.id);
  await press(page, "Pause");
  await shows(page, "This endpoint is paused");
  const { evtId } = (await publish("tools", '{"id":3}')).events[0];
  await search(page, evtId);
  await confirm(page, "Stop event");
  await reaches(evtId, "stopped");
  await follow(page, "Tools");
  await press(page, "Resume");
  await confirm(page, "Rotate secret");
  assert.notEqual(await revealed(page), endpoint.secret);

  await follow(page, "order.placed");
  await press(page, "Resend");
  await shows(region(page, "Chain of custody"), "Merkle root");
  await confirm(page, "Replay");
  await until("the Replay", () => receiver.seen.length === 2);
  await follow(page, "Tools");
  await press(page, "Send test event");
  await titled(page, "webhook.test");
  await until("the test event", () => receiver.seen.length === 3);
  const seen = receiver.seen.map((body) => JSON.parse(body));
  assert.deepEqual([seen[0].evt_id, seen[1].is_replay, seen[2].type], [evtId, true, "webhook.test"]);
  assert.equal(receiver.headers["webhook-signature"].split(" ").length, 2);
});

test("an open breaker is explained and closed, and an event shows its receipt and its retraction", async () => {
  await gateway.api("PUT", "/catalogue", CATALOGUE);
  const [page, receiver] = [await operator(), await gateway.receiver(500)];
  const settings = {
    breaker: { threshold: 1, probeSeconds: 600 },
    counterSignedReceipts: true,
    receiptTimeoutSeconds: 60,
  };
  const { id, secret } = await endpointFor(receiver, { consumer: "proof", ...settings });
  const { evtId } = (await publish("proof", '{"id":77}')).events[0];
  await search(page, id);
  await shows(page, "The breaker opened");
  receiver.status = 200;
  await press(page, "Close the breaker");
  await until("the second attempt", () => receiver.seen.length === 2);

  const deliveryId = receiver.headers["webhook-delivery-id"];
  const innerEventHash = `sha256:${createHash("sha256").update(receiver.seen[1]).digest("hex")}`;
  const lines = ["dalp.whr.v1", deliveryId, id, evtId, innerEventHash].join("\n");
  const consumerSignature = createHmac("sha256", Buffer.from(secret.slice(6), "base64"))
    .update(lines)
    .digest("hex");
  const receipt = await gateway.api("POST", "/webhook-receipts", {
    deliveryId,
    evtId,
    endpointId: id,
    innerEventHash,
    consumerSignature,
  });
  await search(page, receipt.id);
  await shows(region(page, "Receipts"), consumerSignature);
  await shows(region(page, "Chain of custody"), innerEventHash);

  await search(page, (await publish("proof", '{"id":77}', { type: "order.canceled" })).events[0].evtId);
  await follow(page, "See the original");
  await shows(page, evtId);
});

test("the admin key switches tenants", async () => {
  await gateway.api("POST", "/tenants", { slug: "second" });
  const page = await operator();
  await page.getByLabel("Tenant").selectOption("second");
  await shows(page, "No endpoints yet");
  await page.reload();
  assert.equal(await page.getByLabel("Tenant").inputValue(), "second");
});

test("markup stays text and a body is shown exactly, found by any id", async () => {
  const [page, receiver] = [await operator(), await gateway.receiver(400)];
  receiver.reply = MARKUP;
  await endpointFor(receiver, { consumer: "text", description: MARKUP });
  const payload = `{"z":${LONG},"2":1.10,"1":"${MARKUP}\\u0000 \\"payload\\":,}"}`;
  const message = await publish("text", payload, { sourceId: "a/b?c#d" });
  const { evtId } = message.events[0];
  await reaches(evtId, "dead_letter");
  const noMarkup = async () => assert.equal(await page.locator("main img, main b").count(), 0);

  await search(page, receiver.headers["webhook-delivery-id"]);
  assert.equal(await region(page, "Body").locator("pre").textContent(), receiver.seen[0]);
  assert.equal(await region(page, "Attempts").locator("pre").textContent(), MARKUP);
  await noMarkup();
  await follow(page, MARKUP);
  await titled(page, MARKUP);
  await noMarkup();
  await search(page, "order.placed:v1:a/b?c#d");
  await shows(region(page, "Events"), evtId);
  await follow(region(page, "Messages"), "order.placed");
  assert.equal(await region(page, "Payload").locator("pre").textContent(), payload);
  await press(page, "Indent");
  await shows(page, `"z": ${LONG},`);
  await noMarkup();
});

test("a consumer's portal shows nothing of another consumer, and closes with its key", async () => {
  const receiver = await gateway.receiver();
  await endpointFor(receiver, { consumer: "acme", description: "Acme's own" });
  const foreign = await endpointFor(receiver, { consumer: "rival", description: "Rival's own" });
  await publish("acme", '{"id":4}');
  const { evtId } = (await publish("rival", '{"id":5}', { sourceId: "rival-5" })).events[0];

  const page = await operator();
  await follow(page, "Keys");
  await confirm(page, "New portal link", { Consumer: "acme" }, "Create link");
  const portal = await gateway.open(await revealed(page));
  await titled(portal, "Overview");
  assert.doesNotMatch(portal.url(), /token/);
  assert.deepEqual(await portal.locator("aside nav a").allTextContents(), ["Overview", "Endpoints", "Catalogue"]);
  await follow(portal, "Endpoints");
  await titled(portal, "Endpoints");
  assert.deepEqual(await portal.locator("tbody a").allTextContents(), ["Acme's own"]);
  for (const [text, answer] of [
    [foreign.id, "Not found"],
    ["order.placed:v1:rival-5", "Nothing found"],
    [evtId, "Not found"],
    ["order.placed", "The newest events"],
  ]) {
    await search(portal, text);
    await shows(portal, answer);
    assert.doesNotMatch(await portal.locator("main").textContent(), /Rival/);
  }
  assert.equal(await portal.locator("tbody tr").count(), 1);
  await portal.goto(`${gateway.url}/portal#/keys`);
  await titled(portal, "This page cannot be shown");

  await confirm(page, "Revoke");
  await follow(portal, "Endpoints");
  await titled(portal, "This link has expired");
});

test("sources, plugins and keys are managed, and a key that only reads gets no buttons", async () => {
  const page = await operator();
  await follow(page, "Sources");
  await confirm(page, "New source", { Name: "Code host", "Signing secrets": "s3cret" }, "Create source");
  await confirm(page, "Edit", { "Type prefix": "code" }, "Save");
  await shows(region(page, "Code host"), "code.*");
  await shows(region(page, "Code host"), "with 1 secret");

  await follow(page, "Plugins");
  await press(page, "Upload plugin");
  await page.getByLabel("Name").fill("my-filter");
  await page.getByLabel("Component").setInputFiles(new URL("../../plugins/dist/filter.wasm", import.meta.url).pathname);
  await press(page, "Upload");
  await shows(page.getByRole("table"), "my-filter");

  await follow(page, "Keys");
  await confirm(page, "New key", { Description: "Support desk", "read: look": true }, "Create key");
  const reader = await signIn(await gateway.open("/console"), await revealed(page));
  await follow(reader, "Sources");
  await shows(reader, "Code host");
  assert.deepEqual(await reader.locator("main button").allTextContents(), ["Copy"]);
});

test("every page fits a wide screen and a phone", async () => {
  const receiver = await gateway.receiver(503);
  receiver.reply = '{"error":"upstream is restarting"}';
  const { id } = await endpointFor(receiver, { consumer: "globex", description: "Globex warehouse" });
  const message = await publish("globex", `{"id":6,"total":${LONG}}`);
  await reaches(message.events[0].evtId, "retry_scheduled");
  const paths = [
    "",
    "endpoints",
    "endpoints/new",
    `endpoints/${id}`,
    `endpoints/${id}/edit`,
    `events/${message.events[0].evtId}`,
    "messages",
    `messages/${message.id}`,
    "search?q=order.placed",
    "catalogue",
    "sources",
    "plugins",
    "keys",
  ];
  const directory = process.env.SCREENSHOTS;
  if (directory) mkdirSync(directory, { recursive: true });
  for (const [width, colorScheme] of [
    [1280, "light"],
    [375, "dark"],
  ]) {
    const page = await operator({ viewport: { width, height: 800 }, colorScheme });
    for (const [index, path] of paths.entries()) {
      await page.goto(`${gateway.url}/console#/${path}`);
      await page.locator(`main[data-path="/${path.split("?")[0]}"]`).waitFor();
      assert.equal(await page.getByText("Go to the overview").count(), 0, path);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width, path);
      if (directory) await page.screenshot({ path: `${directory}/${width}-${index}.png`, fullPage: true });
    }
  }
});
