// The pieces that views share.

import { append, fill, h } from "./dom.js";
import { hold } from "./gestures.js";
import { href, keep, kept, redraw } from "./place.js";

export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const boundsBadges = (session) => [
  session.app && badge(`app: ${session.app}`, "accent"),
  session.private && badge("private", "warn"),
  session.subagent && badge("subagent"),
  session.archived && badge("archived"),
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
    const again = button("Try again", redraw); // the rest of the view may have failed too
    const title = h("strong", "This could not be loaded");
    content = h("div.empty.failed", { role: "alert" }, title, h("p", error.message), again);
  }
  if (!isCurrent()) return false;
  const hadFocus = region.contains(document.activeElement);
  fill(region, content).removeAttribute("aria-busy");
  hold();
  dispatchEvent(new Event("loaded"));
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

/**
 * A list's pages, as many as this visit has had, and a button that puts the next in its own place.
 * `name` tells it from the view's other lists. `known` is its first page, if that is at hand.
 */
export function paged(name, fetchPage, show, known) {
  async function from(count, cursor) {
    const page = (count === 1 && known) || (await fetchPage(cursor));
    const shown = show(page, count === 1);
    if (!page.cursor) return [shown];
    if (count < kept(name)) return [shown, await from(count + 1, page.cursor)];
    const rest = h("div.stack");
    const more = () => {
      keep(name, count + 1);
      load(rest, () => from(count + 1, page.cursor));
    };
    return [shown, fill(rest, button("Show more", more))];
  }
  return from(1);
}

let hiding;

export function announce(text, failed = false) {
  const notice = document.getElementById("notice");
  fill(notice, h(failed ? "p.bad" : "p", text));
  clearTimeout(hiding);
  hiding = setTimeout(() => fill(notice), failed ? 12000 : 4000);
}
