// Live updates, the theme, and guards against slips. Every page also works without this script.
// It never reads a figure: the server renders them all, so none is rounded here.
"use strict";

const REFRESH_MS = 1500;
/** A slow page is asked for less often, so that it keeps the database busy a quarter of the time. */
const REST_FACTOR = 3;
const TIMEOUT_MS = 35_000;
const root = document.documentElement;

/**
 * Makes `old` equal to `fresh` in place, so that focus, scrolling and open details stay.
 * @param {ChildNode} old
 * @param {ChildNode} fresh
 */
function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName) {
    old.replaceWith(fresh);
  } else if (old instanceof Element && fresh instanceof Element) {
    copyAttributes(old, fresh);
    const olds = [...old.childNodes];
    for (const child of [...fresh.childNodes]) {
      const twin = olds.shift();
      if (twin) morph(twin, child);
      else old.append(child);
    }
    for (const left of olds) left.remove();
  } else if (old.nodeValue !== fresh.nodeValue) {
    old.nodeValue = fresh.nodeValue;
  }
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function copyAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

/**
 * Fetches this page again, and says what went wrong, if anything did.
 * @param {HTMLElement} main
 * @returns {Promise<string | null>}
 */
async function refresh(main) {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.querySelector("main");
    if (!response.ok || !fresh) return (page.querySelector(".notice p") ?? page.body).textContent;
    morph(main, fresh);
    return null;
  } catch {
    return "The console does not answer.";
  }
}

/**
 * Old figures must never pass for current ones, so a failed update is said aloud.
 * @param {HTMLElement} main
 * @param {HTMLElement} toggle
 * @param {HTMLElement} stale
 */
async function keepLive(main, toggle, stale) {
  toggle.addEventListener("click", () => {
    const wasLive = toggle.ariaPressed === "true";
    toggle.ariaPressed = String(!wasLive);
    toggle.textContent = wasLive ? "Frozen" : "Live";
  });
  let [updated, took] = [new Date(), 0];
  for (;;) {
    await new Promise((wake) => setTimeout(wake, Math.max(REFRESH_MS, took * REST_FACTOR)));
    took = 0;
    if (document.hidden || toggle.ariaPressed !== "true") continue;
    const began = performance.now();
    const problem = await refresh(main);
    stale.hidden = problem === null;
    if (problem === null) {
      [updated, took] = [new Date(), performance.now() - began];
    } else {
      const text = `These figures are from ${updated.toISOString().slice(11, 19)} UTC. ${problem}`;
      if (stale.textContent !== text) stale.textContent = text;
    }
  }
}

function switchTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? preferred) === "dark" ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

/** The plan on the page was made for other choices than the form now shows. */
function outdatePlan() {
  document.querySelector("#confirm button")?.setAttribute("disabled", "");
  document.querySelector("#outdated")?.removeAttribute("hidden");
}

/** @param {SubmitEvent} event */
function showBusy({ target, submitter }) {
  if (target instanceof HTMLFormElement && target.dataset.busy && submitter) {
    submitter.textContent = target.dataset.busy;
    submitter.setAttribute("disabled", "");
  }
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  const field = document.querySelector('input[aria-keyshortcuts="/"]');
  const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLTextAreaElement;
  if (event.key === "/" && !isTyping && field instanceof HTMLInputElement) {
    event.preventDefault();
    field.focus();
  }
}

/**
 * Copies a button's own text, or else the payload above it.
 * @param {MouseEvent} event
 */
async function copy({ target }) {
  if (target instanceof HTMLElement && target.dataset.copy !== undefined) {
    const payload = target.parentElement?.previousElementSibling?.textContent ?? "";
    await navigator.clipboard.writeText(target.dataset.copy || payload);
    target.textContent = "Copied";
  }
}

/**
 * A click on the picture of a stream takes along what has been typed since the page was made.
 * @param {MouseEvent} event
 */
function pickPosition(event) {
  const form = document.getElementById("wish");
  const link = event.target instanceof Element && event.target.closest("a.stop")?.getAttribute("href");
  if (!link || !(form instanceof HTMLFormElement) || !form.elements.namedItem("to")) return;
  event.preventDefault();
  const picked = new URL(link, document.baseURI).searchParams;
  for (const name of ["verb", "to"]) {
    const field = form.elements.namedItem(name);
    if (field && "value" in field) field.value = picked.get(name) ?? "";
  }
  form.requestSubmit();
}

function start() {
  const [main, toggle, stale] = ["content", "live", "stale"].map((id) => document.getElementById(id));
  if (main && toggle && stale) void keepLive(main, toggle, stale);
  document.getElementById("theme")?.addEventListener("click", switchTheme);
  document.getElementById("wish")?.addEventListener("input", outdatePlan);
  document.querySelector("[data-back]")?.addEventListener("click", () => history.back());
  // A page that the back button revives would show an old plan, and a button that is still busy.
  addEventListener("pageshow", (event) => event.persisted && location.reload());
  document.addEventListener("submit", showBusy);
  document.addEventListener("keydown", focusSearch);
  document.addEventListener("click", copy);
  document.addEventListener("click", pickPosition);
}

// Before the first paint, so that a dark page does not flash.
document.addEventListener("DOMContentLoaded", start);
root.classList.add("script");
root.classList.toggle("clipboard", "clipboard" in navigator);
const theme = localStorage.getItem("theme");
if (theme) root.dataset.theme = theme;
