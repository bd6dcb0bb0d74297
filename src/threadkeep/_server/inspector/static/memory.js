// One user's memory, or a shared scope's.

import { ask } from "./actions.js";
import { get, post } from "./api.js";
import { fill, h } from "./dom.js";
import { counted } from "./format.js";
import { hasAll, highlight } from "./highlight.js";
import { memoryCard } from "./memory-card.js";
import { go, here, href } from "./place.js";
import { procedures } from "./procedures.js";
import { recall } from "./recall.js";
import { appsOf, recentUsers, userField } from "./users.js";
import { announce, button, empty, form, heading, links, paged, region } from "./widgets.js";

const KINDS = ["fact", "profile", "procedure", "episode", "summary"];
const TABS = [
  ["", "Current", (...given) => items(false, ...given)],
  ["all", "With retired", (...given) => items(true, ...given)],
  ["procedures", "Procedures", procedures],
  ["recall", "Try a recall", recall],
];

export async function memory(values, me) {
  const users = await recentUsers();
  const { scope } = values;
  const user = scope ? undefined : (me.user ?? (values.user || users[0]));
  const app = user && values.app;
  const owner = { user, query: { scope, app } };
  const [tab, label, show] = TABS.find(([name]) => name === values.tab) ?? TABS[0];

  const who = userField(users, user, "User");
  const shared = h("input.user", {
    value: scope,
    placeholder: "Or a shared scope",
    "aria-label": "Shared scope",
  });
  who.input.addEventListener("input", () => (shared.value = ""));
  const open = () =>
    go("memory", shared.value ? { scope: shared.value, tab } : { user: who.read(), tab });
  const chooser =
    (me.is_service || me.scopes.length > 0) &&
    form("row", open, me.is_service && who.element, shared, h("button", "Open"));
  if (!user && !scope) {
    const hint = "No session has a user. Enter a user's id above to see their memory.";
    return h("div.page", heading("Memory", null, chooser), empty("Choose a user", hint));
  }
  const tabs = TABS.map(([name, title]) => [title, href("memory", { user, scope, app, tab: name })]);
  const named = (one) => (one ? `App: ${one}` : "No app");
  const apps = [null, ...(user ? await appsOf(user) : [])].map((one) => [
    named(one),
    href("memory", { user, app: one, tab }),
  ]);
  return h(
    "div.page",
    heading(
      "Memory",
      scope ? `The shared scope ${scope}` : `What is remembered of ${user}${app ? ` in ${app}` : ""}`,
      chooser,
    ),
    h(
      "div.row",
      h("nav.switch", { "aria-label": "Memory" }, links(tabs, label)),
      apps.length > 1 && h("nav.switch", { "aria-label": "App" }, links(apps, named(app))),
      user &&
        h(
          "span.row.end",
          h("a", { href: href("sessions", { user, app }) }, "Their sessions"),
          eraser(user, who),
        ),
    ),
    !app &&
      apps.length > 1 &&
      h("p.callout.warn", "This is only their memory outside any app. Each app above has its own."),
    show(owner, me, values),
  );
}

function items(all, owner, me, { q = "", kind }) {
  const matches = (item) => hasAll(`${item.text} ${item.topic ?? ""}`, q);
  /** Reads on past the pages that have no match. */
  const fetchPage = async (cursor) => {
    const query = { ...owner.query, all, kinds: kind, cursor };
    const page = await get("v1/memory/items", { ...owner, query });
    const found = page.items.filter(matches);
    return found.length || !page.cursor ? { ...page, items: found } : fetchPage(page.cursor);
  };
  // In place, so that no other card moves under the pointer.
  const forgotten = (ids) => {
    for (const card of list.querySelectorAll("article")) {
      if (ids.includes(card.dataset.id)) fill(card, h("p.muted", "Forgotten.")).focus({ preventScroll: true });
    }
  };
  const hint = "Memories come from remember(), or are learned when the store has a model.";
  const show = (page, first) => {
    const card = (item) => highlight(memoryCard(item, owner, me, { forgotten }), q);
    if (page.items.length) return page.items.map(card);
    if (!first) return h("p.muted", "There are no more.");
    return q || kind ? empty("No memory matches") : empty("No memories", hint);
  };
  const list = region("div.stack", () => paged("memories", fetchPage, show));

  const text = h("input.grow", {
    type: "search",
    value: q,
    placeholder: "Filter by words",
    "aria-label": "Filter",
  });
  const filter = () => go("memory", { ...here().values, q: text.value.trim(), kind: kinds.value });
  const kinds = h(
    "select",
    { "aria-label": "Kind", onchange: filter },
    h("option", { value: "" }, "All kinds"),
    KINDS.map((one) => h("option", { selected: one === kind }, one)),
  );
  return [form("row", filter, text, kinds, h("button", "Filter")), list];
}

function eraser(user, who) {
  // An id may hold what cannot be typed, so it is typed as it is shown.
  const typable = (text) => h("span", text).textContent.normalize().replace(/\s+/g, " ").trim();
  const question = ({ sessions }) =>
    ask({
      title: `Erase ${user}?`,
      text: `This removes ${counted(sessions.length, "session")} and every memory and token of ${user}, in every app. It cannot be undone.`,
      field: { label: "Type the user's id to confirm", input: h("input", { autocomplete: "off" }) },
      verb: "Erase",
      danger: true,
      work: async (typed) => {
        if (typable(typed) !== typable(user)) throw new Error(`That is not the id ${user}.`);
        await post("v1/erase", { user });
        return `Erased ${user}.`;
      },
      after: () => go("sessions"),
    });
  const count = () =>
    post("v1/erase", { user, body: { dry_run: true } }).then(question, (error) =>
      announce(error.message, true),
    );
  const erase = button("Erase user…", count, { class: "risky" });
  who.input.addEventListener("input", () => (erase.disabled = who.read() !== user));
  return erase;
}
