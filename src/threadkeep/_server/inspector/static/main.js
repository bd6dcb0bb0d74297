// Signs in, and draws the view that the address names.

import { get, token } from "./api.js";
import { approvals } from "./approvals.js";
import { fill, h } from "./dom.js";
import { jobs } from "./jobs.js";
import { memory } from "./memory.js";
import { here, href, keep, kept, remember } from "./place.js";
import { session } from "./session.js";
import { sessions } from "./sessions.js";
import { spend } from "./spend.js";
import { themeSwitch } from "./theme.js";
import { button, empty, form, links, load } from "./widgets.js";

const VIEWS = new Map([
  ["spend", ["Spend", spend]],
  ["sessions", ["Sessions", sessions]],
  ["session", ["Sessions", session]],
  ["memory", ["Memory", memory]],
  ["approvals", ["Approvals", approvals]],
  ["jobs", ["Jobs", jobs]],
]);

const SCROLL_REST_MS = 150;

const main = document.querySelector("main");
const nav = document.querySelector("nav");
const account = document.getElementById("account");
let me = null;
let scrollTo = null; // until the view has loaded

function signOut(problem) {
  token.clear();
  me = null;
  const input = h("input", { type: "password", required: true });
  input.autocomplete = "off";
  const submit = () => {
    // As it is copied from a header, or from a file of settings.
    const pasted = input.value.replace(/^\s*(authorization:\s*)?(bearer\s+)?/i, "").trim();
    if (!/^[!-~]+$/.test(pasted)) return signOut("A token has no spaces, and only ASCII characters.");
    token.set(pasted);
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
    remember("");
    me = null;
  }
  if (!token.get()) return signOut();
  const wasSearching = document.activeElement.matches("input[type=search]");
  scrollTo = kept("scroll") ?? 0;
  fill(document.getElementById("stale"));
  document.querySelector("dialog")?.close();
  load(fill(main), async () => {
    me ??= await get("inspector/me");
    const everyones = ["sessions", "memory", "approvals"];
    const offered = me.is_service ? ["spend", ...everyones, "jobs"] : everyones;
    if (!here().view) remember(offered[0]);
    const { view, values } = here();
    const [section, show] = VIEWS.get(view) ?? [];
    document.title = section ? `${section} · threadkeep` : "threadkeep";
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
  }).then((shown) => {
    if (!shown || ![document.body, main].includes(document.activeElement)) return;
    ((wasSearching && main.querySelector("input[type=search]")) || main).focus({ preventScroll: true });
  });
}

// The browser cannot restore the scroll itself: the content comes later, and in parts.
addEventListener("loaded", () => {
  if (scrollTo === null || main.matches("[aria-busy], :has([aria-busy])")) return;
  if (scrollTo) main.scrollTop = scrollTo; // or else the view may have scrolled to what it links to
  scrollTo = null;
});
const keepScroll = () => scrollTo === null && keep("scroll", main.scrollTop);
let resting;
main.addEventListener("scroll", () => {
  clearTimeout(resting);
  resting = setTimeout(keepScroll, SCROLL_REST_MS);
});
addEventListener("click", keepScroll, true);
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
