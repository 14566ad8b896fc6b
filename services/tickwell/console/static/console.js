// The server renders every page whole. This keeps the page current and adds keys, dialogs and local times.
import { morph } from "./morph.js";

const POLL_MS = 2000;
const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

function on(type, selector, listener) {
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) listener(element, event);
  });
}

// Times

const format = (options) => new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options }).format;
const minute = format({ hour: "2-digit", minute: "2-digit" });
const second = format({ hour: "2-digit", minute: "2-digit", second: "2-digit" });
const day = format({ day: "numeric", month: "short" });
const date = format({ dateStyle: "medium" });
const full = format({ dateStyle: "full", timeStyle: "long" });

function localise(root) {
  const now = new Date();
  for (const element of $$("time", root)) {
    const time = new Date(element.dateTime);
    element.title = full(time);
    if (element.dataset.show === "minute") element.textContent = minute(time);
    if (element.dataset.show === "second") element.textContent = second(time);
    if (element.dataset.show !== "clock") continue;
    const prefix = time.getFullYear() === now.getFullYear() ? day(time) : date(time);
    element.textContent = date(time) === date(now) ? second(time) : `${prefix}, ${second(time)}`;
  }
}

// Updates

let paused = false;
let latest = 0;

function indicate(state) {
  const button = $("#live");
  if (button && button.dataset.state !== state) button.textContent = button.dataset.state = state;
}

async function refresh({ afterAction = false } = {}) {
  const turn = ++latest;
  const whole = turn % 5 === 0 || $("[data-later]");
  const headers = afterAction ? {} : { "Tickwell-Poll": whole ? "all" : "quick" };
  const response = await fetch(location.href, { headers, signal: AbortSignal.timeout(15000) });
  if (response.redirected) return location.reload(); // Signed out, which a real visit explains.
  const page = parse(await response.text());
  if (afterAction) announce(page);
  if (turn !== latest || (!afterAction && held())) return;
  if (response.status >= 500) return indicate("Offline"); // The last good page says more than an error would.
  localise(page);
  // A list that has moved past the focused row stands still until the focus leaves it.
  const row = $("tr[id]:has(:focus-visible)");
  if (row && !afterAction && !page.getElementById(row.id)) {
    page.getElementById(row.parentElement.id)?.replaceWith(row.parentElement.cloneNode(true));
  }
  morph($("main"), $("main", page));
  if (pointer) readOut(...pointer);
  document.title = page.title;
  indicate(paused ? "Paused" : "Live");
}

function held() {
  const selecting = getSelection().toString() !== "" && !$("input:focus, textarea:focus");
  return paused || selecting || Boolean($("dialog[open], form[aria-busy]"));
}

async function poll() {
  if (!document.hidden && $("main[data-live]")) {
    if (held()) indicate("Paused");
    else await refresh().catch(() => indicate("Offline"));
  }
  $("#live")?.toggleAttribute("hidden", !$("main[data-live]"));
  setTimeout(poll, POLL_MS);
}

on("click", "#live", () => {
  paused = !paused;
  indicate(paused ? "Paused" : "Live");
});

// Actions

let fading;

function announce(page) {
  const flash = $("#flash");
  if (page) flash.replaceChildren(...($("#flash", page)?.children ?? []));
  clearTimeout(fading);
  if ($("#flash .good")) fading = setTimeout(() => flash.replaceChildren(), 6000);
}

function confirmed(form) {
  const dialog = $("#confirm");
  $("p", dialog).textContent = form.dataset.confirm;
  $("[value=yes]", dialog).textContent = $("button", form).textContent;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

on("submit", "form[data-action]", async (form, event) => {
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.confirm && !(await confirmed(form)))) return;
  form.ariaBusy = "true";
  try {
    const body = new URLSearchParams(new FormData(form));
    const response = await fetch(form.action, { method: "POST", body, headers: { "Tickwell-Action": "1" } });
    const next = new URL(response.headers.get("Tickwell-Next") ?? location.href, location.href);
    if (next.pathname !== location.pathname || response.redirected) location.assign(next);
    else if (response.ok) await refresh({ afterAction: true });
    else announce(parse(await response.text()));
  } catch {
    announce(parse($("#unreachable").innerHTML));
  } finally {
    form.ariaBusy = null;
  }
});

