// Makes a message for a Slack incoming webhook.
// Config: {"title": "New order", "fields": {"Total": "total.amount"}}, where each field is a label and a path.

import { select } from "./postern.js";

// Slack's limits for a section block.
const MAX_FIELDS = 10;
const MAX_CHARACTERS = 2000;

/**
 * @param {string} config
 * @returns {{ title?: string, fields: [string, string][] }}
 */
function parseSettings(config) {
  const { title, fields = {}, ...unknownSettings } = JSON.parse(config) ?? {};
  if (Object.keys(unknownSettings).length) throw "the settings are `title` and `fields`";
  if (title !== undefined && (typeof title !== "string" || !title)) throw "`title` must be text";
  const entries = fields?.constructor === Object ? Object.entries(fields) : undefined;
  if (!entries || entries.length > MAX_FIELDS || entries.some(([, path]) => typeof path !== "string")) {
    throw `\`fields\` must map at most ${MAX_FIELDS} labels to paths`;
  }
  return { title, fields: entries };
}

/**
 * Plain text, so that a payload cannot mention a channel or hide a link.
 * @param {string} text
 */
function toPlainText(text) {
  return { type: "plain_text", text: Array.from(text).slice(0, MAX_CHARACTERS).join("") };
}

/** @param {string} text */
function escapeMarkup(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

/** @type {typeof import("postern:plugin/transform-rules@0.1.0")} */
export const transformRules = {
  checkConfig(config) {
    parseSettings(config);
  },

  apply({ eventType, lifecycle, payload, config }) {
    const { title = eventType, fields } = parseSettings(config);
    const heading = lifecycle === "final" ? title : `${title} (${lifecycle})`;
    const textFields = fields.flatMap(([label, path]) => {
      const values = select(payload, path).map((value) => (value.startsWith('"') ? JSON.parse(value) : value));
      return values.length ? [toPlainText(`${label}: ${values.join(", ")}`)] : [];
    });
    const section = { type: "section", text: toPlainText(heading), fields: textFields.length ? textFields : undefined };
    const body = JSON.stringify({ text: escapeMarkup(heading), blocks: [section] });
    return { tag: "rewrite", val: { body, headers: [] } };
  },
};
