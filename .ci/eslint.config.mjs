import { createRequire } from "node:module";

// ESLint is installed outside the source tree.
const js = createRequire(`${process.env.CI_TOOLS}/`)("@eslint/js");

const names = (list) => Object.fromEntries(list.split(" ").map((name) => [name, "readonly"]));
const IN_A_PAGE = "document location getComputedStyle requestAnimationFrame setTimeout dispatchEvent KeyboardEvent";

export default [
  js.configs.recommended,
  { files: [".ci/*.mjs"], languageOptions: { globals: names("process") } },
  {
    files: ["clients/node/**/*.js"],
    languageOptions: { globals: names("process console URL") },
    rules: { eqeqeq: "error" },
  },
  {
    files: ["tests/tests/browser/*.mjs"],
    languageOptions: { globals: names(`process console OffscreenCanvas ${IN_A_PAGE}`) },
  },
  {
    files: ["cli/report/src/page/browser/*.js"],
    rules: {
      // TypeScript checks the names.
      "no-undef": "off",
      eqeqeq: "error",
      "no-eval": "error",
      "no-new-func": "error",
      // Logged text must stay text, and the page must make no request.
      "no-restricted-globals": ["error", "fetch", "XMLHttpRequest", "WebSocket", "EventSource", "DOMParser"],
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML", "setAttribute", "srcdoc"].map((property) => ({ property })),
      ],
      // The modules are joined into one scope, less the lines that import.
      "no-restricted-syntax": [
        "error",
        { selector: "ImportDefaultSpecifier, ImportNamespaceSpecifier, ImportExpression", message: "Import names." },
      ],
    },
  },
];
