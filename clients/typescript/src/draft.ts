/** A message on its way into a stream. */

import type { Payloads } from "./codec.js";
import { RespoolError } from "./errors.js";
import { refuseUnknown } from "./settings.js";

const MAX_BYTES_AT_ONCE = 128 << 20;

/** All that a message can have besides its payload. */
export interface ProduceOptions {
  /** Messages with one key arrive in order. */
  key?: string;
  headers?: Record<string, string>;
  /** A repeat within the stream's window is dropped. */
  idempotencyKey?: string;
  subject?: string;
  /** By the database's clock. */
  delayMs?: number;
  deliverAt?: Date;
  /** Whether it replaces the delayed messages with its idempotency key, or else its key. */
  replace?: boolean;
}

/** One of the messages for `produceBatch`. */
export interface Draft<T> extends ProduceOptions {
  payload: T;
}

/** Messages as `respool.produce_batch` takes them. */
export interface Outgoing {
  json: string;
  canRepeat: boolean;
}

export async function outgoing<Input>(
  drafts: Iterable<Draft<Input>>,
  payloads: Payloads<unknown, Input>,
  traceHeaders: Record<string, string>,
): Promise<Outgoing> {
  const isTraced = "traceparent" in traceHeaders;
  const messages = [];
  let size = 0;
  for (const draft of drafts) {
    const { payload, key, headers, idempotencyKey, subject, delayMs, deliverAt, replace, ...rest } =
      draft;
    refuseUnknown("a message", rest);
    const message = {
      payload_base64: (await payloads.encode(payload)).toString("base64"),
      version: payloads.version,
      key,
      headers: isTraced && !headers?.traceparent ? { ...traceHeaders, ...headers } : headers,
      idempotency_key: idempotencyKey,
      subject,
      delay: delayMs === undefined ? undefined : `${(delayMs / 1000).toFixed(3)} seconds`,
      // JSON would write an invalid date as null, which means now.
      deliver_at: deliverAt && (deliverAt.toJSON() ?? "an invalid date"),
      replace,
    };
    size += message.payload_base64.length;
    if (size > MAX_BYTES_AT_ONCE) {
      const reason = "the messages of one call take more than about 90 MiB";
      throw new RespoolError("too_large", reason, "Produce fewer at once.");
    }
    messages.push(message);
  }
  return { json: JSON.stringify(messages), canRepeat: messages.every((it) => it.idempotency_key) };
}

export function tombstone(key: string): Outgoing {
  return { json: JSON.stringify([{ key, tombstone: true }]), canRepeat: false };
}
