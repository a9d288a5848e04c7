/**
 * A member's own loop. It leases batches, starts slots and reports outcomes. Ordering, retries,
 * outages and fencing are the database's.
 */

import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Worker } from "node:worker_threads";

import { type Database, ignore } from "../database.js";
import { DELIVERY_COLUMNS } from "../delivery.js";
import { RespoolError } from "../errors.js";
import { asError } from "../outcomes.js";
import type { Router } from "../router.js";
import { arrayOf } from "./call.js";
import { LeasedBatch, type Report } from "./leased.js";
import { listen } from "./listener.js";
import { type Consumed, MAX_AT_ONCE, type Options } from "./options.js";
import type { News, Orders } from "./renewal.js";
import type { Runner } from "./runner.js";

const POLL_EVERY_MS = 100;
const IDLE_CHECK_EVERY_MS = 250;
/** A batch of quick messages is about this much work. Slower ones are leased as slots come free. */
const BATCH_LASTS_MS = 100;
const SLOW_FROM_MS = 20;
/** The shortest lease. A batch that took longer to arrive is renewed before it starts. */
const SURELY_LEASED_MS = 300;
/** How long a member that is ending waits for a database that is out of reach. */
const LAST_WAIT_MS = 5000;
const SIGNALS = ["SIGTERM", "SIGINT"] as const;

interface Open {
  batch: LeasedBatch;
  id: string;
  database: Database;
  /** One whose answer was lost. Sending it again changes nothing. */
  unsent?: Report;
}

export class Member {
  readonly #consumed: Consumed = { handled: 0, failed: 0 };
  readonly #renewal = new Worker(new URL("renewal.js", import.meta.url), { execArgv: [] });
  #open: Open[] = [];
  #freeSlots: number;
  #isEnding = false;
  #error?: Error;
  #hasNews = false;
  #wake = ignore;
  #leaseAt = 0;
  #notBefore = 0;
  #idleCheckAt = 0;
  #pauseMs = 0;
  #wasWoken = false;
  #unreachableSince?: number;
  #msACall = SLOW_FROM_MS;
  #batchSize?: number;

  constructor(
    private readonly router: Router,
    private readonly stream: string,
    private readonly group: string,
    private readonly maxVersion: number | null,
    private readonly options: Options,
    private readonly runner: Runner<unknown>,
  ) {
    this.#freeSlots = options.concurrency;
    this.#batchSize = options.batchSize;
  }

  async run(): Promise<Consumed> {
    const ended = new AbortController();
    const end = () => this.#end();
    // Only once: a second signal is for the impatient.
    const signals = this.options.handleSignals ? SIGNALS : [];
    signals.forEach((name) => process.once(name, end));
    this.options.signal?.addEventListener("abort", end, { signal: ended.signal });
    this.#isEnding = this.options.signal?.aborted ?? false;
    try {
      await once(this.#renewal, "message");
      this.#renewal.on("message", (news: News) => this.#takeNews(news));
      this.#renewal.on("error", (error) => this.#end(asError(error)));
      void listen(this.router, this.stream, () => this.#tell({ isWakeUp: true }), ended.signal);
      await this.#serve();
      // If this fails, the lease runs out instead.
      await this.#database()
        .query("CALL respool.leave_group($1, $2, $3)", this.#names())
        .catch(ignore);
    } finally {
      signals.forEach((name) => process.off(name, end));
      ended.abort();
      await this.#renewal.terminate();
    }
    if (this.#error) {
      throw this.#error;
    }
    return this.#consumed;
  }

  async #serve(): Promise<void> {
    while (!this.#isEnding || this.#open.length > 0) {
      try {
        await this.#turn();
        this.#unreachableSince = undefined;
      } catch (error) {
        await this.#takeError(asError(error));
      }
      await this.#wait();
    }
  }

  #database(): Database {
    return this.router.databaseOf(this.stream);
  }

  #names(): string[] {
    return [this.stream, this.group, this.options.name];
  }

