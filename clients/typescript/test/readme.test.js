// The README's programs and the example run as they stand.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { test } from "node:test";

import { database, run } from "./support.js";

test("the first program runs alone, and the others go on from it", async (t) => {
  const readme = readFileSync("node_modules/respool/README.md", "utf8");
  const blocks = [...readme.matchAll(/```js\n(.*?)```/gs)].map(([, block]) => block);
  const checks = "console.log(latest.payload.cents, euros, (await ledger.status()).unread)";
  for (const [program, rest] of [
    [blocks[0], ""],
    [blocks.join("") + checks, "2 42 0\n"],
  ]) {
    const env = { ...process.env, RESPOOL_URL: (await database(t)).url };
    const { stdout } = await run("node", ["--input-type=module", "-e", program], { env });
    assert.equal(stdout, `Mailing c-17 a receipt for 4200 cents\n${rest}`);
  }
});

test("the example is rewound while it runs", async (t) => {
  const { url, sql, commandLine } = await database(t);
  const env = { ...process.env, RESPOOL_URL: url };
  for (const cents of ["100", "250"]) {
    await run("node", ["shop.js", "order", "c-17", cents], { env });
  }
  await commandLine("group", "create", "orders", "totals");
  const workers = ["mail", "total"].map((command) =>
    spawn("node", ["shop.js", command], { env, stdio: ["ignore", "pipe", "inherit"] }),
  );
  t.after(() => workers.forEach((worker) => worker.kill()));
  const [mails, lines] = [[], createInterface(workers[0].stdout)];
  await once(
    lines.on("line", (line) => mails.push(line)),
    "line",
  );

  for (const [group, ...flags] of [["mailer", "--suppress-effects"], ["totals"]]) {
    await commandLine("group", "verify", "orders", group, "--wait", "1m");
    const moved = await commandLine(
      "rewind",
      "orders",
      group,
      "--to=earliest",
      "--yes",
      "--json",
      ...flags,
    );
    assert.equal(JSON.parse(moved).repeat, 2);
    await commandLine("group", "verify", "orders", group, "--wait", "1m");
  }
  const ends = workers.map((worker) => worker.kill() && once(worker, "close"));
  assert.deepEqual(await Promise.all(ends), [
    [0, null],
    [0, null],
  ]);
  assert.deepEqual(
    mails,
    [100, 250].map((cents) => `To c-17: thank you for ${cents} cents`),
  );
  assert.deepEqual((await sql.query("TABLE totals")).rows, [{ customer: "c-17", cents: "350" }]);
});
