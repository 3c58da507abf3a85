// The bundler's config for `postern plugin build`. It makes an uncaught error print its message and its
// position in the author's files; the generated bindings accept only a string, and lose anything else.

import { SourceMap } from "node:module";
import { isAbsolute, relative, resolve } from "node:path";

const ENTRY_ID = "\0postern-entry";
const LINE_TABLE_PLACEHOLDER = "__POSTERN_LINE_TABLE__";

// The next two functions run in the component, so they can refer to nothing else in this file.

function describeError(error, lineTable) {
  const bundleLines = [...String(error?.stack).matchAll(/plugin\.js:(\d+):\d+$/gm)];
  const positions = bundleLines.map(([, line]) => lineTable[line - 1]).filter(Boolean);
  const message = error instanceof Error ? String(error) : `uncaught value ${JSON.stringify(error)}`;
  return [message, ...positions].join("\n    at ");
}

function wrapExports(rules, lineTable) {
  for (const name of ["checkConfig", "admit", "shape", "retract", "apply", "receive"]) {
    const original = rules[name];
    if (typeof original !== "function") continue;
    Reflect.set(rules, name, (...parameters) => {
      try {
        return original.apply(rules, parameters);
      } catch (error) {
        if (typeof error === "string" || typeof error?.payload === "string") throw error;
        console.error(describeError(error, lineTable));
        // The bindings read `payload` outside their `try`, so this traps. A bug must be a failure, which
        // the publisher retries, and not a rejection.
        throw {
          get payload() {
            throw "uncaught exception";
          },
        };
      }
    });
  }
}

function generateEntry(pluginPath) {
  return `import * as plugin from ${JSON.stringify(pluginPath)};
    export * from ${JSON.stringify(pluginPath)};
    ${describeError}
    ${wrapExports}
    const lineTable = ${LINE_TABLE_PLACEHOLDER};
    for (const rules of Object.values(plugin)) if (rules && typeof rules === "object") wrapExports(rules, lineTable);`;
}

/** The `file:line` that each line of the bundle came from, or "" for generated code. */
function buildLineTable(chunk) {
  const sourceMap = new SourceMap(JSON.parse(chunk.map.toString()));
  return chunk.code.split("\n").map((text, index) => {
    const { generatedLine, originalSource, originalLine } = sourceMap.findEntry(index, text.length);
    if (generatedLine !== index || !originalSource || !isAbsolute(originalSource)) return "";
    return `${relative(".", originalSource)}:${originalLine + 1}`;
  });
}

export default {
  output: { sourcemap: "hidden", sourcemapPathTransform: (source, mapPath) => resolve(mapPath, "..", source) },
  plugins: [
    {
      name: "postern-errors",
      resolveId: (id, _importer, { isEntry }) => (isEntry ? ENTRY_ID : null),
      load: (id) => (id === ENTRY_ID ? generateEntry(resolve("plugin.js")) : null),
      generateBundle(_options, bundle) {
        for (const [fileName, output] of Object.entries(bundle)) {
          if (output.type === "chunk") {
            output.code = output.code.replace(LINE_TABLE_PLACEHOLDER, () => JSON.stringify(buildLineTable(output)));
          } else if (fileName.endsWith(".map")) {
            // jco refuses a bundle with assets.
            delete bundle[fileName];
          }
        }
      },
    },
  ],
};