  #end(error?: Error): void {
    this.#error ??= error;
    if (!this.#isEnding) {
      this.#isEnding = true;
      this.#tell();
    }
  }

  #tell({ isWakeUp = false } = {}): void {
    this.#wasWoken ||= isWakeUp;
    this.#hasNews = true;
    this.#wake();
  }

  #takeNews({ batchId, isLost, windDown }: News): void {
    for (const held of this.#open) {
      // For one with no call running, its report will tell.
      if (isLost && held.id === batchId && held.batch.running.size > 0) {
        this.#lose(held);
      } else if (windDown) {
        held.batch.windDown();
      }
    }
  }

  async #turn(): Promise<void> {
    this.#open.forEach((held) => this.#schedule(held));
    for (const held of this.#open) {
      await this.#report(held);
      this.#schedule(held);
    }
    if (this.#consumed.handled >= this.options.maxMessages) {
      this.#end();
    }
    if (this.#mayLease() && performance.now() >= Math.max(this.#leaseAt, this.#notBefore)) {
      await this.#lease();
    }
  }

  async #takeError(error: Error): Promise<void> {
    const now = performance.now();
    const mayPass = this.router.mayPass(error);
    if (this.#unreachableSince === undefined && mayPass) {
      this.router.first.warn(`a member of ${this.group} cannot go on for now: ${error.message}`);
    }
    this.#unreachableSince ??= now;
    const hasGivenUp = this.#isEnding && now > this.#unreachableSince + LAST_WAIT_MS;
    if (!mayPass || hasGivenUp) {
      this.#end(error);
    }
    if (hasGivenUp) {
      this.#open.forEach((held) => this.#lose(held));
    }
    await sleep(Math.min(20 + (now - this.#unreachableSince) / 4, 500));
    this.#leaseAt = 0;
  }

  /** Until there is news, or something is due. */
  async #wait(): Promise<void> {
    this.#orderRenewal();
    const now = performance.now();
    const wakeAt = Math.min(
      now + POLL_EVERY_MS,
      this.#mayLease() ? Math.max(this.#leaseAt, this.#notBefore) : Infinity,
      ...this.#open.map(({ batch }) => (batch.isClosed ? Infinity : batch.startUntil)),
    );
    if (!this.#hasNews && (!this.#isEnding || this.#open.length > 0)) {
      let timer;
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
        timer = setTimeout(resolve, Math.max(wakeAt - now, 0));
      });
      clearTimeout(timer);
    }
    this.#leaseAt = this.#hasNews ? 0 : this.#leaseAt;
    this.#hasNews = false;
  }

  #orderRenewal(): void {
    const { url, schema } = this.#database();
    const batchIds = this.#kept().map((held) => held.id);
    const orders: Orders = {
      url,
      schema: schema.name,
      batchIds,
      forMs: this.options.timeoutMs + 1000,
    };
    this.#renewal.postMessage(orders);
  }

  /** All that a batch needs of the member but for the database. */
  #schedule(held: Open): void {
    const { batch } = held;
    if (held.database !== this.#database()) {
      this.#lose(held);
    }
    this.#freeSlots += batch.timeOut(performance.now() - this.options.timeoutMs);
    if (batch.hasStopped) {
      this.#end();
    }
    if (this.#isEnding) {
      batch.windDown();
    }

    const isOver = this.#isEnding || performance.now() >= batch.startUntil;
    for (
      let slots = isOver ? 0 : Math.min(batch.startable(), this.#freeSlots);
      slots > 0;
      slots--
    ) {
      this.#freeSlots -= 1;
      void this.runner.runSlot(batch).then((isFree) => {
        this.#freeSlots += Number(isFree);
        this.#tell();
      });
    }
    const isIdling = this.#freeSlots > 0 && batch.startable() === 0 && batch.running.size > 0;
    if (!batch.isClosed && (isOver || (isIdling && this.#isSlow()))) {
      batch.close();
    }
    if (batch.running.size === 0 && (batch.isLost || batch.inHand === 0)) {
      this.#open = this.#open.filter((other) => other !== held);
      this.#noteSpeed(batch);
    }
  }

  async #report(held: Open): Promise<void> {
    const report = held.batch.isLost ? undefined : (held.unsent ??= held.batch.takeReport());
    if (!report) {
      return;
    }
    const answer = await this.#about(held, "CALL respool.finish_messages($1, $2, $3)", [
      arrayOf(report.handled.sort((one, other) => one - other)),
      JSON.stringify(report.others),
    ]);
    if (answer === undefined) {
      return;
    }
    const committed = new Set(answer?.match(/\d+/g)?.map(Number));
    held.unsent = undefined;
    held.batch.resolve(report, committed);
    const others = report.others.filter(({ id }) => !committed.has(id));
    this.#consumed.handled += report.handled.length + report.others.length - others.length;
    this.#consumed.failed += others.filter(({ error }) => error !== undefined).length;
    this.#leaseAt = this.#notBefore = 0;
  }

  /** A call that takes the batch's id first. `undefined` if the batch turns out to be lost. */
  async #about(held: Open, sql: string, values: string[]): Promise<string | null | undefined> {
    try {
      return await held.database.value(sql, [held.id, ...values]);
    } catch (error) {
      if (this.router.mayPass(error)) {
        throw error;
      }
      this.#lose(held);
      if (!(error instanceof RespoolError && ["lease_lost", "forked"].includes(error.code))) {
        throw error;
      }
      held.database.warn(`a member of ${this.group} has lost a batch: ${error.reason}`);
      return undefined;
    }
  }

  #lose({ batch }: Open): void {
    batch.isLost = true;
    batch.close();
    batch.windDown();
  }

  #isSlow(): boolean {
    return this.#batchSize !== undefined || this.#msACall >= SLOW_FROM_MS;
  }

  #noteSpeed({ calls, msInCalls, failedSize }: LeasedBatch): void {
    if (calls > 0) {
      // Quick to slow down and slow to speed up, since handing messages back costs more.
      this.#msACall = Math.max(msInCalls / calls, Math.min(this.#msACall, 1000) / 4, 0.001);
    }
    if (this.#batchSize && this.options.batchSize) {
      const doubled = Math.min(this.#batchSize * 2, this.options.batchSize);
      this.#batchSize = failedSize ? Math.floor(failedSize / 2) : doubled;
    }
  }

  #kept(): Open[] {
    return this.#open.filter((held) => !held.batch.isLost);
  }

  /** How many more messages it may lease. */
  #quota(): number {
    const inHand = this.#kept().reduce((sum, held) => sum + held.batch.inHand, 0);
    return this.options.maxMessages - this.#consumed.handled - inHand;
  }

  #mayLease(): boolean {
    const isFree = this.#freeSlots > 0 && this.#open.every((held) => held.batch.isClosed);
    return isFree && !this.#isEnding && this.#quota() > 0;
  }

  #size(): number {
    const quick = (this.options.concurrency * BATCH_LASTS_MS) / this.#msACall;
    const size = this.#isSlow() ? (this.#batchSize ?? this.#freeSlots) : quick;
    return Math.ceil(Math.min(size, this.#quota(), MAX_AT_ONCE));
  }

  async #lease(): Promise<void> {
    const [database, sentAt] = [this.#database(), performance.now()];
    const wasWoken = this.#wasWoken;
    this.#wasWoken = false;
    const id = await database.value("CALL respool.lease_batch($1, $2, $3, $4, NULL, $5, $6)", [
      ...this.#names(),
      this.#size(),
      this.maxVersion,
      arrayOf(this.#kept().map((held) => held.id)),
    ]);
    if (!id) {
      return this.#rest(wasWoken);
    }
    let rows;
    try {
      const messages = `SELECT ${DELIVERY_COLUMNS} FROM respool.batch_messages($1, parse_json => false)`;
      rows = await database.query(messages, [id]);
      // After a freeze, another member may have these messages by now.
      if (performance.now() - sentAt > SURELY_LEASED_MS / 3) {
        await database.query("CALL respool.renew_batch($1)", [id]);
      }
    } catch (error) {
      if (error instanceof RespoolError && error.code === "lease_lost") {
        return;
      }
      throw error;
    }
    const { stream, group } = this;
    const origin = { stream, group, schema: database.schema, batchId: id, isWindingDown: false };
    const held = { batch: new LeasedBatch(origin, rows, this.options), id, database };
    this.#open.push(held);
    this.#pauseMs = 0;
    // Before a handler has the chance to block.
    this.#orderRenewal();
    this.#schedule(held);
  }

  async #rest(wasWoken: boolean): Promise<void> {
    const now = performance.now();
    this.#leaseAt = now + POLL_EVERY_MS * (0.8 + Math.random() / 5);
    // Each wake-up in vain lengthens the pause, or a message would cost every member a call.
    if (wasWoken) {
      this.#pauseMs = Math.min(Math.max(this.#pauseMs * 2, 1), POLL_EVERY_MS);
    }
    this.#notBefore = now + this.#pauseMs * (0.5 + Math.random() / 2);
    if (this.options.untilIdle && this.#open.length === 0 && now >= this.#idleCheckAt) {
      this.#idleCheckAt = now + IDLE_CHECK_EVERY_MS;
      const check = "CALL respool.check_idle($1, $2, $3)";
      if ((await this.#database().value(check, this.#names())) === "t") {
        this.#end();
      }
    }
  }
}
