// Checks the manifest of a fresh gateway, $POSTERN_BIN, with AsyncAPI's own parser and a draft 7 validator.
import { DiagnosticSeverity, Parser } from "@asyncapi/parser";
import Ajv from "ajv";
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, before, test } from "node:test";
import { cases } from "./cases.js";

const adminKey = randomUUID();
const dataDirectory = mkdtempSync(join(tmpdir(), "postern-"));
let gateway;
let baseUrl;
let manifest;

function sendRequest(method, path, body) {
  const headers = { authorization: `Bearer ${adminKey}` };
  return fetch(`${baseUrl}/api/v2${path}`, { method, headers, body: JSON.stringify(body) });
}

before(
  async () => {
    const env = { POSTERN_LISTEN: "127.0.0.1:0", POSTERN_DATA_DIR: dataDirectory, POSTERN_ADMIN_KEY: adminKey };
    gateway = spawn(process.env.POSTERN_BIN, ["serve"], { env, stdio: ["ignore", "pipe", "ignore"] });
    const [firstLine] = await once(createInterface(gateway.stdout), "line");
    baseUrl = firstLine.match(/http:\/\/127\.0\.0\.1:\d+/)[0];

    const events = Object.entries(cases).map(([type, { schema }]) => ({ type, schema }));
    const response = await sendRequest("PUT", "/catalogue", { events });
    assert.equal(response.status, 200, await response.text());
    manifest = await (await sendRequest("GET", "/catalogue/manifest")).json();
  },
  { timeout: 120_000 },
);

after(async () => {
  if (gateway.kill("SIGKILL")) await once(gateway, "exit");
  rmSync(dataDirectory, { recursive: true });
});

test("@asyncapi/parser accepts the manifest", async () => {
  const { document, diagnostics } = await new Parser().parse(JSON.stringify(manifest));
  const errors = diagnostics.filter(({ severity }) => severity === DiagnosticSeverity.Error);
  assert.deepEqual(errors, []);
  assert.equal(document.components().messages().length, Object.keys(cases).length);
});

for (const [type, { payloads }] of Object.entries(cases)) {
  test(`the manifest agrees with the gateway on ${type}`, async () => {
    const ajv = new Ajv({ strict: false, validateFormats: false }).addSchema(manifest, "manifest");
    const isValid = ajv.compile({ $ref: `manifest#/components/messages/${type}/payload/properties/payload` });
    const statuses = new Set();
    for (const payload of payloads) {
      const response = await sendRequest("POST", "/messages", { type, payload });
      assert.equal(isValid(payload), response.ok, `${JSON.stringify(payload)}: ${await response.text()}`);
      statuses.add(response.status);
    }
    assert.deepEqual(statuses, new Set([202, 422]));
  });
}
