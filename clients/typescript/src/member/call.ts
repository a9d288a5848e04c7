/** One call of a handler, and what the handler says during it. */

import type { Row } from "../database.js";
import { RespoolError, invalidSetting } from "../errors.js";
import { AT, idOf } from "../message.js";
import type { Schema } from "../schema.js";
import { type Transaction, runWithin } from "../transactions.js";

/** The leased batch that a call's messages are from. One in a test has no id. */
export interface Origin {
  stream: string;
  group: string;
  schema: Schema;
  batchId?: string;
  isWindingDown: boolean;
}

/** Messages with one lane run one after another. One with no key has a lane of its own. */
export type Lane = string | number;

export function laneOf(row: Row): Lane {
  return row[AT.lane] ?? row[AT.key] ?? idOf(row);
}

export class Call {
  readonly startedAt = performance.now();
  /** It has put its commit into a transaction of its own. */
  isPledged = false;
  hasReturned = false;
  /** It has timed out, and nobody waits for it any more. */
  isAbandoned = false;
  // Most calls need none of these.
  failures?: Map<number, Error>;
  #failedLanes?: Map<Lane, number>;
  #windDown?: AbortController;

  constructor(
    readonly origin: Origin,
    readonly rows: Row[],
    readonly isBatch: boolean,
  ) {}

  get signal(): AbortSignal {
    this.#windDown ??= new AbortController();
    if (this.isAbandoned || this.origin.isWindingDown) {
      this.windDown();
    }
    return this.#windDown.signal;
  }

  windDown(): void {
    this.#windDown?.abort();
  }

  /** Whether `failure` is only what became of its signal. */
  wasCutShortBy(failure: Error): boolean {
    return this.#windDown?.signal.aborted === true && failure.name === "AbortError";
  }

  fail(row: Row, failure: Error): void {
    if (this.isPledged) {
      throw invalidSetting(
        "the batch has been committed within a transaction already",
        "Fail its messages before that.",
      );
    }
    const [id, lane] = [idOf(row), laneOf(row)];
    this.failures ??= new Map();
    this.failures.set(id, this.failures.get(id) ?? failure);
    this.#failedLanes ??= new Map();
    this.#failedLanes.set(lane, Math.min(id, this.#failedLanes.get(lane) ?? id));
  }

  holdsBack(row: Row): boolean {
    return (this.#failedLanes?.get(laneOf(row)) ?? Infinity) < idOf(row);
  }

  /** The messages that succeed if the call does. */
  successes(): Row[] {
    return this.rows.filter((row) => !this.failures?.has(idOf(row)) && !this.holdsBack(row));
  }

  async commitWithin(transaction: Transaction, asBatch: boolean): Promise<void> {
    if (this.hasReturned || this.isAbandoned) {
      const reason = "the handler of these messages has returned or timed out";
      throw new RespoolError("lease_lost", reason, "Roll back. Commit before the handler returns.");
    } else if (this.isBatch && !asBatch) {
      throw invalidSetting("a batch commits as a whole", "Call `commitWithin` on the batch.");
    }
    this.isPledged = true;
    const { batchId, schema } = this.origin;
    if (batchId) {
      const sql = schema.qualify("SELECT respool.commit_batch(?::uuid, ?::bigint[])");
      await runWithin(transaction, { sql, values: [batchId, arrayOf(this.successes().map(idOf))] });
    }
  }
}

/** Ids as PostgreSQL reads an array of them. */
export function arrayOf(ids: (number | string)[]): string {
  return `{${ids.join()}}`;
}
