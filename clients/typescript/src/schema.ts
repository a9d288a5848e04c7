/** The schema's name, and the script that installs it. */

import { readFileSync } from "node:fs";

import { RespoolError } from "./errors.js";

const VERSION = 2;
const DEFAULT_NAME = "respool";

/** All SQL is written for `respool`, and adapted to any other name. */
export class Schema {
  constructor(readonly name = DEFAULT_NAME) {
    if (!/^(?!pg_)[a-z0-9_]{1,63}$/.test(name)) {
      throw new RespoolError(
        "invalid_name",
        `${JSON.stringify(name)} cannot be the name of the schema`,
        "Use up to 63 lower-case ASCII letters, digits and underscores.",
      );
    }
  }

  qualify(sql: string): string {
    return this.name === DEFAULT_NAME ? sql : sql.replaceAll("respool.", `"${this.name}".`);
  }

  script({ upgrade }: { upgrade: boolean }): string {
    const script = readFileSync(new URL("schema.sql", import.meta.url), "utf8")
      .replace("{version}", String(upgrade ? VERSION : 0))
      .replaceAll("{name}", this.name);
    return this.qualify(script);
  }
}

export function checkVersion(version: number, oldestClient: number): void {
  if (version < VERSION || oldestClient > VERSION) {
    throw new RespoolError(
      "schema_mismatch",
      `the schema has version ${version} and serves clients from version ${oldestClient} on; ` +
        `this client has version ${VERSION}`,
      version < VERSION ? "Migrate the schema." : "Upgrade respool in this program.",
    );
  }
}

/** One statement that installs or upgrades the schema, for a migration tool of your own. */
export function migrationSql({ schema }: { schema?: string } = {}): string {
  return new Schema(schema).script({ upgrade: true });
}
