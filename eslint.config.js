import js from "@eslint/js";
import globals from "globals";

const DASHBOARD = "crates/*/src/**/dashboard/**";
const MARKUP_SINKS = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];

export default [
  { ignores: ["**/target/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-eval": "error", "no-implied-eval": "error", "no-var": "error", "prefer-const": "error" } },
  { ignores: [DASHBOARD], languageOptions: { globals: globals.node } },
  // These pass functions to a browser.
  { files: ["crates/semel/tests/cli/http/**", "crates/semel/tests/documents/pages/**"], languageOptions: { globals: globals.browser } },
  {
    files: [DASHBOARD].map((folder) => `${folder}/*.js`),
    languageOptions: { globals: globals.browser },
    rules: {
      "no-restricted-properties": [
        "error",
        ...MARKUP_SINKS.map((property) => ({ property, message: "Job data must stay text: build elements with h()." })),
      ],
    },
  },
];
