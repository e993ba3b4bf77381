// Comforts only: every page and form works without this file.
// The server renders everything. A fresh page is merged into the one on screen, node by node, so that
// scroll, focus, open details, ticked boxes and typed text all stay as they are.
"use strict";

const REFRESH_MS = 3000;
const HIDDEN_REFRESH_MS = 30000; // often enough for the tab's icon to raise the alarm
const PATIENCE_MS = 15000;
const AIMING_MS = 1000;
const PREVIEW_DELAY_MS = 200;
const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const localTime = new Intl.DateTimeFormat(undefined, {
  weekday: "short", month: "short", day: "numeric",
  hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23", timeZoneName: "short",
});

let address = location.href;
let updatedAt = new Date();
let paused = sessionStorage.getItem("kcron-paused") === "yes";
let latest = 0; // the number of the newest request; the answer to an older one is dropped
let acting = false;
let aimedAt = -Infinity;
let refreshTimer, previewTimer;

// Merging

function keyOf(node) {
  return node.nodeType === Node.ELEMENT_NODE ? node.getAttribute("data-key") ?? node.getAttribute("id") : null;
}

function merge(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    const isReaders = name === "open" && !$("[aria-invalid]", fresh);
    if (!isReaders && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (!old.matches("textarea, select")) mergeChildren(old, fresh);
}

function mergeChildren(parent, freshParent) {
  const kindOf = (node) => `${node.nodeName} ${keyOf(node)}`;
  const spare = new Map();
  for (const node of parent.childNodes) {
    if (!spare.has(kindOf(node))) spare.set(kindOf(node), []);
    spare.get(kindOf(node)).push(node);
  }
  const wanted = [...freshParent.childNodes].map((fresh) => {
    const old = spare.get(kindOf(fresh))?.shift();
    if (old) merge(old, fresh);
    return old ?? fresh;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  // Moving a node would take its focus or selection away, so the others are put around it.
  const held = getSelection().isCollapsed ? document.activeElement : getSelection().anchorNode;
  let place = parent.firstChild;
  for (const node of wanted) {
    if (node === place || node.contains(held)) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
}

function decorate(root) {
  for (const time of $$("time[datetime]", root)) {
    const moment = new Date(time.dateTime);
    const local = localTime.format(moment);
    if (time.title) time.title = `${local}\n${time.title}`;
    else if (Number(time.dataset.local) !== -moment.getTimezoneOffset()) time.textContent = `${local}, your time`;
  }
  $("#pick-all", root)?.removeAttribute("hidden");
}

async function load(url, options) {
  const number = ++latest;
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS), ...options });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  decorate(page);
  return number === latest ? { response, page } : null;
}

function show(page) {
  for (const part of ["#nav", "#main", "link[rel=icon]"]) merge($(part), $(part, page));
  document.title = page.title;
  updatedAt = new Date();
  $("#stale").hidden = true;
  showSelection();
  searchOn();
}

function warn(text) {
  $("#stale").textContent = text;
  $("#stale").hidden = false;
}

// Refreshing

async function refresh() {
  try {
    // A row must not move from under a pointer that is on its way to one of its buttons.
    if (acting || performance.now() - aimedAt < AIMING_MS) return;
    const { response, page } = (await load(address, { headers: { "Dashboard-Refresh": "1" } })) ?? {};
    if (response?.status === 401) location.reload();
    else if (response?.ok || response?.status === 404) show(page);
    else if (response) goStale($("#main h1", page)?.textContent ?? "The dashboard is not answering");
  } catch {
    goStale("The dashboard is not answering");
  } finally {
    scheduleRefresh();
  }
}

function goStale(cause) {
  warn(`${cause}. This page is as of ${updatedAt.toLocaleTimeString()}; trying again.`);
  $("link[rel=icon]").href = "static/alarm.svg";
}

function scheduleRefresh() {
  clearTimeout(refreshTimer);
  if (!paused) refreshTimer = setTimeout(refresh, document.hidden ? HIDDEN_REFRESH_MS : REFRESH_MS);
  const button = $("#refresh");
  button.textContent = paused ? `Frozen at ${updatedAt.toLocaleTimeString()}` : "Live";
  button.title = paused ? "Resume refreshing" : "Stop refreshing";
  button.classList.toggle("stopped", paused);
  button.hidden = false;
}

// A search of very many jobs comes in stretches. Go on by ourselves while they are empty.
async function searchOn() {
  const link = $("a[data-continue]");
  if (!link) return;
  address = link.href;
  const answer = await load(address, { headers: { "Dashboard-Refresh": "1" } }).catch(() => null);
  if (answer?.response.ok) show(answer.page);
}

// Acting

function showSelection() {
  const boxes = $$("td.pick input");
  const count = boxes.filter((box) => box.checked).length;
  if (!$("#picked")) return;
  $("#picked").textContent = count ? `With the ${count} selected:` : "With the selected jobs:";
  $("#pick-all").checked = count === boxes.length;
  $("#pick-all").indeterminate = count > 0 && count < boxes.length;
}

async function act(form, button) {
  if (acting) return;
  acting = true;
  try {
    const url = button.getAttribute("formaction") ?? form.getAttribute("action");
    const { response, page } = (await load(url, { method: "POST", body: new URLSearchParams(new FormData(form)) })) ?? {};
    if (response?.status === 401) location.reload();
    else if (response && !response.ok) warn($$("#main :is(h1, p)", page).map((part) => part.textContent).join(". "));
    else if (response) {
      form.closest("details")?.removeAttribute("open");
      show(page);
      $("#notice").replaceChildren(...$("#notice", page).childNodes);
    }
  } catch {
    warn("The dashboard did not answer, so that may or may not have been done.");
  } finally {
    acting = false;
  }
}

async function preview(form) {
  const body = new URLSearchParams(new FormData(form));
  body.set("preview", "1");
  const answer = await load(form.getAttribute("action"), { method: "POST", body }).catch(() => null);
  if (answer?.response.ok) merge(form, $("#editor", answer.page));
}

document.addEventListener("submit", (event) => {
  clearTimeout(previewTimer);
  if (event.target.matches("[data-in-place]") && !event.submitter.matches("[data-leaves]")) {
    event.preventDefault();
    act(event.target, event.submitter);
  }
});

document.addEventListener("input", ({ target }) => {
  if (target.id === "pick-all") for (const box of $$("td.pick input")) box.checked = target.checked;
  showSelection();
  if (target.form?.matches("[data-previews]")) {
    latest++; // an answer about what was typed before this is out of date
    clearTimeout(previewTimer);
    previewTimer = setTimeout(preview, PREVIEW_DELAY_MS, target.form);
  }
});

document.addEventListener("pointermove", ({ target }) => {
  if (target.closest?.("td.acts, td.pick")) aimedAt = performance.now();
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  // Enter in a selection box would press the first button of its form.
  if (key === "Enter" && target.matches(".pick input")) event.preventDefault();
  if (key === "Escape") {
    $(".menu[open]")?.removeAttribute("open");
    $("#notice").replaceChildren();
  }
  if (key === "/" && !target.matches("input, textarea, select") && $("[type=search]")) {
    event.preventDefault();
    $("[type=search]").focus();
  }
});

decorate(document);
$("[aria-invalid]")?.focus();
$("#options-timezone")?.append(...["UTC", ...Intl.supportedValuesOf("timeZone")].map((zone) => new Option("", zone)));
if (document.body.matches("[data-live]") && $("#refresh")) {
  $("#refresh").addEventListener("click", () => {
    paused = !paused;
    sessionStorage.setItem("kcron-paused", paused ? "yes" : "no");
    scheduleRefresh();
    if (!paused) refresh();
  });
  document.addEventListener("visibilitychange", () => !document.hidden && !paused && refresh());
  scheduleRefresh();
  searchOn();
}
