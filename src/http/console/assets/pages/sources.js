import { get, may, rows, send } from "../api.js";
import { h } from "../dom.js";
import { ask, changes } from "../forms.js";
import { action, actions, badge, card, code, copyButton, empty, facts, heading, pager, when } from "../parts.js";
import { count, counted } from "../words.js";

/** @import { Row } from "../api.js" */

/** @type {(plugins: string[], isNew: boolean) => import("../forms.js").Field[]} */
const fieldsOf = (plugins, isNew) => [
  { name: "name", label: "Name", required: true },
  { name: "plugin", label: "Provider", options: plugins },
  {
    name: "secrets",
    label: "Signing secrets",
    kind: "lines",
    required: isNew,
    hint: isNew ? "One a line. Any of them may verify a request." : "One a line. Blank keeps the stored ones.",
  },
  { name: "typePrefix", label: "Type prefix", hint: "The provider's name, if blank." },
  { name: "consumers", label: "Consumers", kind: "list", hint: "With commas between; * is all." },
  { name: "config", label: "Config (JSON)", kind: "json" },
];

/**
 * @param {Row} source
 * @param {string[]} plugins
 */
function sourceCard(source, plugins) {
  const [path, { disabled, refusals, etag }] = [`/sources/${source.id}`, source];
  const fields = fieldsOf([...new Set([source.plugin, ...plugins])], false);
  const tools = may("manage") && [
    ask("Edit", { text: "The URL stays the same.", verb: "Save", fields, values: source }, (after, before) =>
      send("PATCH", path, changes(before, after), etag).then(() => "Saved."),
    ),
    action(disabled ? "Enable" : "Disable", () => send("PATCH", path, { disabled: !disabled }, etag)),
    ask("Delete", { text: "Its URL stops working. Its messages stay.", tone: "danger" }, () =>
      send("DELETE", path, undefined, etag).then(() => "Deleted."),
    ),
  ];
  return card(
    source.name,
    actions(tools),
    facts({
      State: disabled ? badge("Disabled") : badge("Receiving", "good"),
      URL: actions(code(source.url), copyButton(source.url)),
      Provider: `${source.plugin}, with ${counted(source.secretCount, "secret")}`,
      Types: code(`${source.typePrefix}.*`),
      Consumers: source.consumers?.join(", "),
      "Refused requests": refusals.count > 0 && [
        count(refusals.count),
        ", the last ",
        when(refusals.lastAt),
        `: ${refusals.lastReason}`,
      ],
    }),
  );
}

/** @type {import("../parts.js").Page} */
export async function sources(_, query) {
  const [page, available] = await Promise.all([
    query.id
      ? get(`/sources/${encodeURIComponent(query.id)}`).then((source) => ({ data: [source] }))
      : get("/sources", { cursor: query.cursor }),
    rows("/plugins", { world: "source", limit: 250 }),
  ]);
  const plugins = available.map(({ name }) => name).sort();
  const question = {
    text: "You get a URL to give to the provider.",
    verb: "Create source",
    tone: "primary",
    fields: fieldsOf(plugins, true),
  };
  const create =
    may("manage") &&
    ask("New source", question, (source) =>
      send("POST", "/sources", source).then(() => "Created. Give its URL to the provider."),
    );
  const any = page.data.length > 0;
  return [
    heading(
      "Sources",
      "URLs on which other services' webhooks arrive, are verified and become messages.",
      any && create,
    ),
    any
      ? page.data.map((/** @type {Row} */ source) => sourceCard(source, plugins))
      : h(
          "div",
          { class: "card" },
          empty(
            "No sources yet",
            "Add one for GitHub, Stripe, Shopify or any service that signs its webhooks.",
            create,
          ),
        ),
    pager("/sources", query, page),
  ];
}
