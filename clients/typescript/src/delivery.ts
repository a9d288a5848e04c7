/** What a handler is given. */

import type { Row } from "./database.js";
import type { Call } from "./member/call.js";
import { AT, COLUMNS, Message } from "./message.js";
import { asError } from "./outcomes.js";
import type { Transaction } from "./transactions.js";

export const DELIVERY_COLUMNS = `${COLUMNS}, lane, attempt, repeat, effects, uncertain, effect_only, last_error`;

/** A message, with what the group knows of it. */
export class Delivery<T> extends Message<T> {
  readonly #call: Call;

  /** @internal */
  constructor(row: Row, payload: T, call: Call) {
    super(row, payload);
    this.#call = call;
  }

  /** @internal */
  get call(): Call {
    return this.#call;
  }

  get stream(): string {
    return this.#call.origin.stream;
  }

  get group(): string {
    return this.#call.origin.group;
  }

  /** 1, plus the failures that count so far. */
  get attempt(): number {
    return Number(this.row[AT.attempt]);
  }

  get lastError(): string | undefined {
    return this.row[AT.lastError] ?? undefined;
  }

  /** The group has handled it before, and a move or a release brought it back. */
  get isRepeat(): boolean {
    return this.row[AT.repeat] === "t";
  }

  /** If not, leave out what cannot be taken back, such as a mail or a payment. */
  get effectsAllowed(): boolean {
    return this.row[AT.effects] === "t";
  }

  /** A handler may have run on it, and no commit shows that. */
  get isUncertain(): boolean {
    return this.row[AT.uncertain] === "t";
  }

  /** It was held and has been released. Its rows are written, and only its effect is owed. */
  get isEffectOnly(): boolean {
    return this.row[AT.effectOnly] === "t";
  }

  /**
   * Aborts once somebody waits for this call to return, or its work is in vain: the member is ending
   * or has lost its lease, the call has timed out, or the group is paused or being moved.
   */
  get signal(): AbortSignal {
    return this.#call.signal;
  }

  /**
   * The message is then handled if and only if your transaction commits, whatever the handler does.
   * Commit that before the handler returns. If the member has lost its lease, the commit fails.
   */
  commitWithin(transaction: Transaction): Promise<void> {
    return this.#call.commitWithin(transaction, false);
  }
}

/** Deliveries in id order. If the handler throws, all of them have failed. */
export class Batch<T> implements Iterable<Delivery<T>> {
  readonly deliveries: readonly Delivery<T>[];
  /** @internal */
  readonly call: Call;

  /** @internal */
  constructor(deliveries: Delivery<T>[], call: Call) {
    this.deliveries = deliveries;
    this.call = call;
  }

  [Symbol.iterator](): Iterator<Delivery<T>> {
    return this.deliveries.values();
  }

  /** Fails one message, as if its own handler had thrown `failure`. */
  fail(delivery: Delivery<T>, failure: unknown): void {
    this.call.fail(delivery.row, asError(failure));
  }

  /** Whether an earlier message of its key has failed. Leave it out, as it comes again. */
  isHeldBack(delivery: Delivery<T>): boolean {
    return this.call.holdsBack(delivery.row);
  }

  /** As {@link Delivery.signal}. */
  get signal(): AbortSignal {
    return this.call.signal;
  }

  /** As {@link Delivery.commitWithin}, for all that are neither failed nor held back. */
  commitWithin(transaction: Transaction): Promise<void> {
    return this.call.commitWithin(transaction, true);
  }
}
