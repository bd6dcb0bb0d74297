// The list of sessions, and the search through them.

import { get, post } from "./api.js";
import { h } from "./dom.js";
import { counted, number, time } from "./format.js";
import { href, remember } from "./place.js";
import { hitCard } from "./recall.js";
import { appsOf, recentUsers, userField } from "./users.js";
import {
  badge,
  boundsBadges,
  empty,
  form,
  heading,
  load,
  paged,
  region,
  table,
  watch,
} from "./widgets.js";

const USERS_SEARCHED = 5;
const COLUMNS = [
  ["Session", "id"],
  ["Opens with", "wide"],
  ["User", "id"],
  ["Entries", "figure"],
  ["Last written", "figure"],
];

export async function sessions(values, me) {
  const users = await recentUsers();
  const query = h("input.grow", {
    type: "search",
    value: values.q,
    placeholder: "Search ids, users and messages",
    "aria-label": "Search",
  });
  const who = userField(users, values.user, "All users");
  const within = h("input.user", { value: values.app, placeholder: "All apps", "aria-label": "App" });
  const results = h("div.stack");
  let refresh = null; // only for a first page without a search
  const show = () =>
    load(results, async () => {
      const [q, user, app] = [query.value.trim(), who.read(), within.value];
      const fetchPage = (cursor) => get("inspector/sessions", { user, query: { q, app, cursor } });
      let shown;
      const draw = (page, first) => {
        shown = first && JSON.stringify(page);
        return listed(page, first, q || user || app);
      };
      const own = async () => {
        if (q || !shown) return;
        const page = await fetchPage();
        const isNew = shown && refresh === own && shown !== JSON.stringify(page);
        if (isNew && !isInUse(results))
          load(results, () => paged((cursor) => (cursor ? fetchPage(cursor) : page), draw));
      };
      refresh = own;
      return [await paged(fetchPage, draw), q && messages(q, user ? [user] : users, app)];
    });
  watch(results, () => refresh());
  const search = () => {
    remember("sessions", { q: query.value.trim(), user: who.read(), app: within.value });
    show();
  };
  show();
  return h(
    "div.page",
    heading("Sessions", "The last written first."),
    form("row", search, query, me.is_service && who.element, within, h("button", "Search")),
    results,
  );
}

/** A row must not move from under the pointer or the focus. */
const isInUse = (list) => list.querySelector("a:hover, a:focus, button:hover, button:focus");

function listed(page, first, narrowed) {
  if (page.items.length) return table(COLUMNS, page.items.map(row));
  if (page.cursor) return h("p.muted", "No match among these sessions. There are older ones.");
  if (!first) return h("p.muted", "There are no more.");
  return narrowed
    ? h("p.muted", "No session's id, user, app or opening words match.")
    : empty("No sessions yet", "They appear here when your application starts one.");
}

function row(session) {
  const { user, app } = session;
  return [
    h("a.name", { href: href("session", { ref: session.ref }), title: session.id }, session.id),
    h(
      "div.row.line",
      session.parent && badge("fork"),
      boundsBadges(session),
      session.opening ? h("span.name", session.opening) : h("span.muted", "no user message"),
    ),
    user && h("a.name.quiet", { href: href("memory", { user, app }) }, user),
    number(session.head),
    time(session.updated),
  ];
}

/** Each user has an index of their own in each app, so there is no search across them all. */
function messages(query, users, only) {
  const searched = users.slice(0, USERS_SEARCHED);
  const body = { query, kinds: ["message"], limit: 10 };
  const found = region("div.stack", async () => {
    const asked = searched.map(async (user) => {
      const apps = only ? [only] : [null, ...(await appsOf(user))];
      return Promise.all(apps.map((app) => post("v1/memory/recall", { user, query: { app }, body })));
    });
    const hits = (await Promise.all(asked)).flat().flatMap((answer) => answer.items);
    return hits.length ? hits.map(hitCard) : h("p.muted", "No message matches.");
  });
  const partly = `Of the ${counted(searched.length, "user")} who wrote last. Name a user for others.`;
  return [h("h2", "In messages"), users.length > searched.length && h("p.muted", partly), found];
}
