// Moving one group, and what all pages share.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";

import { click, figure, respool, shell, visit } from "./harness.js";

const curveEndsAt = (page, unread) => page.locator(`.chart[aria-label$=" ${unread} now"]`).waitFor();

test("a lagging group is found, rewound, watched and put back", async (t) => {
  const { page, errors } = await visit(t);
  const first = page.getByRole("region", { name: "Groups" }).locator("tbody tr").first();
  assert.match(await first.innerText(), /^mailer\s+orders\s+no members\s+100\s/);
  await first.getByRole("link").click();
  await curveEndsAt(page, 100);

  await click(page, "link", "Rewind, skip or replay…");
  await page.waitForURL(/\/move$/);
  await page.keyboard.press("/");
  await page.keyboard.type("id:51\n");
  await page.getByText("has one-way effects, and 150 messages would come back").waitFor();
  assert.equal(await page.locator("#confirm").count(), 0);

  await page.getByLabel("Suppress").check();
  await click(page, "button", "Preview");
  await page.getByText("off for 150 messages").waitFor();
  await page.waitForLoadState();
  assert.deepEqual([await figure(page, "Repeat"), await figure(page, "Skip")], ["150", "0"]);
  const span = page.locator(".picture rect.again");
  assert.deepEqual([await span.getAttribute("x"), await span.getAttribute("width")], ["16.67%", "50.00%"]);

  await page.getByLabel("Reason").fill("a <b>bad</b> deploy");
  assert.ok(await page.getByRole("button", { name: "Apply this rewind" }).isDisabled());
  await click(page, "button", "Preview");
  assert.deepEqual(respool("history orders mailer"), []);
  await click(page, "button", "Apply this rewind");
  await page.getByText("Move 1 (rewind) is applied.").waitFor();
  await curveEndsAt(page, 250);
  assert.equal(await page.locator(".chart .mark text").textContent(), "rewind #1");

  // The curve turns with no reload, and the keyboard keeps its place.
  await page.getByRole("link", { name: "Undo move 1" }).last().focus();
  shell("respool consume orders mailer --max 30");
  await curveEndsAt(page, 220);
  await page.getByText("30 of 150", { exact: true }).waitFor();
  await page.keyboard.press("Enter");
  await click(page, "button", "Apply this undo");
  await page.getByText("Move 2 (undo of 1) is applied.").waitFor();
  await curveEndsAt(page, 100);

  const moves = respool("history orders mailer").map(({ kind, reason }) => [kind, reason]);
  assert.deepEqual(moves, [["undo", null], ["rewind", "a <b>bad</b> deploy"]]);
  assert.deepEqual(errors, []);
});

test("a click on the picture of the stream previews a move", async (t) => {
  const { page, base } = await visit(t);
  await page.goto(`${base}streams/orders/groups/mailer/move`);
  await page.locator(".stop").nth(90).click();
  await page.getByRole("heading", { name: "Plan: skip mailer to id:271" }).waitFor();
  assert.equal(await figure(page, "Skip"), "70");
});

test("every page fits a narrow screen, and the theme is remembered", async (t) => {
  const viewport = { width: 360, height: 700 };
  const { page, base, errors } = await visit(t, { viewport, colorScheme: "dark" });
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const dark = await background();
  await click(page, "button", "Switch between light and dark");

  const group = "streams/orders/groups/mailer";
  const paths = ["", "streams/orders", "streams/orders/messages", "standby", "cutovers"];
  for (const path of [...paths, group, `${group}/move?to=id:51`, `${group}/dead`]) {
    await page.goto(base + path);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), viewport.width, path);
  }
  assert.notEqual(await background(), dark);
  assert.deepEqual(errors, []);
});

test("figures that can no longer be updated say so", async (t) => {
  const { page, base } = await visit(t);
  await page.route(base, (route) => route.abort());
  await page.getByText(/These figures are from .* does not answer/).waitFor();
  await page.unroute(base);
  await page.locator("#stale").waitFor({ state: "hidden" });
});

test("a page on another port gets no cookie, reads nothing and changes nothing", async (t) => {
  const { page, base } = await visit(t);
  const cookies = [];
  const other = createServer((request, response) => {
    cookies.push(request.headers.cookie);
    response.setHeader("content-type", "text/html");
    response.end(`<form method="post" action="${base}streams/orders/groups/mailer/pause"><button>Go`);
  });
  await once(other.listen(0, "127.0.0.1"), "listening");
  t.after(() => other.close().closeAllConnections());

  await page.goto(`http://127.0.0.1:${other.address().port}/`);
  await assert.rejects(page.evaluate((url) => fetch(url, { credentials: "include" }), base));
  await click(page, "button", "Go");
  await page.getByText("This request comes from another site.").waitFor();
  assert.equal(respool("group show orders mailer").paused, false);
  assert.deepEqual(new Set(cookies), new Set([undefined]));
});
