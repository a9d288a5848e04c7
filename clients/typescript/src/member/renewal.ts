/** The thread that renews a member's lease, so that a handler which blocks the main one costs none. */

import { setTimeout as sleep } from "node:timers/promises";
import { parentPort } from "node:worker_threads";

import { Database, ignore } from "../database.js";
import { RespoolError } from "../errors.js";
import { Schema } from "../schema.js";

/** What the member has in hand. All its batches have one lease. */
export interface Orders {
  url: string;
  schema: string;
  batchIds: string[];
  /** A member that says nothing for this long hangs, and is to lose its lease. */
  forMs: number;
}

export interface News {
  batchId: string;
  isLost: boolean;
  windDown: boolean;
}

/** The shortest lease is 300 ms, and the first renewal tells the real one. */
const FIRST_PAUSE_MS = 75;
const LONGEST_PAUSE_MS = 500;

let current: (Orders & { database: Database; until: number; busySince: number }) | undefined;
let pause = FIRST_PAUSE_MS;

parentPort?.on("message", (orders: Orders) => {
  const now = performance.now();
  let database = current?.database;
  if (database?.url !== orders.url) {
    database?.interrupt();
    database?.close().catch(ignore);
    database = new Database(orders.url, new Schema(orders.schema), ignore);
  }
  const goesOn = orders.batchIds.some((id) => current?.batchIds.includes(id));
  const busySince = goesOn && current ? current.busySince : now;
  current = { ...orders, database, until: now + orders.forMs, busySince };
});
parentPort?.postMessage("ready");

async function renew(database: Database, batchIds: string[]): Promise<void> {
  for (const batchId of batchIds) {
    try {
      await database.query("CALL respool.renew_batch($1)", [batchId]);
      const status = "SELECT wind_down, lease_ms FROM respool.batch_status($1)";
      const [windDown, leaseMs] = (await database.query(status, [batchId]))[0] ?? [];
      pause = Math.min(Number(leaseMs) / 4, LONGEST_PAUSE_MS);
      tell({ batchId, isLost: false, windDown: windDown === "t" });
      return;
    } catch (error) {
      if (!(error instanceof RespoolError && error.code === "lease_lost")) {
        return;
      }
      tell({ batchId, isLost: true, windDown: false });
    }
  }
}

function tell(news: News): void {
  if (news.isLost || news.windDown) {
    parentPort?.postMessage(news);
  }
}

for (;;) {
  await sleep(pause);
  const now = performance.now();
  // Leasing has renewed a batch that is younger.
  if (current && now < current.until && now - current.busySince >= pause / 2) {
    await renew(current.database, current.batchIds);
  }
}
