/** A message as it is read. */

import type { Payloads } from "./codec.js";
import type { Row } from "./database.js";
import { RespoolError, textOf } from "./errors.js";

export const COLUMNS =
  "id, encode(payload_bytes, 'base64'), version, tombstone, key, share, " +
  "date_part('epoch', time), nullif(headers, '{}'), idempotency_key, subject";

/** The place of each column in a row. Those from `lane` on are a delivery's. */
export const AT = {
  id: 0,
  bytes: 1,
  version: 2,
  tombstone: 3,
  key: 4,
  share: 5,
  time: 6,
  headers: 7,
  idempotencyKey: 8,
  subject: 9,
  lane: 10,
  attempt: 11,
  repeat: 12,
  effects: 13,
  uncertain: 14,
  effectOnly: 15,
  lastError: 16,
} as const;

export function idOf(row: Row): number {
  return Number(row[AT.id]);
}

/** One message. It keeps the row that it came in, since most handlers read little of it. */
export class Message<T> {
  /** Its number in the stream. */
  readonly id: number;
  /** Decoded. `null` for a tombstone. */
  readonly payload: T;
  readonly #row: Row;

  /** @internal */
  constructor(row: Row, payload: T) {
    this.id = idOf(row);
    this.payload = payload;
    this.#row = row;
  }

  /** @internal */
  get row(): Row {
    return this.#row;
  }

  get key(): string | undefined {
    return this.#row[AT.key] ?? undefined;
  }

  get share(): number {
    return Number(this.#row[AT.share]);
  }

  /** When it was produced, but never before the previous message. */
  get time(): Date {
    return new Date(Number(this.#row[AT.time]) * 1000);
  }

  get headers(): Record<string, string> {
    return JSON.parse(this.#row[AT.headers] ?? "{}") as Record<string, string>;
  }

  get idempotencyKey(): string | undefined {
    return this.#row[AT.idempotencyKey] ?? undefined;
  }

  get subject(): string | undefined {
    return this.#row[AT.subject] ?? undefined;
  }

  /** The version in which its payload is stored, if its producer stated one. */
  get version(): number | undefined {
    return Number(this.#row[AT.version]) || undefined;
  }

  /** Whether it deletes its key's value. */
  get isTombstone(): boolean {
    return this.#row[AT.tombstone] === "t";
  }
}

/** Throws whatever decoding does: see {@link undecodable}. */
export function payloadOf<T>(row: Row, payloads: Payloads<T>): T | Promise<T> {
  if (row[AT.tombstone] === "t") {
    return null as T;
  }
  return payloads.decode(Buffer.from(row[AT.bytes] ?? "", "base64"), Number(row[AT.version] ?? 1));
}

export function undecodable(row: Row, error: unknown): RespoolError {
  const reason = `message ${idOf(row)} does not decode: ${textOf(error)}`;
  return new RespoolError("undecodable", reason, "Read it as bytes, or mend the schema.");
}

export async function readMessage<T>(row: Row, payloads: Payloads<T>): Promise<Message<T>> {
  const version = Number(row[AT.version] ?? 1);
  if (version > (payloads.maxVersion ?? Infinity)) {
    const reason = `message ${idOf(row)} has payload version ${version}, which this code lacks`;
    throw new RespoolError("version_unknown", reason, "Run code that knows it.");
  }
  try {
    return new Message(row, await payloadOf(row, payloads));
  } catch (error) {
    throw undecodable(row, error);
  }
}
