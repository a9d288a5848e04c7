// src/scripted.rs with the TypeScript package.

import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";

import pg from "pg";
import { Delay, GiveUp, RespoolError, Stop, Uncertain, connect } from "respool";

const options = JSON.parse(process.env.OPTIONS);
const times = new Map();
const gate = once(process.stdin, "readable");

function say(event, fields) {
  process.stdout.write(`${JSON.stringify({ event, ...fields })}\n`);
}

async function write(step, delivery) {
  const connection = new pg.Client(options.url);
  await connection.connect();
  try {
    await connection.query("BEGIN");
    await connection.query("INSERT INTO effects VALUES ($1)", [delivery.id]);
    await delivery.commitWithin(connection);
    await connection.query(step === "roll-back" ? "ROLLBACK" : "COMMIT");
  } finally {
    await connection.end();
  }
  if (step === "commit-and-fail") {
    throw new Error("too late");
  }
}

async function take(step, delivery) {
  switch (step) {
    case "fail":
      throw new Error("told to fail");
    case "fail-alone":
      throw new RangeError("only this");
    case "give-up":
      throw new GiveUp("told to give up");
    case "uncertain":
      throw new Uncertain("no answer");
    case "delay":
      throw new Delay(50);
    case "stop":
      throw new Stop();
    case "wait":
      return gate;
    case "yield":
      return sleep(1);
    case "block":
      return Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 4500);
    case "die":
      return delivery.isUncertain || process.kill(process.pid, "SIGKILL");
    case "wind-down":
      await (delivery.signal.aborted || once(delivery.signal, "abort"));
      throw new Delay(0);
    case "commit":
    case "commit-and-fail":
    case "roll-back":
      return write(step, delivery);
  }
}

async function handle(delivery) {
  const { id, attempt, payload } = delivery;
  say("start", {
    id,
    attempt,
    repeat: delivery.isRepeat,
    effects: delivery.effectsAllowed,
    uncertain: delivery.isUncertain,
    last_error: delivery.lastError,
  });
  times.set(id, (times.get(id) ?? 0) + 1);
  await take(payload.slice(0, times.get(id)).at(-1), delivery);
  say("end", { id });
}

async function handleAll(batch) {
  for (const delivery of batch) {
    try {
      if (!batch.isHeldBack(delivery)) {
        await handle(delivery);
      }
    } catch (failure) {
      if (!(failure instanceof RangeError)) {
        throw failure;
      }
      batch.fail(delivery, failure);
    }
  }
}

const client = await connect(options.url, { standby: options.standby ?? undefined });
const group = client.stream("orders", { version: 1 }).group("indexer");
const settings = {
  concurrency: options.concurrency,
  timeoutMs: options.timeout_ms,
  untilIdle: options.until_idle,
  maxMessages: options.max_messages ?? undefined,
};
try {
  const { handled } = await (options.batch
    ? group.consumeBatches(options.batch, handleAll, settings)
    : group.consume(handle, settings));
  say("done", { handled });
} catch (error) {
  if (!(error instanceof RespoolError)) {
    throw error;
  }
  say("error", { code: error.code });
}
process.stdin.destroy();
