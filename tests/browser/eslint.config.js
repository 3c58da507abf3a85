// Paths are from the repository's root, where .ci/console runs it.
import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["src/http/console/**/*.js", "tests/browser/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["tests/browser/*.js"], languageOptions: { globals: globals.node } },
];
