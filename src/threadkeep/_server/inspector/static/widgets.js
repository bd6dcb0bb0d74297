// The pieces that views share.

import { append, fill, h } from "./dom.js";
import { hold } from "./gestures.js";
import { href } from "./place.js";

export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const boundsBadges = (session) => [
  session.app && badge(`app: ${session.app}`, "accent"),
  session.private && badge("private", "warn"),
];
export const empty = (title, hint) => h("div.empty", h("strong", title), hint && h("p", hint));

export const button = (label, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, label);

export const sessionLink = (id, at, label = id) =>
  h("a.name", { href: href("session", { id, at }) }, label);

export const heading = (title, hint, ...more) =>
  h("div.heading", h("div", h("h1", title), hint && h("p.muted", hint)), ...more);

export function links(entries, current) {
  return entries.map(([label, to]) =>
    h("a", { href: to, "aria-current": label === current && "page" }, label),
  );
}

export function table(columns, rows) {
  const cell = (tag, index, content) => h(`${tag}.${columns[index][1]}`, content);
  const head = h(
    "tr",
    columns.map(([title], index) => cell("th", index, title)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      row.map((one, index) => cell("td", index, one)),
    ),
  );
  return h("div.card.scrolls", h("table", h("thead", head), h("tbody", body)));
}

export function form(selector, submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return h(`form.${selector}`, { onsubmit }, children);
}

/** A disclosure whose content is made when it is first opened. */
export function folded(selector, summary, content, open = false) {
  const details = h(`details.${selector}`, { open }, h("summary", summary));
  const add = () => append(details, content());
  if (open) add();
  else details.addEventListener("toggle", add, { once: true });
  return details;
}

export function diff(text) {
  const kinds = { "+": "added", "-": "removed", "@": "muted" };
  const lines = text.trimEnd().split("\n");
  const shown = lines[0].startsWith("--- ") ? lines.slice(2) : lines;
  return h(
    "pre.diff",
    shown.map((line) => h(`span.${kinds[line[0]] ?? "same"}`, line)),
  );
}

const latest = new WeakMap();

/** Show what `make` gives in `region`: loading, then the result or an error. The last call wins. */
export async function load(region, make) {
  const turn = {};
  const isCurrent = () => latest.get(region) === turn;
  latest.set(region, turn);
  region.setAttribute("aria-busy", "true");
  if (!region.firstChild) fill(region, h("p.loading", { role: "status" }, "Loading…"));
  let content;
  try {
    content = await make();
  } catch (error) {
    const again = button("Try again", () => load(fill(region), make));
    const title = h("strong", "This could not be loaded");
    content = h("div.empty.failed", { role: "alert" }, title, h("p", error.message), again);
  }
  if (!isCurrent()) return false;
  const hadFocus = region.contains(document.activeElement);
  fill(region, content).removeAttribute("aria-busy");
  hold();
  if (hadFocus) {
    if (!region.hasAttribute("tabindex")) region.tabIndex = -1;
    region.focus({ preventScroll: true });
  }
  return true;
}

/** A new region that loads itself. `make` is given the function that loads it again. */
export function region(selector, make) {
  const element = h(selector);
  const reload = () => load(element, () => make(reload));
  reload();
  return element;
}

const POLL_MS = 2000;

/** Call `poll` now and then while `element` is on a visible page. One that fails is tried again. */
export function watch(element, poll) {
  setTimeout(async () => {
    if (!element.isConnected) return;
    if (!document.hidden) await poll().catch(() => {});
    watch(element, poll);
  }, POLL_MS);
}

/** One page of a list, and a button that puts the next in its own place. */
export async function paged(fetchPage, show, cursor) {
  const page = await fetchPage(cursor);
  const rest = h("div.stack");
  const more = () => load(rest, () => paged(fetchPage, show, page.cursor));
  return [show(page, !cursor), page.cursor && fill(rest, button("Show more", more))];
}

let hiding;

export function announce(text, failed = false) {
  const notice = document.getElementById("notice");
  fill(notice, h(failed ? "p.bad" : "p", text));
  clearTimeout(hiding);
  hiding = setTimeout(() => fill(notice), failed ? 12000 : 4000);
}
