import { createRequire } from "node:module";

// ESLint is installed outside the source tree.
const js = createRequire(`${process.env.CI_TOOLS}/`)("@eslint/js");

export default [js.configs.recommended, { files: [".ci/*.mjs"], languageOptions: { globals: { process: "readonly" } } }];
