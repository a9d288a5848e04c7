import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

const CHECKED = ["src/**/*.ts", "example/*.ts"];

export default [
  { ignores: ["dist"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  // Its imports are those of the project in test/, which type-checks it.
  { ...typescript.configs.base, files: ["test/*.ts"] },
  ...typescript.configs.recommendedTypeChecked.map((config) => ({ ...config, files: CHECKED })),
  { files: CHECKED, languageOptions: { parserOptions: { projectService: true } } },
];
