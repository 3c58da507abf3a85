// The standard family's rules. They work on the text, since JSON.parse rounds long numbers.

/** @typedef {(RegExp | null)[]} Path A step is a key's pattern, or null for `**`. */

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{}]|[^\s[\]{},:]+/g;

/**
 * `payload` without the fields that the paths match. Every other token stays as it is.
 * @param {string} payload
 * @param {string[]} withheld
 */
export function strip(payload, withheld) {
  return withheld.length ? split(payload, withheld).kept : payload;
}

/**
 * The text of each value that the path matches.
 * @param {string} payload
 * @param {string} path
 */
export function select(payload, path) {
  return split(payload, [path]).removed;
}

/**
 * The identifiers' values as they are spelled, if all of them are there.
 * @param {string} payload
 * @param {string[]} identifiers
 */
export function correlationKey(payload, identifiers) {
  const values = identifiers.toSorted().map((path) => select(payload, path));
  const complete = values.length > 0 && values.every((found) => found.some((value) => value !== "null"));
  return complete ? JSON.stringify(values) : undefined;
}

/**
 * @param {string} path
 * @returns {Path}
 */
function parse(path) {
  const segments = (path.match(/(?:\\.|[^.\\[\]])+/gs) ?? []).filter(
    (segment, at, all) => segment !== "**" || all.slice(at + 1, at + 2).some((next) => next !== "**"),
  );
  return (segments.length ? segments : ["*"]).map((segment) => {
    const source = segment.replace(/\\?(.)/gsu, (whole, character) =>
      whole === "*" ? ".*" : `\\u{${character.codePointAt(0).toString(16)}}`,
    );
    return segment === "**" ? null : new RegExp(`^${source}$`, "isu");
  });
}

/**
 * What is left of each path under `key`. An empty one has matched.
 * @param {Path[]} paths
 * @param {string} key
 */
function below(paths, key) {
  return paths.flatMap((path) => {
    const [step, ...rest] = path[0] ? path : path.slice(1);
    return [...(path[0] ? [] : [path]), ...(step?.test(key) ? [rest] : [])];
  });
}

/**
 * The nested keys that a form's field name stands for: `a[0][b]` and `a[0].b` give `a`, `0` and `b`.
 * @param {string} key
 */
function splitBracketedKey(key) {
  const segments = key.split("[").flatMap((piece) => {
    const [name, ...suffixes] = piece.split("]");
    return [name, ...suffixes.flatMap((suffix) => suffix.split("."))];
  });
  return segments.filter(Boolean);
}

/**
 * Like `below`, with `key` read both literally and as nested keys.
 * @param {Path[]} paths
 * @param {string} key
 */
function enterKey(paths, key) {
  const literal = below(paths, key);
  if (!key.includes("[")) return literal;
  let nested = paths;
  for (const segment of splitBracketedKey(key)) {
    // A path passes an array index without using a step.
    const isIndex = /^[0-9]+$/.test(segment);
    nested = deduplicate([...below(nested, segment), ...(isIndex ? nested : [])]);
    if (nested.some((path) => !path.length)) break;
  }
  return deduplicate([...literal, ...nested]);
}

/**
 * Without this, the number of paths could double at each segment of a key.
 * @param {Path[]} paths
 */
function deduplicate(paths) {
  return [...new Map(paths.map((path) => [path.join(), path])).values()];
}

/**
 * @param {string} payload
 * @param {string[]} withheld
 */
function split(payload, withheld) {
  const tokens = payload.match(TOKEN) ?? [];
  let at = 0;
  /** @type {string[]} */
  const removed = [];

  /** @type {(paths: Path[]) => string} */
  const value = (paths) => {
    const open = tokens[at++];
    if (open !== "[" && open !== "{") return open;
    const items = [];
    while (tokens[at] !== "]" && tokens[at] !== "}") {
      if (open === "[") {
        items.push(value(paths));
        continue;
      }
      const key = tokens[at++];
      const rest = paths.length ? enterKey(paths, JSON.parse(key)) : paths;
      if (rest.some((path) => !path.length)) removed.push(value([]));
      else items.push(`${key}:${value(rest)}`);
    }
    return open + items.join(",") + tokens[at++];
  };
  return { kept: value(withheld.map(parse)), removed };
}
