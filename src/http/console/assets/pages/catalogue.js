import { get, getWithEtag, indent, isConsumer, may, raw, withQuery } from "../api.js";
import { fill, h } from "../dom.js";
import { ask, fields, form } from "../forms.js";
import { badge, block, button, card, code, columns, download, empty, heading, link, note, table } from "../parts.js";

/** @import { Row } from "../api.js" */

/**
 * A payload with the type's described and personal fields, as a start for the preview.
 * @param {Row} type
 */
function sample(type) {
  const schema = type.payload.properties.payload;
  if (schema.examples?.length) return schema.examples[0];
  /** @type {Row} */
  const blanks = { integer: 1, number: 1.5, boolean: true, array: [], object: {} };
  const described = Object.entries(schema.properties ?? { id: {} });
  const payload = Object.fromEntries(
    described.map(([name, each]) => [name, structuredClone(blanks[each.type]) ?? "example"]),
  );
  /** @type {(inner: any, keys: string[]) => unknown} */
  const put = (inner, [key, ...rest]) => {
    if (key === undefined) return "personal";
    const name = key.replace(/\[\]|\*/g, "").replaceAll("\\.", ".") || "any";
    const value = put(key.endsWith("[]") ? inner?.[name]?.[0] : inner?.[name], rest);
    return { ...(typeof inner === "object" ? inner : {}), [name]: key.endsWith("[]") ? [value] : value };
  };
  /** @type {string[][]} */
  const paths = type["x-personal-data"].map((/** @type {string} */ path) =>
    path.split(/(?<!\\)\./).filter((key) => key !== "**"),
  );
  return paths.reduce(put, payload);
}

/** @param {Row} type */
async function preview(type) {
  const values = { type: type.name.replaceAll("*", "example"), payload: JSON.stringify(sample(type), null, 2) };
  const inputs = fields(
    [
      { name: "type", label: "Type", required: true },
      { name: "payload", label: "Payload", kind: "area", required: true },
    ],
    values,
  );
  const result = h("div", { class: "stack" });
  const shape = async () => {
    const { type, payload } = inputs.read();
    // Parsed only to check it: the text is what goes, so that its numbers stay whole.
    JSON.parse(payload);
    const shaped = JSON.parse(
      await raw("POST", "/catalogue/previews", `{"type":${JSON.stringify(type)},"payload":${payload}}`),
    );
    /** @type {(title: string, text: string) => HTMLElement} */
    const side = (title, text) =>
      h("section", { class: "stack", "aria-label": title }, h("h3", {}, title), block(indent(text)));
    fill(
      result,
      columns(side("A thin endpoint gets", shaped.thin), side("A fat endpoint gets", shaped.fat)),
      shaped.schemaProblem && note(`A publish would be refused: ${shaped.schemaProblem}`),
    );
  };
  await shape().catch(() => fill(result, note("Give a payload of this type and press Preview.")));
  return card("Thin and fat preview", note("Nothing is stored or sent."), form(inputs.node, "Preview", shape), result);
}

async function edit() {
  const text = "The whole document is checked, and replaces the current one at once.";
  const current = await getWithEtag("/catalogue");
  const values = { document: indent(current.text) };
  return ask(
    "Edit catalogue",
    {
      text,
      verb: "Apply",
      tone: "primary",
      fields: [{ name: "document", label: "Catalogue (JSON)", kind: "area", required: true }],
      values,
    },
    ({ document }) => raw("PUT", "/catalogue", document, current.etag).then(() => "The catalogue is in force."),
  );
}

/** @type {import("../parts.js").Page} */
export async function catalogue(_, query) {
  const manifest = await get("/catalogue/manifest");
  /** @type {Row[]} */
  const types = Object.values(manifest.components.messages);
  const chosen =
    types.find(({ name }) => name === query.type) ?? types.find((type) => type["x-personal-data"].length) ?? types[0];
  /** @type {(list: string[]) => HTMLElement | string} */
  const listed = (list) => (list.length ? code(list.join(", ")) : "–");
  const list = table(types, {
    Type: (type) => [link(withQuery("/catalogue", { type: type.name }), type.name), note(type.description)],
    Lifecycle: (type) => [
      badge(type.payload.properties.lifecycle_state.const),
      type["x-opt-in"] && [" ", badge("Opt-in", "info")],
    ],
    Version: (type) => type.payload.properties.version.const,
    "Personal fields": (type) => listed(type["x-personal-data"]),
    Retracts: (type) => listed(type["x-retracts"]),
  });
  const advice = isConsumer()
    ? "Subscribe to * to get every event."
    : "Any type is accepted and no field is withheld. List your types to check payloads and to mark personal fields.";
  const schema = chosen?.payload.properties.payload ?? {};
  const details = chosen && [
    !isConsumer() && (await preview(chosen)),
    Object.keys(schema).length > 0 && card(`Schema of ${chosen.name}`, null, block(JSON.stringify(schema, null, 2))),
  ];
  const all = h("div", { class: "card" }, chosen ? list : empty("No types are listed", advice));
  return [
    heading(
      "Catalogue",
      "The event types, and which of their fields are personal.",
      button("Download AsyncAPI", async () => download("asyncapi.json", await raw("GET", "/catalogue/manifest"))),
      may("manage") && !isConsumer() && (await edit()),
    ),
    // A type that was picked from a long list must not open out of sight.
    ...(query.type ? [details, all] : [all, details]),
  ];
}
