import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";

import * as openTelemetry from "@opentelemetry/api";
import { NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { ExactNumber, GiveUp, bytes, connect, migrate, migrationSql } from "respool";
import { batch, delivery, failures, hasCommittedWithin } from "respool/testing";
import { z } from "zod";

import { database, payloads, refused, shop } from "./support.js";

test("the schema is that of the command line", async (t) => {
  const { commandLine } = await database(t);
  for (const schema of ["respool", "other"]) {
    const printed = await commandLine("migrate", "--print", "--schema", schema);
    assert.ok(migrationSql({ schema }).trim() === printed.trim());
  }
});

test("a schema that is too old or too new is refused", async (t) => {
  const { url, sql } = await shop(t);
  await sql.query("INSERT INTO respool.migrations VALUES (99, 99)");
  await refused(connect(url), "schema_mismatch", /Upgrade/);
  await refused(migrate(url), "schema_mismatch");
  await sql.query("DELETE FROM respool.migrations WHERE version > 1");
  await refused(connect(url), "schema_mismatch", /Migrate/);
});

test("a schema may have another name", async (t) => {
  const { client, sql } = await database(t, { schema: "events" });
  const orders = client.stream("orders");
  await refused(orders.produce(1), "not_installed");
  assert.deepEqual([await orders.register(), await orders.register()], [true, false]);
  await sql.query("BEGIN");
  await orders.produce("respool.text", { within: sql });
  await sql.query("COMMIT");
  assert.deepEqual(await payloads(orders), ["respool.text"]);
});

test("no error shows the password", async () => {
  for (const [code, url] of [
    ["invalid_url", "postgres://me:secret@[nowhere/shop"],
    ["invalid_url", undefined],
    ["unavailable", "postgres://me:secret@/shop?host=/no/such/folder"],
  ]) {
    const isSafe = (error) => error.code === code && !inspect(error).includes("secret");
    await assert.rejects(connect(url), isSafe);
  }
});

test("bad settings are refused by name, and stored ones win", async (t) => {
  const warnings = [];
  const { orders } = await shop(t, { onWarning: (warning) => warnings.push(warning) });
  await refused(orders.register({ retention: 30 }), "invalid_setting", /retention/);
  await refused(orders.register({ retentionSize: NaN }), "invalid_setting", /retention_size/);
  await refused(orders.register({ retension: "30d" }), "invalid_setting", /retension/);
  await refused(orders.group("mailer").register({ effects: "one-way" }), "start_required");
  await refused(orders.group("mailer").consume(assert.fail), "unknown_group");
  await refused(orders.group("mailer").consume(assert.fail, { timeout: 1 }), "invalid_setting");
  await orders.configure({ retention: "7d" });
  await orders.register({ retention: "1w" });
  await orders.register({ retention: "1d" });
  assert.deepEqual(warnings, ['respool: stream "orders" exists, and keeps its own retention']);
});

test("a message keeps all its parts", async (t) => {
  const { orders } = await shop(t);
  const parts = { key: "é'?$1", headers: { a: "b" }, idempotencyKey: "k", subject: "a.b" };
  await orders.produce("\0 😀", parts);
  await orders.produce("a duplicate", parts);
  const { key, headers, idempotencyKey, subject, payload, time } = await orders.latest(parts.key);
  assert.deepEqual([{ key, headers, idempotencyKey, subject }, payload], [parts, "\0 😀"]);
  assert.ok(Math.abs(time - Date.now()) < 3_600_000);
});

test("numbers stay exact", async (t) => {
  const { orders, sql } = await shop(t);
  const fraction = new ExactNumber("0.12345678901234567890123");
  const all = [
    2n ** 80n + 1n,
    0.1 + 0.2,
    fraction,
    1e-200,
    1e16,
    -(2 ** 64),
    '\\" 12345678901234567890',
    -1.5,
  ];
  await orders.produce(all);
  await sql.query(
    "SELECT respool.produce_bytes('orders', '[9007199254740993,1e400,1.50000000000000000]')",
  );
  assert.deepEqual(await payloads(orders), [
    all,
    [9007199254740993n, new ExactNumber("1e400"), 1.5],
  ]);
});

test("a bad message produces none of its call", async (t) => {
  const { orders } = await shop(t);
  const withBad = (bad) => orders.produceBatch([{ payload: 1 }, { payload: 1, ...bad }]);
  for (const bad of [
    { payload: NaN },
    { payload: undefined },
    { payload: new Map() },
    { subject: "a..b" },
  ]) {
    await refused(withBad(bad), "invalid_message");
  }
  for (const bad of [{ kye: "a" }, { deliverAt: new Date("soon") }, { delayMs: NaN }]) {
    await refused(withBad(bad), "invalid_setting");
  }
  await refused(withBad({ key: "k".repeat(2000) }), "too_large");
  assert.deepEqual(await payloads(orders), []);
});

test("reading goes through pages and subjects", async (t) => {
  const { orders } = await shop(t);
  const all = [...Array(1000).keys()];
  await orders.produceBatch(all.map((payload) => ({ payload, subject: `n.${payload % 2}` })));
  assert.deepEqual(await payloads(orders), all);
  const odd = all.filter((n) => n > 400 && n % 2);
  assert.deepEqual(await payloads(orders, "id:401", { subject: "n.1" }), odd);
});

test("delays and latest values", async (t) => {
  const { orders } = await shop(t);
  await orders.produceBatch(["tea", "tea", "milk"].map((key, payload) => ({ key, payload })));
  await orders.produceTombstone("milk");
  const latest = [...(await orders.latestOfEach())].map(([key, { payload }]) => [key, payload]);
  assert.deepEqual(latest, [["tea", 1]]);

  const [group, seen] = [orders.group("reminders"), []];
  await group.register({ start: "head" });
  await orders.produce("cancelled", { key: "a", delayMs: 3_600_000 });
  await orders.cancelDelayed({ key: "a" });
  await orders.produce("replaced", { key: "b", deliverAt: new Date(Date.now() + 3_600_000) });
  await orders.produce("due", { key: "b", delayMs: 50, replace: true });
  await group.consume(({ payload }) => seen.push(payload), { maxMessages: 1 });
  assert.deepEqual(seen, ["due"]);
});

test("a schema validates, and upcasters convert", async (t) => {
  const { client, orders } = await shop(t);
  await orders.produceBatch([{ payload: { euros: 2 } }, { payload: { neither: 1 } }]);
  const schema = z.object({ cents: z.int() }).refine(async () => true);
  const upcasters = { 1: ({ euros }) => ({ cents: euros * 100 }) };
  const typed = client.stream("orders", { schema, version: 2, upcasters });
  await typed.produce({ cents: 5 });
  await refused(typed.produce({ cents: "many" }), "invalid_message", /cents/);
  const [group, seen] = [typed.group("typed"), []];
  await group.register();
  await group.consume(({ payload }) => seen.push(payload.cents), { untilIdle: true });
  assert.deepEqual([seen, (await group.status()).dead], [[200, 5], 1]);
  await refused(payloads(client.stream("orders", { schema }), "id:3"), "version_unknown");
});

test("bytes stay as they are", async (t) => {
  const { client, orders } = await shop(t);
  const [blobs, blob] = [client.stream("orders", { codec: bytes }), Buffer.alloc(200, 255)];
  await blobs.produce(blob);
  assert.deepEqual(await payloads(blobs), [blob]);
  await refused(payloads(orders), "undecodable");
});

test("a handler joins its producer's trace", async (t) => {
  new NodeTracerProvider().register();
  const { orders } = await shop(t, { openTelemetry });
  const request = await openTelemetry.trace
    .getTracer("test")
    .startActiveSpan("request", (span) => orders.produce(1).then(() => span));
  const [group, seen] = [orders.group("traced"), []];
  await group.register();
  await group.consume(() => seen.push(openTelemetry.trace.getActiveSpan()), { untilIdle: true });
  assert.equal(seen[0].parentSpanContext.spanId, request.spanContext().spanId);
});

test("a call that its signal cuts short costs no attempt", async (t) => {
  const { orders } = await shop(t);
  await orders.produce(1);
  const [group, end, seen] = [orders.group("indexer"), new AbortController(), []];
  await group.register({ maxAttempts: 1 });
  const wait = ({ signal }) => {
    end.abort();
    return sleep(600_000, undefined, { signal });
  };
  assert.deepEqual(await group.consume(wait, { signal: end.signal }), { handled: 0, failed: 0 });
  await group.consume((it) => seen.push([it.attempt, it.isUncertain]), { untilIdle: true });
  assert.deepEqual(seen, [[1, true]]);
});

test("a lost answer is unknown, unless a repeat is safe", async (t) => {
  const { orders, sql } = await shop(t);
  await sql.query(`
    CREATE SEQUENCE tries;
    CREATE FUNCTION cut() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60) WHERE nextval('tries') < 3;
        RETURN NEW;
    END $$;
    CREATE TRIGGER cut BEFORE INSERT ON respool.inbox FOR EACH ROW EXECUTE FUNCTION cut()`);
  await refused(orders.produce(1), "outcome_unknown");
  await orders.produce(2, { idempotencyKey: "2" });
  assert.deepEqual(await payloads(orders), [2]);
});

test("a handler is tested with no database", async () => {
  const given = batch([
    delivery(1),
    delivery(2, { key: "a", isUncertain: true }),
    delivery(3, { key: "a" }),
  ]);
  for (const one of given.deliveries.filter(({ isUncertain }) => isUncertain)) {
    given.fail(one, new GiveUp("ask the provider"));
  }
  await given.commitWithin();
  assert.deepEqual([...failures(given).keys()], [2]);
  assert.deepEqual(
    given.deliveries.map((one) => given.isHeldBack(one)),
    [false, false, true],
  );
  assert.ok(hasCommittedWithin(given));
});
