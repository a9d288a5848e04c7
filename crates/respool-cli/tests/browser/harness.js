// Headless Chromium, for the scripts beside this one. tests/it/console/browser.rs prepares the
// database, starts the console and runs each, with `respool` on the path.
import assert from "node:assert/strict";
import { execSync, spawn } from "node:child_process";
import { after } from "node:test";

import { chromium } from "playwright-core";

export const shell = (command) => execSync(command, { encoding: "utf8" }).trim();
export const respool = (command) => JSON.parse(shell(`respool ${command} --json`));

// Playwright turns the sandbox off unless told otherwise, and only root needs that.
const browser = await chromium.launch({
  executablePath:
    process.env.RESPOOL_CHROMIUM ??
    shell("command -v chromium || command -v chromium-browser || command -v google-chrome"),
  chromiumSandbox: process.getuid() !== 0,
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
  ],
});
after(() => browser.close());

/** A new visitor, who has opened the start URL. `errors` also gets what the CSP has blocked. */
export async function visit(t, options, url = process.env.CONSOLE_URL) {
  const page = await browser.newPage(options);
  t.after(() => page.close());
  page.setDefaultTimeout(120_000);
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  await page.goto(url);
  return { page, errors, base: page.url() };
}

export const click = (page, role, name) => page.getByRole(role, { name, exact: true }).first().click();
export const figure = (page, name) => page.locator(`.figure:has(dt:text-is("${name}")) strong`).innerText();
export const says = (page, words) => page.getByText(words).first().waitFor();

/** Runs a command until the test ends. */
export function background(t, command) {
  const child = spawn("sh", ["-c", `exec ${command}`], { stdio: ["ignore", "pipe", "inherit"] });
  t.after(() => child.kill("SIGKILL"));
  return child;
}

/** Checks that the page fits a phone. With RESPOOL_SCREENSHOTS, it saves both widths there. */
export async function look(page, name) {
  const desktop = page.viewportSize();
  for (const size of [{ width: 360, height: 700 }, desktop]) {
    await page.setViewportSize(size);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), size.width, name);
    const folder = process.env.RESPOOL_SCREENSHOTS;
    if (folder) await page.screenshot({ path: `${folder}/${name}-${size.width}.png`, fullPage: true });
  }
}
