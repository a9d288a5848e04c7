// Each page that an operator needs on a bad day. Every test has a stream of its own.
import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";

import { background, click, figure, look, respool, says, shell, visit } from "./harness.js";

/** A stream with the numbers 1 to `count`, and the group `worker`. */
function stream(name, count, flags = "") {
  shell(`respool stream create ${name} && seq ${count} | respool produce ${name} --key 'a  b'`);
  shell(`respool group create ${name} worker --start earliest ${flags}`);
  return `streams/${name}/groups/worker`;
}

async function open(t, path) {
  const { page, base, errors } = await visit(t);
  t.after(() => assert.deepEqual(errors, []));
  await page.goto(base + path);
  return { page, base };
}

test("many groups are rewound by one plan, watched and put back", async (t) => {
  const { page } = await open(t, "groups");
  for (const name of ["audit", "mailer"]) await page.getByLabel(name, { exact: true }).check();
  await page.getByLabel("Suppress").check();
  await page.getByLabel("Reason").fill("both");
  await click(page, "button", "earliest");
  await says(page, "Plan: rewind 2 groups");
  assert.equal(await figure(page, "Repeat"), "500");
  await look(page, "groups");
  await click(page, "button", "Apply this rewind");
  await says(page, "Previewed: 500 to repeat and 0 to skip. Final: 500 and 0.");
  await look(page, "groups-watch");
  assert.equal(respool("history orders mailer")[0].reason, "both");

  await click(page, "link", "Undo…");
  await click(page, "button", "Apply this undo");
  await says(page, "The plan is applied.");
  assert.equal(respool("group show orders audit").unread, 0);
});

test("a key is replayed and called off", async (t) => {
  const { page } = await open(t, "streams/orders/groups/audit/move");
  await page.getByRole("radio", { name: "Replay" }).check();
  await page.getByText("Narrow a replay").click();
  await page.getByLabel("Only this key").fill("c7");
  await click(page, "button", "earliest");
  await says(page, "Plan: replay");
  assert.equal(await figure(page, "Repeat"), "13");
  await look(page, "replay-plan");
  await click(page, "button", "Apply this replay");
  await says(page, "has 13 of 13 messages left");
  await look(page, "replay");
  await click(page, "link", "Call it off…");
  await click(page, "button", "Apply this undo");
  await says(page, /undo of \d+\) is applied/);
  assert.equal(respool("group show orders audit").replay, null);
});

test("a key that is stuck on retries is not green, and can be passed over", async (t) => {
  const group = stream("stuck", 3, "--backoff 10ms --max-backoff 1s --max-attempts 1000 --outage-after 0");
  background(t, `respool consume stuck worker --exec 'test $RESPOOL_ID != 1 || { echo no route >&2; false; }'`);
  const { page, base } = await open(t, "");
  await says(page, /Message 1 has failed \d+ times/);
  await look(page, "overview");
  await page.goto(base + group);
  await says(page, "no route");
  assert.equal(await page.locator("h1 .good").count(), 0);
  await look(page, "failing");
  await click(page, "link", "Pass over it…");
  await says(page, "the counts grow until the plan is applied");
  await click(page, "button", "Apply this skip");
  await says(page, "Final: 0 and 1.");
  shell("respool group verify stuck worker --wait 1m");
});

test("a pause names the member that holds on, and the stall outlasts it", async (t) => {
  const group = stream("hung", 1);
  const hanging = "touch began; while [ -e began ]; do sleep 0.05; done";
  background(t, `respool consume hung worker --member sleepy --exec '${hanging}'`);
  const { page } = await open(t, group);
  await says(page, "has not moved for");
  await click(page, "button", "Pause the group");
  await says(page, "It waits for sleepy");
  await click(page, "button", "Resume the group");
  await page.getByRole("button", { name: "Pause the group" }).waitFor();
  assert.match(await page.locator("h1").innerText(), /stalled/);
});

