/** Which of a client's databases each stream lives in, and trying again there. */

import { setTimeout as sleep } from "node:timers/promises";

import { type Database, ignore } from "./database.js";
import { RespoolError, Unanswered } from "./errors.js";

const SURVEY_EVERY_MS = 500;
/** How long a call waits for a database that is out of reach, or for a failover. */
const PATIENCE_MS = 30_000;

interface Route {
  term: number;
  /** It rises with the term, and within one once its primary has been replaced. */
  rank: number;
  home: Site;
  proof: string;
}

interface Site {
  database: Database;
  routes: Map<string, Route>;
  fault?: RespoolError;
}

/**
 * With two databases, each is asked twice a second where its streams live. A database's last answer
 * counts while it is down, so an outdated primary is never used again. One that answers is fenced.
 */
export class Router {
  readonly #first: Site;
  readonly #second?: Site;
  readonly #sites: Site[];
  #isClosed = false;

  constructor(
    readonly first: Database,
    second?: Database,
  ) {
    this.#first = { database: first, routes: new Map() };
    this.#second = second && { database: second, routes: new Map() };
    this.#sites = this.#second ? [this.#first, this.#second] : [this.#first];
  }

  get databases(): Database[] {
    return this.#sites.map((site) => site.database);
  }

  /** Throws unless some database answers. */
  async meet(): Promise<void> {
    const meet = async (site: Site) => {
      try {
        if ((await site.database.isInstalled()) && this.#second) {
          await this.#survey(site);
        }
      } catch (error) {
        if (!(error instanceof RespoolError && error.isTransient)) {
          throw error;
        }
        site.fault = error;
      }
    };
    await Promise.all(this.#sites.map(meet));
    if (this.#first.fault && this.#sites.every((site) => site.fault)) {
      throw this.#first.fault;
    }
    for (const site of this.#second ? this.#sites : []) {
      // Now, since a program may end before the next survey.
      await this.#fenceOutdated(site);
      void this.#keepSurveying(site);
    }
  }

  databaseOf(stream: string): Database {
    if (!this.#second) {
      return this.first;
    }
    // One that nobody has told of may live in a database that does not answer.
    return (this.#known(stream) ?? this.#sites.find((site) => site.fault) ?? this.#main()).database;
  }

  /** To create a stream, both databases must say that they do not have it. */
  async databaseForNew(stream: string): Promise<Database> {
    if (this.#second && !this.#known(stream)) {
      await Promise.allSettled(this.#sites.map((site) => this.#survey(site)));
      const fault = this.#first.fault ?? this.#second.fault;
      if (fault && !this.#known(stream)) {
        throw fault;
      }
    }
    return this.databaseOf(stream);
  }

  #known(stream: string): Site | undefined {
    const [one, other] = this.#sites.map((site) => site.routes.get(stream));
    if (!one || !other || one.rank !== other.rank) {
      return ((one?.rank ?? -1) > (other?.rank ?? -1) ? one : other)?.home;
    }
    // Of two that disagree within one term, the first URL wins.
    return one.home === other.home ? one.home : this.#first;
  }

  /** Where new streams go: the first database, until all its streams have left it. */
  #main(): Site {
    const streams = this.#sites.flatMap((site) => [...site.routes.keys()]);
    const haveLeft = streams.length > 0 && streams.every((it) => this.#known(it) !== this.#first);
    return haveLeft && this.#second ? this.#second : this.#first;
  }

  async #keepSurveying(site: Site): Promise<void> {
    while (!this.#isClosed) {
      await this.#survey(site).then(() => this.#fenceOutdated(site), ignore);
      await sleep(SURVEY_EVERY_MS, undefined, { ref: false });
    }
  }

  async #survey(site: Site): Promise<void> {
    const other = this.#otherThan(site);
    const rows = await site.database
      .query("SELECT stream, is_here, term, has_left, proof FROM respool.routes()")
      .catch((error: RespoolError) => {
        if (error.code === "not_installed") {
          return [];
        }
        site.fault = error;
        throw error;
      });
    const wereThere = rows
      .map(([stream]) => stream ?? "")
      .filter((it) => this.#known(it) === other);
    site.fault = undefined;
    site.routes = new Map(
      rows.map(([stream, isHere, term, hasLeft, proof]) => [
        stream ?? "",
        {
          term: Number(term),
          rank: 2 * Number(term) + Number(hasLeft === "t"),
          home: isHere === "t" ? site : other,
          proof: proof ?? "",
        },
      ]),
    );
    if (wereThere.some((stream) => this.#known(stream) === site)) {
      other.database.interrupt();
    }
  }

  #otherThan(site: Site): Site {
    return this.#sites.find((one) => one !== site) ?? site;
  }

  /** Stops those who know only this database from using a stream that has left it. */
  async #fenceOutdated(site: Site): Promise<void> {
    const other = this.#otherThan(site);
    for (const [stream, own] of site.routes) {
      const later = other.routes.get(stream);
      if (own.home === site && later?.home === other && later.term > own.term) {
        // That takes an operator. This client keeps away from it all the same.
        await site.database
          .valueAlone("SELECT respool.fence_outdated($1, $2)", [later.proof, other.database.label])
          .catch(ignore);
      }
    }
  }

  /** Whether waiting may mend it. With two databases, so may a failover. */
  mayPass(error: unknown): boolean {
    const moved = ["stream_moved", "stream_is_standby"];
    return (
      error instanceof RespoolError &&
      !this.#isClosed &&
      (error.isTransient || (moved.includes(error.code) && this.#second !== undefined))
    );
  }

  /** Makes `call` where the stream lives, and again while that fails for a passing reason. */
  async call<T>(
    stream: string,
    call: (there: Database) => Promise<T>,
    canRepeat = true,
  ): Promise<T> {
    const giveUpAt = performance.now() + PATIENCE_MS;
    for (let pause = 20; ; pause = Math.min(pause * 2, 1000)) {
      try {
        return await call(this.databaseOf(stream));
      } catch (error) {
        if (error instanceof Unanswered && !canRepeat) {
          const nextStep =
            "Look before you repeat it. Producing again is safe with idempotency keys.";
          throw new RespoolError("outcome_unknown", error.reason, nextStep, undefined, error);
        } else if (performance.now() > giveUpAt || !this.mayPass(error)) {
          throw error;
        }
      }
      await sleep(pause * (0.5 + Math.random() / 2));
    }
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    // A survey of a server that hangs would keep the pool from ending.
    for (const site of this.#sites.filter((one) => this.#second && this.#isUnused(one))) {
      site.database.interrupt();
    }
    await Promise.all(this.databases.map((database) => database.close()));
  }

  #isUnused(site: Site): boolean {
    return ![...site.routes.keys()].some((stream) => this.#known(stream) === site);
  }
}
