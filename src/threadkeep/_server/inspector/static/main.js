// Signs in, and draws the view that the address names.

import { get, token } from "./api.js";
import { approvals } from "./approvals.js";
import { fill, h } from "./dom.js";
import { jobs } from "./jobs.js";
import { memory } from "./memory.js";
import { here, href, remember } from "./place.js";
import { session } from "./session.js";
import { sessions } from "./sessions.js";
import { themeSwitch } from "./theme.js";
import { button, empty, form, links, load } from "./widgets.js";

const VIEWS = new Map([
  ["sessions", ["Sessions", sessions]],
  ["session", ["Sessions", session]],
  ["memory", ["Memory", memory]],
  ["approvals", ["Approvals", approvals]],
  ["jobs", ["Jobs", jobs]],
]);

const main = document.querySelector("main");
const nav = document.querySelector("nav");
const account = document.getElementById("account");
let me = null;

function signOut(problem) {
  token.clear();
  me = null;
  const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });
  input.autocomplete = "off";
  const submit = () => {
    token.set(input.value.trim());
    draw();
  };
  const asking = form(
    "card.stack.sign-in",
    submit,
    h("h1", "Sign in"),
    h("p.muted", "Use the service token that the server printed, or a user's own token."),
    h("label.stack.tight", "Token", input),
    problem && h("p.bad", { role: "alert" }, problem),
    h("button.primary", "Sign in"),
  );
  fill(nav);
  fill(account, themeSwitch);
  load(main, () => asking).then(() => input.focus());
}

function draw() {
  if (location.hash.startsWith("#token=")) {
    token.set(location.hash.slice("#token=".length));
    remember("sessions");
    me = null;
  }
  if (!token.get()) return signOut();
  const { view, values } = here();
  const [section, show] = VIEWS.get(view || "sessions") ?? [];
  document.title = section ? `${section} · threadkeep` : "threadkeep";
  document.querySelector("dialog")?.close();
  load(fill(main), async () => {
    me ??= await get("v1/me");
    const offered = ["sessions", "memory", "approvals", ...(me.is_service ? ["jobs"] : [])];
    fill(
      nav,
      links(
        offered.map((name) => [VIEWS.get(name)[0], href(name)]),
        section,
      ),
    );
    const who = h("span.muted.name", me.user ?? "Service token");
    fill(
      account,
      who,
      themeSwitch,
      button("Sign out", () => signOut()),
    );
    return show ? show(values, me) : empty("There is no such view", "Choose one above.");
  }).then((shown) => shown && document.activeElement === document.body && main.focus());
}

addEventListener("hashchange", draw);
addEventListener("refused", (event) => signOut(event.detail));
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea")) {
    event.preventDefault();
    search.focus();
  }
});
draw();