test("dead letters are counted by error, found by copied text, and discarded for a reason", async (t) => {
  const group = stream("dying", 6);
  const trace = `printf "Traceback:\\n  line %s\\n" $((RESPOOL_ID % 2)) >&2; exit 65`;
  shell(`respool consume dying worker --until-idle --exec '${trace}' 2> /dev/null`);
  const { page } = await open(t, `${group}/dead`);
  const errors = page.getByRole("region", { name: "Errors" }).locator("tbody tr");
  assert.equal(await errors.count(), 2);
  await look(page, "dead");
  const copied = await errors.first().locator("code").innerText();
  assert.match(copied, /Traceback:\n {2}line/);
  await page.getByLabel("The last error contains").fill(copied);
  await click(page, "button", "Filter");
  await says(page, "3 dead letters");

  await click(page, "link", "Discard all…");
  await click(page, "link", "Cancel");
  await click(page, "link", "Discard all…");
  await page.getByLabel("Reason").fill("test orders");
  await click(page, "button", "Discard 3 dead letters");
  await says(page, "Discarded 3 dead letters.");
  assert.match(await page.getByLabel("The last error contains").inputValue(), /Traceback/);
  await click(page, "link", "Status");
  await says(page, "test orders");
});

test("a key's messages come newest first, and a payload is copied as it is stored", async (t) => {
  stream("texts", 120);
  shell(`printf 'a\\tb\\rc\\\\d' | respool produce texts --raw --key 'a  b'`);
  const { page } = await open(t, "streams/texts/messages?key=a++b");
  const first = () => page.getByRole("region", { name: "Messages" }).locator("tbody th").first().innerText();
  for (const [link, id] of [["Older", "71"], ["Newer", "121"]]) {
    await Promise.all([page.waitForEvent("load"), click(page, "link", link)]);
    assert.deepEqual([await first(), await page.getByLabel("With the key").inputValue()], [id, "a  b"]);
  }
  await look(page, "messages");
  await click(page, "link", "121");
  await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
  await click(page, "button", "Copy the payload");
  await says(page, "Copied");
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), "a\tb\rc\\d");
  await look(page, "message");
});

test("settings are edited as a file, compared and applied", async (t) => {
  const { page } = await open(t, "settings");
  const file = page.getByLabel("Settings as TOML");
  const exported = await file.inputValue();
  await file.fill(`${exported}\n[stream.added]\nretention = 3\n`);
  await click(page, "button", "Compare with the database");
  await says(page, "with its unit");
  await file.fill(`${exported}\n[stream.added]\nretention = "3d"\n`);
  await click(page, "button", "Compare with the database");
  await says(page, "create stream added");
  await look(page, "settings");
  await click(page, "button", "Apply these settings");
  await says(page, "The settings are applied.");
  assert.equal(respool("stream show added").config.retention_ms, 3 * 86_400_000);
});

test("a group's subjects are changed", async (t) => {
  const { page } = await open(t, `${stream("sorted", 4)}/subjects`);
  await page.keyboard.press("/");
  await page.keyboard.type("order.*\n");
  await says(page, "Change the subjects");
  await look(page, "subjects");
  await Promise.all([page.waitForEvent("load"), click(page, "button", "Change the subjects")]);
  assert.deepEqual(respool("group show sorted worker").config.subjects, ["order.*"]);
});

test("a stream's page leads to what is delayed, and to a key's latest value", async (t) => {
  stream("lately", 2);
  shell(`echo '"in a day"' | respool produce lately --key later --delay 1d`);
  const { page } = await open(t, "streams/lately");
  await look(page, "stream");
  await click(page, "link", "Later");
  await says(page, "in a day");
  await look(page, "later");
  await click(page, "link", "Keys");
  await page.waitForURL(/keys$/);
  await page.keyboard.press("/");
  await page.keyboard.type("a  b\n");
  assert.equal(await page.locator("pre.payload").innerText(), "2");
  await look(page, "keys");
});

test("a cut-over's move says that the group will stop if no member waits", async (t) => {
  stream("old", 2);
  shell("respool stream create new && respool cutover open old new");
  await once(background(t, "respool consume old worker").stdout, "data");
  const { page } = await open(t, "cutovers");
  await look(page, "cutovers");
  await page.locator('a[href*="verb=cutover"]').first().click();
  await says(page, /No member .* stop/);
});

test("a held message is shown with its payload", async (t) => {
  const group = stream("doubted", 1, "--effects one-way --backoff 10ms");
  shell(`respool consume doubted worker --until-idle --exec 'kill -9 $$' 2> /dev/null`);
  shell("respool rewind doubted worker --to earliest --suppress-effects --yes");
  shell("respool consume doubted worker --until-idle");
  const { page } = await open(t, `${group}/held`);
  await says(page, "1 held message");
  await look(page, "held");
});
