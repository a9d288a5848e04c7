// The standby's page, with $PRIMARY mirrored to $STANDBY.
import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { test } from "node:test";

import { background, look, says, shell, visit } from "./harness.js";

/** The primary behind a relay, which can go silent without closing anything. */
async function relay(t) {
  const url = new URL(process.env.PRIMARY);
  const socket = `${url.searchParams.get("host")}/.s.PGSQL.${url.searchParams.get("port")}`;
  let hangs = false;
  const server = createServer((client) => {
    const primary = connect(socket);
    for (const [from, to] of [[client, primary], [primary, client]]) {
      from.on("data", (bytes) => hangs || to.write(bytes));
      from.on("error", () => to.destroy()).on("close", () => to.destroy());
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  url.searchParams.set("host", "127.0.0.1");
  url.searchParams.set("port", server.address().port);
  return { url: url.href, hang: () => (hangs = true) };
}

async function open(t, primary) {
  const flags = `--url '${primary}' --standby-url "$STANDBY" --listen 127.0.0.1:0 --json`;
  const [printed] = await once(background(t, `respool console ${flags}`).stdout, "data");
  const { page, base } = await visit(t, {}, JSON.parse(printed).url);
  await page.goto(`${base}standby`);
  return page;
}

test("a hanging primary leads the page, and the drill still shows", async (t) => {
  background(t, 'respool mirror --to "$STANDBY"');
  const primary = await relay(t);
  const page = await open(t, primary.url);
  await says(page, "Ready to take over 2 streams.");
  await look(page, "standby");

  primary.hang();
  await page.reload();
  assert.match(await page.locator(".notice").first().innerText(), /The primary does not answer/);
  await says(page, "If the primary were lost now: streams");
  assert.equal(await page.locator(".notice.good").count(), 0);
  await look(page, "standby-hanging");
});

test("a partial failover says which streams live where", async (t) => {
  shell('respool failover --url "$STANDBY" --primary "$PRIMARY" clicks --yes');
  const page = await open(t, process.env.PRIMARY);
  await says(page, "On the standby: clicks. Still on the first database: orders.");
  assert.equal(await page.locator(".notice.good").count(), 0);
  await look(page, "standby-partial");
});
