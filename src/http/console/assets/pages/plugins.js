import { get, may, raw, send } from "../api.js";
import { h } from "../dom.js";
import { ask } from "../forms.js";
import { badge, code, heading, pager, table, when } from "../parts.js";

/** @type {(name: string) => string} */
const pathOf = (name) => `/plugins/${encodeURIComponent(name)}`;

function upload() {
  /** @type {import("../forms.js").Field[]} */
  const fields = [
    { name: "name", label: "Name", required: true, hint: "A name that exists gets a new version." },
    { name: "file", label: "Component (.wasm)", kind: "file", required: true },
  ];
  const text = "It comes into force at once, with no restart.";
  return ask("Upload plugin", { text, verb: "Upload", tone: "primary", fields }, async ({ name, file }) => {
    const plugin = JSON.parse(await raw("PUT", pathOf(name), file));
    return `${plugin.name} is at version ${plugin.version}.`;
  });
}

/** @type {import("../parts.js").Page} */
export async function plugins(_, query) {
  const page = await get("/plugins", { cursor: query.cursor });
  const text = "Every version is deleted. A plugin that is in use is refused.";
  const list = table(page.data, {
    Plugin: ({ name }) => h("strong", {}, name),
    World: ({ world }) => badge(world, "info"),
    Version: ({ version }) => version,
    Digest: ({ digest }) => h("span", { title: digest }, code(`${digest.slice(0, 19)}…`)),
    Added: ({ builtIn, createdAt }) => (builtIn ? "Built in" : when(createdAt)),
    "": ({ name, builtIn }) =>
      may("manage") &&
      !builtIn &&
      ask("Delete", { text, tone: "danger" }, () => send("DELETE", pathOf(name)).then(() => "Deleted.")),
  });
  return [
    heading(
      "Plugins",
      "WebAssembly components that verify sources, shape families and transform events.",
      may("manage") && upload(),
    ),
    h("div", { class: "card" }, list, pager("/plugins", query, page)),
  ];
}
