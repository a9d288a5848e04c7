/** Settings, with the names and the spellings of the command line's flags. */

import { invalidSetting } from "./errors.js";

/** As in "500ms", "30s" or "7d". */
type Duration = string;
/** As in 4096, "500MB" or "8MiB". */
type Size = string | number;

export interface StreamSettings {
  shares?: number;
  queue?: boolean;
  retention?: Duration | null;
  retentionSize?: Size | null;
  allowDropPastCommitted?: boolean;
  compact?: boolean;
  idempotencyWindow?: Duration;
  undoWindow?: Duration;
  maxMessageSize?: Size;
}

export interface GroupChanges {
  effects?: "repeatable" | "one-way";
  providerWindow?: Duration | null;
  ordering?: "key" | "none" | "strict";
  maxAttempts?: number;
  backoff?: Duration;
  maxBackoff?: Duration;
  outageAfter?: number;
  rateLimit?: number | null;
  lease?: Duration;
}

export interface GroupSettings extends GroupChanges {
  /** As in "earliest", "head", "id:101", "back:500" or "10m ago". */
  start?: string | Date;
  /** One pattern or several, as in "order.>". */
  subject?: string | string[];
}

/** The database checks them, and has the defaults. */
export function settingsJson(settings: StreamSettings | GroupSettings): string {
  const snakeCase = (name: string) => name.replace(/[A-Z]/g, (it) => `_${it.toLowerCase()}`);
  const entries = Object.entries(settings).map(([name, value]: [string, unknown]) => [
    snakeCase(name),
    // JSON would write NaN as null, which lifts a limit.
    typeof value === "number" ? String(value) : value,
  ]);
  return JSON.stringify(Object.fromEntries(entries));
}

/** In JavaScript, a slip would otherwise be taken for a default. */
export function refuseUnknown(owner: string, rest: object): void {
  for (const name in rest) {
    throw invalidSetting(`${owner} cannot have "${name}"`, "Check its spelling.");
  }
}
