/** A leased batch: which of its messages may start, and what has become of the others. */

import type { Row } from "../database.js";
import { AT, idOf } from "../message.js";
import { Delay, Stop, Uncertain, type Verdict, verdictOf } from "../outcomes.js";
import { Call, type Lane, type Origin, laneOf } from "./call.js";
import type { Options } from "./options.js";

/** What has not started by then is given back, so that no message waits long for a slow one. */
const START_WITHIN_MS = 200;

/** What the database has yet to be told. */
export interface Report {
  handled: number[];
  others: Verdict[];
  /** Each is among the others as a failure, which counts unless its transaction has committed. */
  pledged: Call[];
}

export class LeasedBatch {
  readonly startUntil = performance.now() + START_WITHIN_MS;
  readonly running = new Set<Call>();
  /** The messages that are neither reported nor given back. */
  inHand: number;
  isClosed = false;
  /** Its lease is gone, so nothing can be reported. */
  isLost = false;
  hasStopped = false;
  /** The size of a call that failed as a whole. */
  failedSize?: number;
  calls = 0;
  msInCalls = 0;
  #report: Report = { handled: [], others: [], pledged: [] };
  #unresolved = 0;
  readonly #isBatch: boolean;
  readonly #isInSequence: boolean;
  readonly #blocked = new Set<Lane>();
  readonly #ready: Row[][] = [];
  readonly #behind = new Map<Lane, Row[]>();

  constructor(
    readonly origin: Origin,
    rows: Row[],
    options: Options,
  ) {
    this.inHand = rows.length;
    this.#isBatch = options.batchSize !== undefined;
    this.#isInSequence = this.#isBatch || options.concurrency === 1;
    for (const row of rows) {
      const last = this.#ready.at(-1);
      const followers = this.#isInSequence ? undefined : this.#behind.get(laneOf(row));
      // A message that has failed before runs alone, so that it brings no others down again.
      if (this.#isBatch && row[AT.attempt] === "1" && last?.[0]?.[AT.attempt] === "1") {
        last.push(row);
      } else if (followers) {
        followers.push(row);
      } else {
        this.#ready.push([row]);
        if (!this.#isInSequence) {
          this.#behind.set(laneOf(row), []);
        }
      }
    }
  }

  /** How many more calls could start side by side. */
  startable(): number {
    if (!this.#isInSequence) {
      return this.#ready.length;
    }
    return this.running.size + this.#unresolved > 0 ? 0 : Math.min(this.#ready.length, 1);
  }

  take(): Call | undefined {
    while (this.startable() > 0 && !this.hasStopped && performance.now() < this.startUntil) {
      let rows = this.#ready.shift() ?? [];
      if (this.#blocked.size > 0) {
        this.#giveBack(rows.filter((row) => this.#blocked.has(laneOf(row))));
        rows = rows.filter((row) => !this.#blocked.has(laneOf(row)));
      }
      if (rows.length > 0) {
        const call = new Call(this.origin, rows, this.#isBatch);
        this.running.add(call);
        return call;
      }
    }
    return undefined;
  }

  finish(call: Call, failure?: Error): void {
    call.hasReturned = true;
    if (!call.isAbandoned) {
      this.#conclude(call, failure);
    }
  }

  /** Fails the calls that have run for too long, and says how many. */
  timeOut(startedBefore: number): number {
    const late = [...this.running].filter((call) => call.startedAt < startedBefore);
    for (const call of late) {
      call.isAbandoned = true;
      this.#conclude(call, new Uncertain("the handler timed out"));
      call.windDown();
    }
    return late.length;
  }

  windDown(): void {
    this.origin.isWindingDown = true;
    this.running.forEach((call) => call.windDown());
  }

  #conclude(call: Call, failure: Error | undefined): void {
    this.running.delete(call);
    this.calls += 1;
    this.msInCalls += performance.now() - call.startedAt;
    if (!failure && !call.failures && !call.isPledged) {
      call.rows.forEach((row) => this.#succeed(row));
      return;
    }

    for (const row of call.rows) {
      const own = call.failures?.get(idOf(row));
      if (call.holdsBack(row)) {
        this.#giveBack([row], { uncertain: true });
      } else if (own) {
        this.#fail(row, own);
        this.#block(row);
      }
    }
    const successes = call.successes();
    if (call.isPledged && successes.length > 0) {
      this.#unresolved += 1;
      this.#report.pledged.push(call);
      failure ??= new Uncertain("the handler's transaction did not commit");
    }
    if (!failure) {
      successes.forEach((row) => this.#succeed(row));
      return;
    }
    const isOfAll = successes.length === 1 || failure instanceof Delay || failure instanceof Stop;
    if (isOfAll && !call.wasCutShortBy(failure)) {
      // Nobody knows how far a batch got.
      successes.forEach((row) => this.#fail(row, failure, { uncertain: call.rows.length > 1 }));
    } else {
      // Nobody knows which is at fault until it runs alone, nor how far the call got.
      this.#giveBack(successes, { uncertain: true });
    }
    if (!call.isPledged) {
      this.#blockAll(successes);
    }
  }

  #succeed(row: Row): void {
    this.#report.handled.push(idOf(row));
    this.#goOn(row);
  }

  #fail(row: Row, failure: Error, { uncertain = false } = {}): void {
    this.hasStopped ||= failure instanceof Stop;
    const verdict = verdictOf(idOf(row), failure);
    this.#report.others.push(uncertain ? { ...verdict, uncertain } : verdict);
  }

  #giveBack(rows: Row[], { uncertain = false } = {}): void {
    this.#report.others.push(...rows.map((row) => ({ id: idOf(row), give_back: true, uncertain })));
  }

  #goOn(row: Row): void {
    const next = this.#isInSequence ? undefined : this.#behind.get(laneOf(row))?.shift();
    if (next) {
      this.#ready.unshift([next]);
    }
  }

  /** The database decides when the rest of the lane may run. */
  #block(row: Row): void {
    this.#blocked.add(laneOf(row));
    this.#giveBack(this.#behind.get(laneOf(row))?.splice(0) ?? []);
  }

  /** For the messages of a call that has failed as a whole. */
  #blockAll(rows: Row[]): void {
    this.failedSize = rows.length > 1 ? rows.length : this.failedSize;
    rows.forEach((row) => this.#block(row));
  }

  /** Gives back all that has not started. */
  close(): void {
    this.isClosed = true;
    this.#giveBack(this.#ready.splice(0).flat());
    this.#behind.forEach((followers) => this.#giveBack(followers.splice(0)));
  }

  /** One that is due. While more can start, only a pledge cannot wait. */
  takeReport(): Report | undefined {
    const report = this.#report;
    const isDone = this.running.size + this.#ready.length === 0;
    const isDue = this.isClosed || isDone || report.pledged.length > 0;
    if (!isDue || report.handled.length + report.others.length === 0) {
      return undefined;
    }
    this.#report = { handled: [], others: [], pledged: [] };
    return report;
  }

  /** Takes in which messages the handlers' own transactions have committed. */
  resolve(report: Report, committed: Set<number>): void {
    this.inHand -= report.handled.length + report.others.length;
    this.#unresolved -= report.pledged.length;
    for (const successes of report.pledged.map((call) => call.successes())) {
      if (successes.some((row) => committed.has(idOf(row)))) {
        successes.forEach((row) => this.#goOn(row));
      } else {
        this.#blockAll(successes);
      }
    }
  }
}
