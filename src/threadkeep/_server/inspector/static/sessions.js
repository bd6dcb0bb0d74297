// The list of sessions, and the search through them.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { number, sentence, time } from "./format.js";
import { highlight } from "./highlight.js";
import { watch } from "./live.js";
import { go, href, keep, kept } from "./place.js";
import { recentUsers, userField } from "./users.js";
import {
  badge,
  boundsBadges,
  button,
  empty,
  form,
  heading,
  paged,
  region,
  table,
} from "./widgets.js";

const COLUMNS = [
  ["Session", "id"],
  ["Opens with", "wide"],
  ["User", "id.minor"],
  ["Entries", "figure.minor"],
  ["Last written", "figure.minor"],
];

export async function sessions(values, me) {
  const { q, user, app } = values;
  const query = h("input.grow", {
    type: "search",
    value: q,
    placeholder: "Search titles, ids, users and messages",
    "aria-label": "Search",
  });
  const who = userField(await recentUsers(), user, "All users");
  const within = h("input.user", { value: app, placeholder: "All apps", "aria-label": "App" });
  const search = () => go("sessions", { q: query.value.trim(), user: who.read(), app: within.value });
  return h(
    "div.page",
    heading("Sessions", "The last written first."),
    form("row.search", search, query, me.is_service && who.element, within, h("button", "Search")),
    list(values),
    q && messages(values),
  );
}

function list({ q, user, app }) {
  const fetchPage = (cursor) => get("inspector/sessions", { user, query: { q, app, cursor } });
  const newest = h("div.stack");
  let shown;
  const show = (page, first) => {
    const content = highlight(listed(page, first, q || user || app), q);
    if (!first) return content;
    shown = JSON.stringify(page.items);
    return fill(newest, content);
  };
  const element = region("div.stack", () => paged("sessions", fetchPage, show));
  if (q) return element;
  watch(element, async () => {
    // Rows must not move under someone who is about to choose one, or who has read further.
    const isInUse = () => kept("sessions") > 1 || newest.querySelector("tr:hover, :focus");
    if (isInUse()) return;
    const page = await fetchPage();
    if (isInUse() || JSON.stringify(page.items) === shown) return;
    fill(element, await paged("sessions", fetchPage, show, page));
  });
  return element;
}

function listed(page, first, narrowed) {
  if (page.items.length) return table(COLUMNS, page.items.map(row));
  if (page.cursor) return h("p.muted", "No match among these sessions. There are older ones.");
  if (!first) return h("p.muted", "There are no more.");
  return narrowed
    ? h("p.muted", "No session's id, title, user, app or opening words match.")
    : empty("No sessions yet", "They appear here when your application starts one.");
}

const linkTo = (session, values) =>
  h(
    "a.name",
    { href: href("session", { ref: session.ref, ...values }), title: session.id },
    session.title ?? session.id,
  );

const userOf = ({ user, app }) =>
  user && h("a.name.quiet", { href: href("memory", { user, app }) }, user);

const row = (session) => [
  linkTo(session),
  h(
    "div.row.line.wraps",
    session.parent && badge("fork"),
    boundsBadges(session),
    session.opening ? h("span.name", session.opening) : h("span.muted", "no user message"),
  ),
  userOf(session),
  number(session.head),
  time(session.updated),
];

/** The words as a phrase come first. Many more sessions may have them all somewhere. */
function messages({ q, user, app }) {
  const card = (terms) => (hit) =>
    h(
      "article.card.padded.stack.tight",
      h(
        "div.row",
        linkTo(hit.session, { at: hit.seq, q: terms }),
        boundsBadges(hit.session),
        userOf(hit.session),
        hit.at && h("span.row.end.muted", sentence(hit.role), time(hit.at)),
      ),
      highlight(h("p.text", hit.text), terms),
    );
  const hits = (terms, none) =>
    paged(
      `hits of ${terms}`,
      (cursor) => get("inspector/messages", { user, query: { q: terms, app, cursor } }),
      (page, first) => {
        if (page.items.length) return page.items.map(card(terms));
        return first ? none() : h("p.muted", "There are no more.");
      },
    );
  const nothing = () => h("p.muted", "No message matches.");
  const found = region("div.stack", async () => {
    if (!/\s/.test(q) || /["“”]/.test(q)) return hits(q, nothing);
    const loose = h("div.stack");
    const widen = () => {
      keep("any order", true);
      const more = region("div.stack", () => hits(q, nothing));
      return fill(loose, h("h2", "Sessions with all the words, in any order"), more);
    };
    fill(loose, button("Find the words in any order", widen));
    const exact = await hits(`"${q}"`, () => h("p.muted.none", "No message has this very phrase."));
    if (kept("any order") || exact[0].matches?.(".none")) widen();
    return [exact, loose];
  });
  return [h("h2", "In messages"), found];
}
