// What each library calls a transaction is one for respool. This only has to compile.

import type { PrismaClient } from "@prisma/client";
import * as openTelemetry from "@opentelemetry/api";
import type { NodePgDatabase } from "drizzle-orm/node-postgres";
import type pg from "pg";
import { bytes, connect } from "respool";
import { z } from "zod";

export async function produceEverywhere(prisma: PrismaClient, db: NodePgDatabase, pool: pg.Pool) {
  const client = await connect("", { openTelemetry });
  const orders = client.stream("orders", {
    schema: z.object({ at: z.string().transform(Number) }),
  });
  const order = { at: "1" };
  await prisma.$transaction((within) => orders.produce(order, { within }));
  await db.transaction((within) => orders.produce(order, { within }));
  await orders.produce(order, { within: await pool.connect() });
  await orders.group("g").consume(({ payload }) => payload.at.toFixed());
  await client.stream("blobs", { codec: bytes }).produce(new Uint8Array());
  // @ts-expect-error: it takes the schema's input.
  await orders.produce({ at: 1 });
}
