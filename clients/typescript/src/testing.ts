/** Deliveries and batches with any flags, to test a handler with no database. */

import { Batch, Delivery } from "./delivery.js";
import { Call } from "./member/call.js";
import { Schema } from "./schema.js";

/** What a delivery is to show. Whatever is left out is as in a first delivery. */
export type DeliveryOptions = Partial<
  Omit<Delivery<unknown>, "payload" | "share" | "signal" | "commitWithin" | "row" | "call">
> & { isWindingDown?: boolean };

/** Its `commitWithin` runs no SQL. */
export function delivery<T>(payload: T, options: DeliveryOptions = {}): Delivery<T> {
  const { stream = "stream", group = "group", isWindingDown = false } = options;
  const values = [
    options.id ?? 1,
    "",
    options.version,
    options.isTombstone ?? false,
    options.key,
    0,
    (options.time ?? new Date()).getTime() / 1000,
    JSON.stringify(options.headers ?? {}),
    options.idempotencyKey,
    options.subject,
    undefined,
    options.attempt ?? 1,
    options.isRepeat ?? false,
    options.effectsAllowed ?? true,
    options.isUncertain ?? false,
    options.isEffectOnly ?? false,
    options.lastError,
  ];
  const row = values.map((value) => {
    if (typeof value === "boolean") {
      return value ? "t" : "f";
    }
    return value === undefined ? null : String(value);
  });
  const origin = { stream, group, schema: new Schema(), isWindingDown };
  return new Delivery(row, payload, new Call(origin, [row], false));
}

/** A batch whose ids count from 1. */
export function batch<T>(deliveries: [Delivery<T>, ...Delivery<T>[]]): Batch<T> {
  const numbered = deliveries.map(({ row, payload }, index) => ({
    row: [String(index + 1), ...row.slice(1)],
    payload,
  }));
  const rows = numbered.map(({ row }) => row);
  const call = new Call(deliveries[0].call.origin, rows, true);
  return new Batch(
    numbered.map(({ row, payload }) => new Delivery(row, payload, call)),
    call,
  );
}

/** What the handler has passed to `fail`, by id. */
export function failures(given: Batch<unknown>): Map<number, Error> {
  return new Map(given.call.failures);
}

export function hasCommittedWithin(given: Delivery<unknown> | Batch<unknown>): boolean {
  return given.call.isPledged;
}
