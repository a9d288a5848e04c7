// A shop that takes orders, mails receipts and keeps totals.
//
//     node shop.js order c-17 4200    # one order, with its event
//     node shop.js mail               # a worker: run as many as you like
//     node shop.js total              # another, which writes to the same database
//
// Then try `respool rewind orders mailer --to earliest --suppress-effects`.

import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { type Batch, type Delivery, GiveUp, connect } from "respool";
import { z } from "zod";

const Order = z.object({ customer: z.string(), cents: z.int() });
type Order = z.infer<typeof Order>;

const url = process.env.RESPOOL_URL ?? "";
const client = await connect(url);
const db = drizzle(url);
const orders = client.stream("orders", { schema: Order });
await orders.register({ retention: "30d" });
await db.execute(`
  CREATE TABLE IF NOT EXISTS orders (id serial PRIMARY KEY, customer text, cents bigint);
  CREATE TABLE IF NOT EXISTS totals (customer text PRIMARY KEY, cents bigint)`);

function sendReceipt({ payload: order, effectsAllowed }: Delivery<Order>): void {
  if (order.cents <= 0) {
    throw new GiveUp("there is nothing to confirm");
  }
  if (effectsAllowed) {
    console.log(`To ${order.customer}: thank you for ${order.cents} cents`);
  }
}

function addToTotals(batch: Batch<Order>): Promise<void> {
  return db.transaction(async (tx) => {
    for (const { payload: order } of batch.deliveries.filter((it) => !it.isRepeat)) {
      await tx.execute(sql`
        INSERT INTO totals VALUES (${order.customer}, ${order.cents})
        ON CONFLICT (customer) DO UPDATE SET cents = totals.cents + excluded.cents`);
    }
    await batch.commitWithin(tx);
  });
}

const [command, customer, cents] = process.argv.slice(2);
if (command === "order" && customer) {
  await db.transaction(async (tx) => {
    await tx.execute(sql`INSERT INTO orders (customer, cents) VALUES (${customer}, ${cents})`);
    await orders.produce({ customer, cents: Number(cents) }, { key: customer, within: tx });
  });
} else if (command === "mail") {
  const mailer = orders.group("mailer");
  await mailer.register({ start: "earliest", effects: "one-way" });
  await mailer.consume(sendReceipt, { concurrency: 8 });
} else if (command === "total") {
  const totals = orders.group("totals");
  await totals.register();
  await totals.consumeBatches(500, addToTotals);
} else {
  console.error("Give a command: order CUSTOMER CENTS, mail or total.");
  process.exitCode = 2;
}
await Promise.all([client.close(), db.$client.end()]);
