// A real gateway, a receiver and a headless Chromium.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

export const ADMIN_KEY = "an-admin-key-for-the-tests";
const PATIENCE = 60_000;

export async function until(what, check) {
  for (const deadline = Date.now() + PATIENCE; !(await check()); await sleep(50)) {
    assert(Date.now() < deadline, `gave up waiting for ${what}`);
  }
}

export async function start() {
  const dir = mkdtempSync(join(tmpdir(), "postern-browser-"));
  const env = {
    POSTERN_LISTEN: "127.0.0.1:0",
    POSTERN_DATA_DIR: dir,
    POSTERN_ADMIN_KEY: ADMIN_KEY,
    POSTERN_ALLOW_DESTINATIONS: "127.0.0.0/8",
    POSTERN_LOG: "error",
  };
  const server = spawn(process.env.POSTERN_BIN, ["serve"], { env, stdio: ["ignore", "pipe", "inherit"] });
  process.on("exit", () => server.kill());
  const [line] = await once(createInterface(server.stdout), "line");
  const url = new URL(line.match(/http:\/\/\S+/)[0]).origin;
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" });
  const [receivers, faults] = [[], []];

  return {
    url,
    /** Script errors, breaches of the content security policy and requests to other hosts. */
    faults,

    async api(method, path, body) {
      const headers = { authorization: `Bearer ${ADMIN_KEY}` };
      const response = await fetch(`${url}/api/v2${path}`, {
        method,
        headers,
        body: typeof body === "string" ? body : JSON.stringify(body),
      });
      const text = await response.text();
      assert(response.ok, text);
      return JSON.parse(text || "null");
    },

    /** It answers with its `status` and `reply`, and keeps each body in `seen`. */
    async receiver(status = 200) {
      const receiver = { status, reply: "", seen: [] };
      const http = createServer(async (request, response) => {
        receiver.seen.push(Buffer.concat(await request.toArray()).toString());
        receiver.headers = request.headers;
        response.writeHead(receiver.status).end(receiver.reply);
      });
      await once(http.listen(0, "127.0.0.1"), "listening");
      receivers.push(http);
      return Object.assign(receiver, { url: `http://127.0.0.1:${http.address().port}/hooks` });
    },

    async open(address, options) {
      const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ...options });
      context.setDefaultTimeout(PATIENCE);
      // For work on the pages without a build: serve them from this folder.
      const assets = process.env.CONSOLE_ASSETS;
      if (assets)
        await context.route(/\/console\/.*\.(js|css)$/, (route) =>
          route.fulfill({ path: join(assets, route.request().url().split("/console/")[1]) }),
        );
      const page = await context.newPage();
      page.on("pageerror", (error) => faults.push(error.stack));
      page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
      page.on("request", (request) => request.url().includes(url) || faults.push(request.url()));
      await page.goto(new URL(address, url).href);
      return page;
    },

    /** An open page keeps polling. */
    closePages: () => Promise.all(browser.contexts().map((context) => context.close())),

    async stop() {
      await browser.close();
      server.kill("SIGKILL");
      await once(server, "exit");
      receivers.forEach((http) => http.close().closeAllConnections());
      rmSync(dir, { recursive: true });
    },
  };
}

export const press = (scope, name) => scope.getByRole("button", { name, exact: true }).click();
export const follow = (scope, name) => scope.getByRole("link", { name, exact: true }).first().click();
export const titled = (page, name) => page.getByRole("heading", { name, exact: true, level: 1 }).waitFor();
export const shows = (scope, text) => scope.getByText(text).first().waitFor();
export const region = (page, name) => page.getByRole("region", { name, exact: true });

export async function signIn(page, key = ADMIN_KEY) {
  await page.getByLabel("API key").fill(key);
  await page.keyboard.press("Enter");
  await titled(page, "Overview");
  return page;
}

export async function search(page, text) {
  await page.getByRole("searchbox").fill(text);
  await page.keyboard.press("Enter");
}

/** Presses a button that opens a dialog, fills in its fields by label, and confirms. */
export async function confirm(page, name, values = {}, verb = name) {
  await press(page, name);
  const dialog = page.getByRole("dialog", { name, exact: true });
  for (const [label, value] of Object.entries(values)) {
    await (value === true ? dialog.getByLabel(label).check() : dialog.getByLabel(label).fill(value));
  }
  await press(dialog, verb);
  await dialog.waitFor({ state: "detached" });
}

/** Reads and closes the dialog that shows a secret once. */
export async function revealed(page) {
  const secret = await page.locator("dialog pre").textContent();
  await press(page, "Done");
  return secret;
}
