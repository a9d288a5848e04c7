/** What a handler throws to ask for something other than a retry. */

import { inspect } from "node:util";

import { textOf } from "./errors.js";

const LONGEST_DELAY_MS = 36_000 * 86_400_000;
const MAX_ERROR_LENGTH = 4096;

/** No retry can help: the message is a dead letter at once. */
export class GiveUp extends Error {
  override name = "GiveUp";
}

/**
 * The effect may or may not have happened, as when a provider never answered. The message is
 * retried, and is flagged `isUncertain` until it succeeds.
 */
export class Uncertain extends Error {
  override name = "Uncertain";
}

/** Not now: deliver the message again after so many milliseconds. That is no failure. */
export class Delay extends Error {
  override name = "Delay";
  readonly ms: number;

  constructor(ms: number) {
    super(`delayed by ${ms} ms`);
    this.ms = Math.round(Math.min(Math.max(ms, 0), LONGEST_DELAY_MS)) || 0;
  }
}

/** This member cannot go on. The message stays unhandled, and `consume` returns. */
export class Stop extends Error {
  override name = "Stop";
  /** The work was cut short, so that its effect may have happened. */
  readonly uncertain: boolean;

  constructor({ uncertain = false } = {}) {
    super("the member stops");
    this.uncertain = uncertain;
  }
}

/** What `respool.finish_messages` is told of a message that has not succeeded. */
export interface Verdict {
  id: number;
  error?: string;
  give_up?: boolean;
  delay?: string;
  uncertain?: boolean;
  give_back?: boolean;
}

export function verdictOf(id: number, failure: Error): Verdict {
  if (failure instanceof Delay) {
    return { id, delay: `${(failure.ms / 1000).toFixed(3)} seconds` };
  } else if (failure instanceof Stop) {
    return { id, give_back: true, uncertain: failure.uncertain };
  }
  const text = textOf(failure).slice(0, MAX_ERROR_LENGTH).replaceAll("\0", "");
  // The way through UTF-8 replaces half a surrogate pair, which PostgreSQL would refuse.
  const error = Buffer.from(text).toString();
  return { id, error, give_up: failure instanceof GiveUp, uncertain: failure instanceof Uncertain };
}

/** Anything can be thrown, even `undefined`. */
export function asError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error(inspect(thrown));
}
