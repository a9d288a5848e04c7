/** One database: its connections, and calls that throw only respool's errors. */

import { isIPv6 } from "node:net";

import pg from "pg";

import { RespoolError, Unanswered, fromServer, ownError, textOf } from "./errors.js";
import { type Schema, checkVersion } from "./schema.js";

/** Every value as PostgreSQL writes it, whatever parsers the application has given node-postgres. */
export type Row = (string | null)[];
export type Value = string | number | null;
export type Warn = (warning: string) => void;

const MAX_CONNECTIONS = 10;
const AS_TEXT = { getTypeParser: () => (text: string) => text } as pg.CustomTypesConfig;
const OWN_TRANSACTION = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0";

export class Database {
  readonly config: pg.ClientConfig;
  readonly #pool: pg.Pool;
  readonly #busy = new Set<pg.PoolClient>();

  constructor(
    readonly url: string,
    readonly schema: Schema,
    readonly warn: Warn,
  ) {
    this.config = {
      connectionString: url,
      fallback_application_name: "respool",
      connectionTimeoutMillis: 10_000,
      keepAlive: true,
      keepAliveInitialDelayMillis: 10_000,
      types: AS_TEXT,
    };
    this.#pool = new pg.Pool({ ...this.config, max: MAX_CONNECTIONS, allowExitOnIdle: true });
    // A broken connection fails its call, or leaves the pool. With no listener it ends the process.
    this.#pool.on("error", ignore).on("connect", (client) => client.on("error", ignore));
  }

  /** Its address with no secret. */
  get label(): string {
    const { host, port, database = "" } = new pg.Client(this.config);
    if (host.startsWith("/")) {
      return `${host.replace(/\/+$/, "")}/${database}`;
    }
    return `${isIPv6(host) ? `[${host}]` : host}:${port}/${database}`;
  }

  query(sql: string, values: Value[] = []): Promise<Row[]> {
    return this.#withClient((client) => this.#run(client, sql, values));
  }

  /** The first row's first value. */
  async value(sql: string, values: Value[] = []): Promise<string | null> {
    return (await this.query(sql, values))[0]?.[0] ?? null;
  }

  /** Under read committed, whatever the database's default, and with no time limit. */
  valueAlone(sql: string, values: Value[]): Promise<string | null> {
    return this.#withClient(async (client) => {
      await client.query(OWN_TRANSACTION);
      const rows = await this.#run(client, sql, values);
      await client.query("COMMIT");
      return rows[0]?.[0] ?? null;
    });
  }

  async #run(client: pg.PoolClient, sql: string, values: Value[]): Promise<Row[]> {
    const text = this.schema.qualify(sql);
    return (await client.query<Row>({ text, values, rowMode: "array" })).rows;
  }

  /** Throws if the schema is there, and too old or too new. */
  async isInstalled(): Promise<boolean> {
    const exists = "SELECT 1 FROM pg_tables WHERE schemaname = $1 AND tablename = 'migrations'";
    if (!(await this.value(exists, [this.schema.name]))) {
      return false;
    }
    const [row] = await this.query(
      "SELECT max(version), max(oldest_client) FROM respool.migrations",
    );
    checkVersion(Number(row?.[0]), Number(row?.[1]));
    return true;
  }

  async install(options: { upgrade: boolean }): Promise<void> {
    const script = `${OWN_TRANSACTION}; ${this.schema.script(options)} COMMIT`;
    await this.#withClient((client) => client.query(script));
  }

  async #withClient<T>(use: (client: pg.PoolClient) => Promise<T>): Promise<T> {
    const client = await this.#connect();
    let wasUnreplicated = false;
    const note = (notice: { routine?: string; code?: string; message?: string }) => {
      if (notice.routine === "SyncRepWaitForLSN") {
        wasUnreplicated = true;
      } else if (notice.code === "01000") {
        this.warn(notice.message ?? "");
      }
    };
    client.on("notice", note);
    this.#busy.add(client);
    let result: T;
    try {
      result = await use(client);
    } catch (error) {
      throw translate(error);
    } finally {
      this.#busy.delete(client);
      client.off("notice", note);
      client.release(client.getTransactionStatus() !== "I");
    }
    if (wasUnreplicated) {
      throw new Unanswered("a commit's wait for a synchronous standby was cancelled");
    }
    return result;
  }

  async #connect(): Promise<pg.PoolClient> {
    try {
      return await this.#pool.connect();
    } catch (error) {
      if (error instanceof pg.DatabaseError) {
        throw fromServer(error.code ?? "", error);
      } else if (error instanceof TypeError || error instanceof URIError) {
        // Not as its cause, which may quote the password.
        const nextStep = "Write it as postgres://user:password@host:5432/database.";
        throw new RespoolError("invalid_url", "the connection string cannot be read", nextStep);
      }
      const reason = `cannot connect: ${textOf(error)}`;
      const [code, nextStep] = /SASL|SSL|certificate/.test(reason)
        ? ["login_failed", "Check the password and the settings for TLS."]
        : ["unavailable", "Check that the server runs and the URL is right."];
      throw new RespoolError(code, reason, nextStep, undefined, error);
    }
  }

  /** Ends the calls under way, for which a server that hangs would never give an answer. */
  interrupt(): void {
    for (const client of this.#busy) {
      client.connection.stream.destroy();
    }
  }

  async close(): Promise<void> {
    if (!this.#pool.ending) {
      await this.#pool.end();
    }
  }
}

export function ignore(): void {}

function translate(error: unknown): RespoolError {
  // A procedure can be cancelled or ended after its commit.
  if (!(error instanceof pg.DatabaseError) || /^(57|08)/.test(error.code ?? "")) {
    return new Unanswered(`the database did not answer: ${textOf(error)}`, error);
  }
  return ownError(error) ?? fromServer(error.code ?? "", error);
}
