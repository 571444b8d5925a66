import js from "@eslint/js"
import ts from "typescript-eslint"

const markup = "[name=/^(dangerouslySetInnerHTML|innerHTML|outerHTML|insertAdjacentHTML)$/]"

export default [
  js.configs.recommended,
  ...ts.configs.strict,
  {
    rules: {
      eqeqeq: "error",
      "no-restricted-syntax": ["error", { selector: markup, message: "Users' text must stay text." }],
      "@typescript-eslint/explicit-module-boundary-types": "error",
    },
  },
  { files: ["*.js"], rules: { "@typescript-eslint/explicit-module-boundary-types": "off" } },
]