on("click", "#flash", (flash) => getSelection().isCollapsed && flash.replaceChildren());

// Filters apply as they change, and the address bar follows.

function debounced(work, ms) {
  let timer;
  return (...values) => {
    clearTimeout(timer);
    timer = setTimeout(work, ms, ...values);
  };
}

function applyFilters(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
  refresh({ afterAction: true }).catch(() => indicate("Offline"));
}

on("input", "form.filters", debounced(applyFilters, 180));
on("submit", "form.filters", (form, event) => {
  event.preventDefault();
  applyFilters(form);
});

// The job form

function showChosen(form) {
  for (const field of $$("[data-choice]", form)) {
    field.hidden = form.elements[field.dataset.choice].value !== field.dataset.option;
  }
}

let previews = 0;
const preview = debounced(async (form) => {
  const turn = ++previews;
  const response = await fetch(form.dataset.preview, { method: "POST", body: new URLSearchParams(new FormData(form)) });
  const fresh = $("#preview", parse(await response.text()));
  if (fresh && turn === previews) morph($("#preview"), fresh);
}, 150);

on("input", "form[data-preview]", (form) => {
  showChosen(form);
  preview(form);
});

// Charts show the values under the pointer.

let pointer = null;

function readOut(figure, clientX) {
  const svg = $("svg", figure);
  if (!svg?.dataset.xs) return;
  const box = svg.getBoundingClientRect();
  const xs = JSON.parse(svg.dataset.xs);
  const x = ((clientX - box.left) / box.width) * svg.viewBox.baseVal.width;
  const nearest = xs.reduce((best, each, i) => (Math.abs(each - x) < Math.abs(xs[best] - x) ? i : best), 0);
  const resting = clientX === null;
  const cursor = $(".cursor", svg);
  cursor.setAttribute("visibility", resting ? "hidden" : "visible");
  cursor.setAttribute("transform", `translate(${xs[nearest]})`);
  $(".moment", figure).textContent = resting ? "" : second(JSON.parse(svg.dataset.times)[nearest]);
  for (const value of $$("[data-readings]", figure)) {
    value.textContent = resting ? value.dataset.latest : JSON.parse(value.dataset.readings)[nearest];
  }
}

document.addEventListener("pointermove", (event) => {
  const figure = event.target.closest?.(".plot")?.closest("figure");
  if (pointer && pointer[0] !== figure) readOut(pointer[0], null);
  pointer = figure ? [figure, event.clientX] : null;
  if (pointer) readOut(...pointer);
});

// Theme and keys

on("click", "#theme", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = document.documentElement.dataset.theme === "auto" ? (system === "dark" ? "light" : "dark") : "auto";
  localStorage.setItem("theme", next);
  document.documentElement.dataset.theme = next;
});
on("click", "#help", () => $("#keys").showModal());

function step(by) {
  const links = $$("tbody tr").map((row) => $("a", row)).filter(Boolean);
  const at = links.findIndex((link) => link.closest("tr").contains(document.activeElement));
  links[Math.max(0, Math.min(links.length - 1, at + by))]?.focus();
}

let previousKey = "";
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    $("#flash").replaceChildren();
    if (event.target.matches(".filters input")) event.target.blur();
  }
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, select, dialog")) return;
  const keys = previousKey === "g" ? `g ${event.key}` : event.key;
  previousKey = keys;
  const target = $$("[data-key]").find((element) => element.dataset.key === keys);
  if (keys === "j" || keys === "k") step(keys === "j" ? 1 : -1);
  else if (target?.matches("input")) target.focus();
  else if (target) target.click();
  else return;
  event.preventDefault();
});

localise(document);
announce();
$$("form[data-preview]").forEach(showChosen);
$$("[data-follow]").forEach((output) => (output.scrollTop = output.scrollHeight));
$("[aria-invalid]")?.focus();
setTimeout(poll, $("[data-later]") ? 0 : POLL_MS);
