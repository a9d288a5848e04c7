/** How a member runs, and what it reports at its end. */

import { randomBytes } from "node:crypto";
import { hostname } from "node:os";

import { invalidSetting } from "../errors.js";
import { refuseUnknown } from "../settings.js";

/** The most messages in a batch, and the most calls at once. */
export const MAX_AT_ONCE = 1000;

export interface ConsumeOptions {
  /** Calls at once. Those of one key never overlap. Default: 1, which keeps id order. */
  concurrency?: number;
  /** After this, a call has failed with an uncertain effect. Default: 10 minutes. */
  timeoutMs?: number;
  /** It ends once this aborts. */
  signal?: AbortSignal;
  /** It ends once the whole group has nothing unread and nothing to retry. */
  untilIdle?: boolean;
  /** It ends after exactly so many successes. */
  maxMessages?: number;
  /** What operators see in the group's status. Default: the host and the process id. */
  name?: string;
  /** Whether SIGTERM and SIGINT end it cleanly. Default: yes. */
  handleSignals?: boolean;
}

export interface Options extends Required<Omit<ConsumeOptions, "signal">> {
  signal?: AbortSignal;
  batchSize?: number;
}

export function checked(given: ConsumeOptions, batchSize?: number): Options {
  const {
    concurrency = 1,
    timeoutMs = 600_000,
    signal,
    untilIdle = false,
    maxMessages = Infinity,
    name: label = `${hostname()}:${process.pid}`,
    handleSignals = true,
    ...rest
  } = given;
  refuseUnknown("a member's options", rest);
  const isInRange = (count: number) =>
    Number.isInteger(count) && count >= 1 && count <= MAX_AT_ONCE;
  if (!isInRange(concurrency)) {
    throw invalidSetting("the concurrency is between 1 and 1,000");
  } else if (!isInRange(batchSize ?? 1)) {
    throw invalidSetting("a batch has 1 to 1,000 messages");
  } else if (!(timeoutMs > 0 && maxMessages >= 0)) {
    throw invalidSetting("the timeout is longer than 0, and the most messages are 0 or more");
  }
  // Two members with one name would take each other's batches away.
  const name = `${label.slice(0, 60)}#${randomBytes(4).toString("hex")}`;
  return { concurrency, timeoutMs, signal, untilIdle, maxMessages, name, handleSignals, batchSize };
}

/** What a member has done. */
export interface Consumed {
  handled: number;
  /** Attempts that ended in an error. */
  failed: number;
}
