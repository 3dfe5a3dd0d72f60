// Shortcuts, live regions and smoother forms. Every page works without this file.
"use strict";

const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const CONTROLS = "input:not([type=hidden]), textarea, select";
const decision = one("#decision");

async function load(url, options) {
  const response = await fetch(url, options);
  if (!response.ok || new URL(response.url).pathname === "/sign-in") throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// A form's `action` property is hidden by a field of that name.
const post = (form, more = []) =>
  load(form.getAttribute("action"), { method: "POST", body: new URLSearchParams([...new FormData(form), ...more]) });

// Live regions. `data-live` is the number of seconds between looks, and goes when nothing more can change.

const sources = new Map(all("[data-live]").map((region) => [region.id, region.outerHTML]));

function replace(region, fresh) {
  const selection = getSelection();
  const busy = one(":popover-open", region) || (!selection.isCollapsed && region.contains(selection.anchorNode));
  if (!fresh || busy || sources.get(region.id) === fresh.outerHTML) return;
  sources.set(region.id, fresh.outerHTML);
  const active = region.contains(document.activeElement) ? document.activeElement : null;
  const name = (element) => element.getAttribute("href") ?? element.closest("details")?.id ?? element.textContent;
  for (const details of all("details[id]", region)) {
    one(`#${CSS.escape(details.id)}`, fresh)?.toggleAttribute("open", details.open);
  }
  region.replaceWith(fresh);
  if (active) all(active.tagName, fresh).find((each) => name(each) === name(active))?.focus({ preventScroll: true });
}

async function refresh() {
  try {
    const page = await load(one("[data-source]")?.dataset.source ?? location.href);
    for (const region of all("[data-live]")) replace(region, page.getElementById(region.id));
    // It changes when the reviewer signs in again in another tab.
    for (const field of all("[name=csrf]")) field.value = one("[name=csrf]", page).value;
    one("#offline").hidden = true;
  } catch {
    one("#offline").hidden = false;
  }
  lock();
}

function watch(took = 0) {
  const seconds = Math.min(...all("[data-live]").map((region) => Number(region.dataset.live)));
  if (seconds === Infinity) return;
  setTimeout(async () => {
    const started = performance.now();
    if (!document.hidden) await refresh();
    watch(performance.now() - started);
  }, Math.max(seconds * 1000, Math.min(took * 5, 15000)));
}
watch();

document.addEventListener("mouseover", ({ target }) => {
  if (target.matches?.("time")) target.title = new Date(target.dateTime).toLocaleString();
});

// The review screen.

// The next item, or a changed one, appears under the same button, so a double click would approve it unread.
let settling = Boolean(decision && one("[data-arrived], [role=alert]"));
let redrawing = 0; // Until then, a row that was removed is still in the form.
let edited = false;
let chosen; // A shortcut that could not take the focus while the buttons were settling.

function lock() {
  // A form that was sent without a connection would be lost.
  const locked = settling || redrawing > 0 || Boolean(one("[data-locked], #offline:not([hidden])"));
  for (const button of all("#decision [name=action]")) button.disabled = locked;
}

function enter(root) {
  const control = root?.matches(CONTROLS) ? root : root && (one(CONTROLS, root) ?? one("button", root));
  control?.focus();
}

// One at a time, or a second Remove would bring the first row back.
let changing = Promise.resolve();

function change(order) {
  begin();
  redrawing += 1;
  lock();
  changing = changing.then(() => redraw(order));
}

function begin() {
  if (!edited && one("#claim")) post(one("#claim")).then(refresh, refresh);
  edited = true;
}

async function redraw(order) {
  try {
    const fresh = (await post(decision, [["change", order]])).getElementById("fields");
    // What was typed while the server answered.
    for (const control of all(CONTROLS, fresh)) control.value = decision.elements[control.name]?.value ?? control.value;
    one("#fields").replaceWith(fresh);
    enter(document.getElementById(fresh.dataset.focus));
  } catch {
    one("#offline").hidden = false;
  }
  redrawing -= 1;
  lock();
}

if (decision) {
  lock();
  setTimeout(() => {
    settling = false;
    lock();
    chosen?.();
  }, 700);
  // Only to a field that is at fault: going to any other would scroll the reason out of sight.
  const note = decision.elements[{ send_back: "guidance", reject: "reason" }[decision.elements.tab?.value]];
  if (one("[role=alert]")) enter(one("[aria-invalid]") ?? (note?.value.trim() === "" ? note : null));
  decision.addEventListener("input", ({ target }) => target.name === "tab" || begin());
  decision.addEventListener("change", ({ target }) => {
    if (target.matches("[data-variant]")) change(`show ${target.name}`);
  });
  addEventListener("beforeunload", (event) => edited && event.preventDefault());
}

let sent = false;
addEventListener("pageshow", () => { sent = false; });
document.addEventListener("submit", (event) => {
  if (event.submitter?.name === "change") {
    event.preventDefault();
    change(event.submitter.value);
  } else if (event.target.method === "post") {
    if (sent) event.preventDefault();
    if (event.target === decision) edited = false;
    sent = !edited;
    setTimeout(() => { sent = false; }, 5000);
  }
});

document.addEventListener("change", ({ target }) => target.matches("[data-apply]") && target.form.requestSubmit());
if (!isSecureContext) one("#insecure")?.removeAttribute("hidden");

// Shortcuts. No single key decides anything: a letter only chooses, and Enter sends.

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && event.repeat && target.matches("button")) return event.preventDefault();
  if (key === "Enter" && (event.ctrlKey || event.metaKey)) return target.closest(".panel")?.querySelector("[name=action]").click();
  if (target.matches("input:not([type=radio]), textarea, select")) return key === "Escape" ? target.blur() : undefined;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "j" || key === "k") {
    const rows = all("a.row");
    return rows[Math.max(0, rows.indexOf(target) + (key === "j" ? 1 : -1))]?.focus();
  }
  const control = event.repeat ? null : all("[data-key]").find((each) => each.dataset.key === key.toLowerCase());
  if (!control) return;
  event.preventDefault();
  if (control.type === "search") return control.select();
  control.click();
  if (control.name !== "tab") return;
  const panel = one(`[data-panel=${control.value}]`);
  chosen = () => panel.contains(document.activeElement) || enter(panel);
  chosen();
});
