// Puts the schema's files together, as the Rust library's build does.

import { readFileSync, writeFileSync } from "node:fs";

const INCLUDE = "\\ir ";
const folder = new URL("../../crates/respool/sql/", import.meta.url);
const read = (name) => readFileSync(new URL(name, folder), "utf8");

const steps = read("steps.sql")
  .trimEnd()
  .split("\n")
  .map((line) => `${line.startsWith(INCLUDE) ? read(line.slice(INCLUDE.length)) : line}\n`)
  .join("");
// With a function, a $ in the steps has no meaning.
const script = read("install.sql").replace("{steps}", () => steps);
writeFileSync(new URL("dist/schema.sql", import.meta.url), script);
