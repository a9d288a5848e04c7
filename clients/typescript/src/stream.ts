/** A stream. */

import type { Payloads } from "./codec.js";
import type { Row, Value } from "./database.js";
import { type Draft, type ProduceOptions, type Outgoing, outgoing, tombstone } from "./draft.js";
import { Group, type Shared } from "./group.js";
import { COLUMNS, type Message, idOf, readMessage } from "./message.js";
import { type StreamSettings, refuseUnknown, settingsJson } from "./settings.js";
import { currentHeaders } from "./trace.js";
import { type Transaction, runWithin } from "./transactions.js";

const PAGE = 200;

export interface Within {
  /** Your own transaction. It then takes effect if that commits, and not at all otherwise. */
  within?: Transaction;
}

/** A named log of messages, or a queue. It takes payloads of type `Input`, and gives `T`. */
export class Stream<T, Input = T> {
  readonly name: string;
  readonly #shared: Shared;
  readonly #payloads: Payloads<T, Input>;

  /** @internal */
  constructor(shared: Shared, name: string, payloads: Payloads<T, Input>) {
    this.name = name;
    this.#shared = shared;
    this.#payloads = payloads;
  }

  /**
   * Creates the stream unless it exists, and says whether it did. Call it at every start. It also
   * installs the schema if that is missing. Stored settings win over those given here.
   */
  register(settings: StreamSettings = {}): Promise<boolean> {
    const { router } = this.#shared;
    return router.call(this.name, async () => {
      const database = await router.databaseForNew(this.name);
      if (!(await database.isInstalled())) {
        await database.install({ upgrade: false });
      }
      const values = [this.name, settingsJson(settings)];
      return (await database.valueAlone("SELECT respool.create_stream($1, $2)", values)) === "t";
    });
  }

  /** Changes stored settings. */
  async configure(changes: StreamSettings): Promise<void> {
    const [change, values] = [
      "SELECT respool.set_stream($1, $2)",
      [this.name, settingsJson(changes)],
    ];
    await this.#shared.router.call(this.name, (there) => there.valueAlone(change, values));
  }

  group(name: string): Group<T> {
    return new Group(this.#shared, this.name, name, this.#payloads);
  }

  produce(payload: Input, { within, ...options }: ProduceOptions & Within = {}): Promise<void> {
    return this.produceBatch([{ ...options, payload }], { within });
  }

  /** Produces all of the drafts in order, or none of them. */
  async produceBatch(drafts: Iterable<Draft<Input>>, options: Within = {}): Promise<void> {
    const traceHeaders = currentHeaders(this.#shared.openTelemetry);
    await this.#send(await outgoing(drafts, this.#payloads, traceHeaders), options);
  }

  /** Deletes the key's latest value. */
  produceTombstone(key: string, options: Within = {}): Promise<void> {
    return this.#send(tombstone(key), options);
  }

  async #send({ json, canRepeat }: Outgoing, { within, ...rest }: Within): Promise<void> {
    refuseUnknown("the options", rest);
    const values = [this.name, json];
    if (within) {
      return this.#runWithin(within, "SELECT respool.produce_batch(?, ?::jsonb)", values);
    }
    const produce = "CALL respool.produce_now($1, $2)";
    await this.#shared.router.call(this.name, (there) => there.query(produce, values), canRepeat);
  }

  /** Cancels the delayed messages with that key, or the one with that idempotency key. */
  async cancelDelayed(
    which: Pick<ProduceOptions, "key" | "idempotencyKey"> & Within,
  ): Promise<void> {
    const { key = null, idempotencyKey = null, within, ...rest } = which;
    refuseUnknown("the options", rest);
    const values = [this.name, key, idempotencyKey];
    if (within) {
      return this.#runWithin(within, "SELECT respool.cancel_delayed(?, ?, ?)", values);
    }
    const cancel = "SELECT respool.cancel_delayed($1, $2, $3)";
    await this.#shared.router.call(this.name, (there) => there.query(cancel, values));
  }

  #runWithin(within: Transaction, sql: string, values: (string | null)[]): Promise<void> {
    return runWithin(within, { sql: this.#shared.router.first.schema.qualify(sql), values });
  }

  /** The messages from `start` up to the head, with no group. It stores no position. */
  async *read(
    start = "earliest",
    { subject = [] }: { subject?: string | string[] } = {},
  ): AsyncGenerator<Message<T>> {
    const patterns = "nullif(ARRAY(SELECT json_array_elements_text($3)), '{}')";
    const read = `SELECT ${COLUMNS} FROM respool.read($1, $2, ${PAGE}, ${patterns})`;
    for (let position: string | undefined = start; position;) {
      const rows = await this.#drainAndQuery(read, [position, JSON.stringify([subject].flat())]);
      for (const row of rows) {
        yield await readMessage(row, this.#payloads);
      }
      const last: Row | undefined = rows[PAGE - 1];
      position = last && `id:${idOf(last) + 1}`;
    }
  }

  /** The key's latest message, unless it has none or that is a tombstone. */
  async latest(key: string): Promise<Message<T> | undefined> {
    return (await this.#latest(key)).get(key);
  }

  /** The latest message of every key that has a value. */
  latestOfEach(): Promise<Map<string, Message<T>>> {
    return this.#latest(null);
  }

  async #latest(key: string | null): Promise<Map<string, Message<T>>> {
    const latest = `SELECT ${COLUMNS} FROM respool.latest($1, $2), CAST(false AS boolean) tombstone`;
    const rows = await this.#drainAndQuery(latest, [key]);
    const messages = await Promise.all(rows.map((row) => readMessage(row, this.#payloads)));
    return new Map(messages.map((message) => [message.key ?? "", message]));
  }

  #drainAndQuery(sql: string, values: Value[]): Promise<Row[]> {
    return this.#shared.router.call(this.name, async (there) => {
      await there.query("CALL respool.drain($1)", [this.name]);
      return there.query(sql, [this.name, ...values]);
    });
  }
}
