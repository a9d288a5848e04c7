/** A consumer group. */

import type { Payloads } from "./codec.js";
import type { Batch, Delivery } from "./delivery.js";
import { Member } from "./member/member.js";
import { type ConsumeOptions, type Consumed, type Options, checked } from "./member/options.js";
import { Runner } from "./member/runner.js";
import type { Router } from "./router.js";
import { type GroupChanges, type GroupSettings, settingsJson } from "./settings.js";
import type { OpenTelemetry } from "./trace.js";

/** A group at one moment. */
export interface GroupStatus {
  unread: number;
  oldestUnreadTime?: Date;
  /** Messages that wait until an earlier one of their key is through, or for newer code. */
  waiting: number;
  retrying: number;
  dead: number;
  /** Messages whose effects may or may not have happened. */
  held: number;
  /** Messages that retention removed before the group had read them. */
  lost: number;
  haltedShares: number;
  awaitsVersion?: number;
  members: number;
  /** How many members take a dependency to be down. */
  backingOff: number;
  paused: boolean;
  beingMoved: boolean;
}

/** What the handles of one client share. */
export interface Shared {
  router: Router;
  openTelemetry?: OpenTelemetry;
}

/** It gets every message of its stream at least once, and each key's in order. */
export class Group<T> {
  readonly stream: string;
  readonly name: string;
  readonly #shared: Shared;
  readonly #payloads: Payloads<T>;

  /** @internal */
  constructor(shared: Shared, stream: string, name: string, payloads: Payloads<T>) {
    this.stream = stream;
    this.name = name;
    this.#shared = shared;
    this.#payloads = payloads;
  }

  /**
   * Creates the group unless it exists, and says whether it did. Call it at every start. Stored
   * settings win over those given here, except that `effects: "one-way"` takes effect.
   */
  async register(settings: GroupSettings = {}): Promise<boolean> {
    return (await this.#change("SELECT respool.create_group($1, $2, $3)", settings)) === "t";
  }

  /** Changes stored settings. Live members pick them up. */
  async configure(changes: GroupChanges): Promise<void> {
    await this.#change("SELECT respool.set_group($1, $2, $3)", changes);
  }

  #change(sql: string, settings: GroupSettings): Promise<string | null> {
    const values = [this.stream, this.name, settingsJson(settings)];
    return this.#shared.router.call(this.stream, (there) => there.valueAlone(sql, values));
  }

  async status(): Promise<GroupStatus> {
    const json = await this.#shared.router.call(this.stream, async (there) => {
      await there.query("CALL respool.drain($1)", [this.stream]);
      const status = "SELECT jsonb_strip_nulls(to_jsonb(s)) FROM respool.group_status($1, $2) s";
      return there.value(status, [this.stream, this.name]);
    });
    const camelCase = (name: string) => name.replace(/_./g, (it) => it.slice(1).toUpperCase());
    const entries = Object.entries(JSON.parse(json ?? "") as object).map(
      ([name, value]: [string, unknown]) => [
        camelCase(name),
        typeof value === "string" ? new Date(value) : value,
      ],
    );
    return Object.fromEntries(entries) as GroupStatus;
  }

  /**
   * Joins the group, and calls `handler` for each message.
   *
   * A message is handled if the call resolves, and retried if it throws. `GiveUp`, `Delay`,
   * `Uncertain` and `Stop` ask for something else. It runs until SIGTERM or SIGINT, unless an option
   * ends it sooner, and then lets the calls in hand finish.
   */
  async consume(
    handler: (delivery: Delivery<T>) => unknown,
    options: ConsumeOptions = {},
  ): Promise<Consumed> {
    return this.#run(handler, checked(options));
  }

  /** The same with up to `size` messages per call. Calls at once have no key in common. */
  async consumeBatches(
    size: number,
    handler: (batch: Batch<T>) => unknown,
    options: ConsumeOptions = {},
  ): Promise<Consumed> {
    return this.#run(handler, checked(options, size));
  }

  #run(handler: (argument: never) => unknown, options: Options): Promise<Consumed> {
    const { router, openTelemetry } = this.#shared;
    const runner = new Runner(handler, this.#payloads, openTelemetry);
    const { maxVersion } = this.#payloads;
    return new Member(router, this.stream, this.name, maxVersion, options, runner).run();
  }
}
