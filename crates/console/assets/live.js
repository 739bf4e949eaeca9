// @ts-check
// Keeps the parts of a page that are marked `data-live` current. Pages work without it.

const CLOCK_MS = 30_000;
const address = location.pathname.replace(/^(\/holds\/\w+)\/.*/, "$1");
/** @type {EventSource | undefined} */
let events;
let refreshing = Promise.resolve();

/** @returns {void} */
function showStale() {
  document.getElementById("stale")?.removeAttribute("hidden");
}

/**
 * A form is never swapped for another, nor taken from somebody who is using it.
 * @param {Element} part
 * @param {Element} fresh
 * @returns {void}
 */
function update(part, fresh) {
  if (part.innerHTML === fresh.innerHTML) return;
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  const typed = [...part.querySelectorAll("input")].some((input) => input.value !== input.defaultValue);
  if (part.querySelector("form") && (fresh.querySelector("form") || focused || typed)) {
    showStale();
    return;
  }
  part.replaceChildren(...fresh.childNodes);
  const links = [...part.querySelectorAll("a")];
  links.find((link) => link.getAttribute("href") === focused?.getAttribute("href"))?.focus();
}

/** @returns {Promise<void>} */
async function fetchAndUpdate() {
  const response = await fetch(address, { headers: { "countersign-unattended": "1" }, redirect: "manual" });
  if (!response.ok) return showStale();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh) update(part, fresh);
  }
}

/** @returns {void} */
function refresh() {
  refreshing = refreshing.then(fetchAndUpdate).catch(showStale);
}

/**
 * Browsers allow six connections to a site, so of hidden tabs only an Inbox keeps one.
 * @returns {void}
 */
function listen() {
  events?.close();
  if (document.hidden && !document.querySelector("[data-in-background]")) return;
  events = new EventSource("/events");
  events.onmessage = refresh;
  events.onerror = () => events?.readyState === EventSource.CLOSED && showStale();
}

document.addEventListener("visibilitychange", listen);
setInterval(() => document.hidden || refresh(), CLOCK_MS);
listen();
