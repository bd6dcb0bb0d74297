// One user's memory, or a shared scope's.

import { ask } from "./actions.js";
import { get, post } from "./api.js";
import { h } from "./dom.js";
import { counted } from "./format.js";
import { memoryCard } from "./memory-card.js";
import { go, href } from "./place.js";
import { procedures } from "./procedures.js";
import { recall } from "./recall.js";
import { appsOf, recentUsers, userField } from "./users.js";
import { announce, button, empty, form, heading, links, paged, region } from "./widgets.js";

const TABS = [
  ["", "Current", (owner) => items(owner, false)],
  ["all", "With retired", (owner) => items(owner, true)],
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
  const chooser = form("row", open, me.is_service && who.element, shared, h("button", "Open"));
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
          eraser(user),
        ),
    ),
    show(owner),
  );
}

function items(owner, all) {
  const fetchPage = (cursor) =>
    get("v1/memory/items", { ...owner, query: { ...owner.query, all, cursor } });
  const hint = "Memories come from remember(), or are learned when the store has a model.";
  const show = (page) =>
    page.items.length
      ? page.items.map((item) => memoryCard(item, owner))
      : empty("No memories", hint);
  return region("div.stack", () => paged(fetchPage, show));
}

function eraser(user) {
  const question = ({ sessions }) =>
    ask({
      title: "Erase this user?",
      text: `This removes ${counted(sessions.length, "session")} and every memory and token of ${user}, in every app. It cannot be undone.`,
      field: {
        label: "Type “erase” to confirm",
        input: h("input", { required: true, pattern: "erase" }),
      },
      verb: "Erase",
      danger: true,
      work: () => post("v1/erase", { user }).then(() => `Erased ${user}.`),
      after: () => go("sessions"),
    });
  const count = () =>
    post("v1/erase", { user, body: { dry_run: true } }).then(question, (error) =>
      announce(error.message, true),
    );
  return button("Erase user…", count, { class: "risky" });
}
