// Producing, committing and installing within the transactions of the real libraries.

import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { PrismaPg } from "@prisma/adapter-pg";
import { PrismaClient } from "@prisma/client";
import { drizzle } from "drizzle-orm/node-postgres";
import { migrate } from "drizzle-orm/node-postgres/migrator";
import pg from "pg";
import { migrationSql } from "respool";

import { database, payloads, refused, shop } from "./support.js";

/** Each gives its root object, and a way to run work in a transaction. */
const libraries = {
  "node-postgres"(t, url) {
    const pool = new pg.Pool({ connectionString: url });
    t.after(() => pool.end());
    const transaction = async (work) => {
      const client = await pool.connect();
      try {
        await client.query("BEGIN");
        await work(client);
        await client.query("COMMIT");
      } finally {
        client.release(true);
      }
    };
    return { root: pool, transaction };
  },
  Drizzle(t, url) {
    const db = drizzle(url);
    t.after(() => db.$client.end());
    return { root: db, transaction: (work) => db.transaction(work) };
  },
  Prisma(t, url) {
    const prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString: url }) });
    t.after(() => prisma.$disconnect());
    const patience = { maxWait: 60_000, timeout: 60_000 };
    return { root: prisma, transaction: (work) => prisma.$transaction(work, patience) };
  },
};

for (const [name, open] of Object.entries(libraries)) {
  test(`a transaction of ${name} decides`, async (t) => {
    const { url, client, orders } = await shop(t);
    const { root, transaction } = open(t, url);
    const rollBack = (work) =>
      assert.rejects(
        transaction((within) => work(within).then(() => Promise.reject(new RangeError()))),
        RangeError,
      );
    await rollBack((within) => orders.produce("rolled back", { within }));
    await transaction((within) => orders.produce("committed? $1", { within }));
    await transaction((within) => orders.cancelDelayed({ key: "a", within }));
    await refused(orders.produce("apart", { within: root }), "invalid_setting");
    const misspelt = transaction((within) => client.stream("ordres").produce(1, { within }));
    await refused(misspelt, "unknown_stream");

    const [ledger, seen] = [orders.group("ledger"), []];
    await ledger.register({ backoff: "1ms" });
    const handle = (delivery) => {
      seen.push(delivery.payload);
      return (delivery.attempt === 1 ? rollBack : transaction)((it) => delivery.commitWithin(it));
    };
    assert.equal((await ledger.consume(handle, { untilIdle: true })).handled, 1);
    assert.deepEqual(seen, ["committed? $1", "committed? $1"]);
  });
}

test("a client that has begun no transaction is refused", async (t) => {
  const { orders, sql } = await shop(t);
  await refused(orders.produce(1, { within: sql }), "invalid_setting");
  assert.deepEqual(await payloads(orders), []);
});

test("a migration of Drizzle installs the schema and creates a stream", async (t) => {
  const { url, client } = await database(t);
  const migrationsFolder = mkdtempSync("migrations-");
  mkdirSync(`${migrationsFolder}/meta`);
  const entries = [{ when: 1, tag: "0000_respool", breakpoints: true }];
  writeFileSync(`${migrationsFolder}/meta/_journal.json`, JSON.stringify({ entries }));
  const script = `${migrationSql()}SELECT respool.create_stream('orders');`;
  writeFileSync(`${migrationsFolder}/0000_respool.sql`, script);
  await migrate(libraries.Drizzle(t, url).root, { migrationsFolder });
  assert.equal(await client.stream("orders").register(), false);
});

test("Prisma runs the script as one statement", async (t) => {
  const { url, client } = await database(t);
  await libraries.Prisma(t, url).transaction(async (prisma) => {
    await prisma.$executeRawUnsafe(migrationSql());
    await prisma.$executeRawUnsafe("SELECT respool.create_stream('orders')");
  });
  assert.equal(await client.stream("orders").register(), false);
});
