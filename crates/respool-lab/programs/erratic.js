// The fault run's erratic member of a one-way group, in TypeScript: see src/actor/member.rs.

import { openSync, writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { GiveUp, connect } from "respool";

const options = JSON.parse(process.env.OPTIONS);
const ledger = openSync(options.ledger, "a");
const oneIn = (count) => Math.random() * count < 1;

function note(event, delivery) {
  const entry = {
    actor: options.name,
    event,
    group: delivery.group,
    id: delivery.id,
    share: delivery.share,
    payload: Math.floor(delivery.payload / options.factor),
    repeat: delivery.isRepeat,
    effects: delivery.effectsAllowed,
    uncertain: delivery.isUncertain,
    effect_only: delivery.isEffectOnly,
  };
  writeSync(ledger, `\n${JSON.stringify(entry)}\n`);
}

async function handle(delivery) {
  note("started", delivery);
  if (delivery.effectsAllowed) {
    if (oneIn(300)) {
      note("gave-up", delivery);
      throw new GiveUp("the provider refuses");
    }
    if (oneIn(30)) {
      note("failed", delivery);
      throw new Error("the provider is busy");
    }
    note("acted", delivery);
    await sleep(oneIn(300) ? 1200 : 5);
  }
  note("succeeded", delivery);
}

process.on("uncaughtException", (error) => {
  console.error(options.name, error.code ? error.message : error);
  process.exit(options.excused.includes(error.code) ? 3 : 4);
});
const client = await connect(options.url, { standby: options.standby ?? undefined });
const group = client.stream(options.stream).group(options.group);
await group.consume(handle, { concurrency: 8, name: options.name });
