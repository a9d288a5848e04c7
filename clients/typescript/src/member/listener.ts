/** Hearing of new messages sooner than the next poll would. */

import { setTimeout as sleep } from "node:timers/promises";

import pg from "pg";

import { ignore } from "../database.js";
import type { Router } from "../router.js";

const LOOK_AROUND_EVERY_MS = 250;
const RECONNECT_AFTER_MS = 1000;

/** Calls `wake` for the stream's notifications, until `signal` aborts. */
export async function listen(
  router: Router,
  stream: string,
  wake: () => void,
  signal: AbortSignal,
) {
  while (!signal.aborted) {
    const database = router.databaseOf(stream);
    const client = new pg.Client(database.config);
    const hangUp = () => client.connection.stream.destroy();
    let isBroken = false;
    client.on("notification", wake).on("error", () => (isBroken = true));
    signal.addEventListener("abort", hangUp);
    try {
      await client.connect();
      // Behind a pooler a LISTEN would stay in a session that others get next.
      const sql = "SELECT respool.listen($1) WHERE pg_backend_pid() = $2::bigint";
      const { processID } = client as unknown as { processID: number };
      if (!(await client.query(database.schema.qualify(sql), [stream, processID])).rowCount) {
        return;
      }
      while (!isBroken && router.databaseOf(stream) === database) {
        await sleep(LOOK_AROUND_EVERY_MS, undefined, { signal });
      }
    } catch {
      // Polling is enough meanwhile.
      await sleep(RECONNECT_AFTER_MS, undefined, { signal }).catch(ignore);
    } finally {
      signal.removeEventListener("abort", hangUp);
      client.end().catch(ignore);
    }
  }
}
