// Takes `count` messages with a handler that does nothing, and prints the seconds that took.

import pg from "pg";
import { connect } from "respool";

const options = JSON.parse(process.env.OPTIONS);

async function withRespool() {
  const group = (await connect(options.url)).stream("orders").group("indexer");
  return (await group.consume(() => {}, { maxMessages: options.count })).handled;
}

// As lean as such a worker can be: one connection, and only the columns that it needs.
async function withPgmq() {
  const connection = new pg.Client(options.url);
  await connection.connect();
  const read = { name: "read", text: "SELECT msg_id, message FROM pgmq.read('orders', 600, $1)" };
  const remove = { name: "remove", text: "SELECT count(*) FROM pgmq.delete('orders', $1::bigint[])" };
  for (let handled = 0; ; ) {
    const { rows } = await connection.query(read, [options.pgmq_batch]);
    if (rows.length === 0) {
      await connection.end();
      return handled;
    }
    await connection.query(remove, [rows.map((row) => row.msg_id)]);
    handled += rows.length;
  }
}

const began = performance.now();
if ((await (options.pgmq_batch ? withPgmq() : withRespool())) === options.count) {
  console.log((performance.now() - began) / 1000);
}
