/** Connecting. */

import { type PayloadOptions, Payloads } from "./codec.js";
import { Database } from "./database.js";
import { RespoolError } from "./errors.js";
import type { Shared } from "./group.js";
import { Router } from "./router.js";
import { Schema } from "./schema.js";
import { refuseUnknown } from "./settings.js";
import { Stream } from "./stream.js";
import type { OpenTelemetry } from "./trace.js";

export interface ConnectOptions {
  /** The URL of a standby. Producers and members then follow a failover by themselves. */
  standby?: string;
  /** Default: `respool`. */
  schema?: string;
  /** The module `@opentelemetry/api`, to join each handler's span to its producer's trace. */
  openTelemetry?: OpenTelemetry;
  /** Hears of troubles that respool deals with by itself. Default: `console.warn`. */
  onWarning?: (warning: string) => void;
}

/** Up to ten connections to each database. Make one for a process. */
export class Client {
  readonly #shared: Shared;

  /** @internal */
  constructor(shared: Shared) {
    this.#shared = shared;
  }

  /** A handle for a stream. Nothing is asked of the database yet. */
  stream<T = unknown, Input = T>(
    name: string,
    options: PayloadOptions<T, Input> = {},
  ): Stream<T, Input> {
    const { schema, codec, version, upcasters, ...rest } = options;
    refuseUnknown("a stream's options", rest);
    return new Stream(this.#shared, name, new Payloads({ schema, codec, version, upcasters }));
  }

  /** Applies retention and fires what is due. Only needed where no member runs. */
  async upkeep(): Promise<void> {
    for (const database of this.#shared.router.databases) {
      await database.query("CALL respool.upkeep()");
    }
  }

  close(): Promise<void> {
    return this.#shared.router.close();
  }
}

/** Connects as node-postgres does, and checks the schema's version if it is installed. */
export async function connect(url: string, options: ConnectOptions = {}): Promise<Client> {
  const { standby, schema, openTelemetry, onWarning, ...rest } = options;
  refuseUnknown("a client's options", rest);
  const at = (one: string) => open(one, { schema, onWarning });
  const router = new Router(at(url), standby === undefined ? undefined : at(standby));
  try {
    await router.meet();
  } catch (error) {
    await router.close();
    throw error;
  }
  return new Client({ router, openTelemetry });
}

/** Installs the schema, or brings it up to date. It is safe to run at every deploy. */
export async function migrate(url: string, options: Pick<ConnectOptions, "schema"> = {}) {
  const database = open(url, options);
  try {
    await database.install({ upgrade: true });
    await database.isInstalled();
  } finally {
    await database.close();
  }
}

function open(url: string, { schema, onWarning = console.warn }: ConnectOptions): Database {
  // A variable that is not set would otherwise mean whatever database is on this machine.
  if (!url) {
    throw new RespoolError("invalid_url", "the connection string is empty", "Give one.");
  }
  return new Database(url, new Schema(schema), onWarning);
}
