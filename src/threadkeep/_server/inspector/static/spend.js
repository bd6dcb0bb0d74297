// What the model calls cost, from the ledger. Every figure narrows the screen to its calls.

import { get } from "./api.js";
import { causeHint, causeName } from "./causes.js";
import { fill, h } from "./dom.js";
import { counted, dollars, number, percent, sentence } from "./format.js";
import { href, keep, kept } from "./place.js";
import { badge, button, empty, heading, links, table } from "./widgets.js";

const DAY_MS = 86_400_000;
const PERIODS = [
  ["Today", "1"],
  ["7 days", "7"],
  ["30 days", ""],
  ["All time", "all"],
];
const FIRST_ROWS = 8;
const MOST_BARS = 92;
const NONE = { model: "Unknown model", app: "No app", user: "No user, or erased" };

const dayOf = (ms) => new Date(ms).toISOString().slice(0, 10);
const later = (day, days) => dayOf(Date.parse(day) + days * DAY_MS);

/** Today, and the start of any day, at the browser's UTC offset. */
function calendar() {
  const east = -new Date().getTimezoneOffset();
  const zone = (east < 0 ? "-" : "+") + new Date(Math.abs(east) * 60_000).toISOString().slice(11, 16);
  return { zone, today: dayOf(Date.now() + east * 60_000), start: (day) => `${day}T00:00${zone}` };
}

const cost = (sum) =>
  sum.calls && sum.unknown_calls === sum.calls
    ? "no price"
    : dollars(sum.cost) + (sum.unknown_calls ? "+" : "");
const share = (sum) => (sum.input ? percent(sum.cached / sum.input) : "–");

function named(name, value) {
  if (name === "deleted") return value ? "yes" : "no";
  return name === "miss" ? causeName(value) : (value ?? NONE[name]);
}

export async function spend(values) {
  const only = JSON.parse(values.only || "{}");
  const [label, days] = PERIODS.find(([, one]) => one === (values.days ?? "")) ?? PERIODS[2];
  const { zone, today, start } = calendar();
  const first = only.day ?? (days === "all" ? "1970-01-02" : later(today, 1 - (days || 30)));
  const until = only.day && start(later(only.day, 1));
  const data = await get("inspector/spend", {
    query: { since: start(first), until, only: values.only },
  });
  const to = (more) => href("spend", { days, only: JSON.stringify({ ...only, ...more }) });
  const without = (name, others = { days }) => {
    const rest = Object.entries(only).filter(([one]) => one !== name);
    return href("spend", { ...others, only: rest.length && JSON.stringify(Object.fromEntries(rest)) });
  };
  const periods = PERIODS.map(([title, one]) => [title, without("day", { days: one })]);
  const chips = Object.entries(only).map(([name, value]) =>
    h(
      "a.chip.name",
      { href: without(name), title: "Remove this filter" },
      `× ${sentence(name)}: ${named(name, value)}`,
    ),
  );
  const hint = "Append each whole response: a bare message has no usage. Or choose a longer period.";
  return h(
    "div.page",
    heading(
      "Spend",
      `Every model call, those of deleted sessions too. Days are at UTC${zone}.`,
      h("nav.switch", { "aria-label": "Period" }, links(periods, only.day ? null : label)),
    ),
    chips.length > 0 && h("div.row", chips),
    data.total.calls
      ? [
          totals(data.total, to),
          data.calls && calls(data.calls, only.miss),
          !only.day && byDay(data.day, days === "all" ? data.day[0].day : first, today, to),
          !only.miss && misses(data.miss, to),
          !only.session && sessions(data.session, to),
          h(
            "div.pairs",
            ["model", "app", "user", "purpose"].map(
              (name) => !(name in only) && breakdown(name, data[name], to),
            ),
          ),
        ]
      : empty("No model calls", hint),
  );
}

function totals(sum, to) {
  const tile = (title, figure, note, more) =>
    h("a.card.padded.tile", { href: to(more) }, h("h3", title), h("b", figure), h("p.muted", note));
  const unpriced = sum.unknown_calls ? `, ${number(sum.unknown_calls)} with no known cost` : "";
  const saved = `${sum.savings < 0 ? "cost" : "saved"} ${dollars(Math.abs(sum.savings))}`;
  return h(
    "div.tiles",
    tile("Cost", cost(sum), counted(sum.calls, "call") + unpriced),
    tile("Cached input", share(sum), `The cache ${saved}`),
    tile("Lost to misses", dollars(sum.miss_cost), "What hits would have saved", { miss: "any" }),
  );
}

function byDay(sums, first, today, to) {
  const last = [today, sums.at(-1).day].sort()[1];
  const span = (Date.parse(last) - Date.parse(first)) / DAY_MS + 1;
  const length = Math.min(span, MOST_BARS);
  const most = Math.max(...sums.map((sum) => sum.cost));
  const found = new Map(sums.map((sum) => [sum.day, sum]));
  const bars = Array.from({ length }, (_, index) => {
    const sum = found.get(later(last, index + 1 - length));
    if (!sum) return h("span");
    const told = `${sum.day}: ${cost(sum)}, ${share(sum)} cached, ${dollars(sum.miss_cost)} lost`;
    const [lost, rest] = [h("i.lost"), h("i.paid")];
    lost.style.height = `${(sum.miss_cost / most) * 100 || 0}%`;
    rest.style.height = `${((sum.cost - sum.miss_cost) / most) * 100 || 0}%`;
    return h("a", { href: to({ day: sum.day }), title: told, "aria-label": told }, lost, rest);
  });
  const key = (tone, text) => h("span.key", h(`i.${tone}`), text);
  const figures = { items: sums.toReversed(), count: sums.length };
  return h(
    "div.pairs.wide-first",
    h(
      "section.stack.tight",
      h("h2", "Daily cost"),
      h(
        "div.card.padded.stack.tight.grow",
        h("div.row.legend", `to ${dollars(most)}`, key("lost", "lost to misses"), key("paid", "the rest")),
        h("div.days", bars),
        h("div.row.legend", later(last, 1 - length), h("span.end", last)),
      ),
    ),
    breakdown("day", figures, to, 5),
  );
}

/** A table of the first few rows, which a button lengthens. */
function ranking(title, columns, { items, count }, row, few = FIRST_ROWS) {
  const section = h("section.stack.tight", { "aria-label": title });
  const draw = (all) =>
    fill(
      section,
      h("h2", title),
      table(columns, (all ? items : items.slice(0, few)).map(row)),
      !all && items.length > few && h("div", button(`Show ${items.length - few} more`, lengthen)),
      all && count > items.length && h("p.muted", `The first ${items.length} of ${number(count)}.`),
    );
  const lengthen = () => {
    keep(title, true);
    draw(true).querySelectorAll("tbody tr")[few].querySelector("a")?.focus();
  };
  return draw(kept(title));
}

const FIGURES = [
  ["Calls", "figure.minor"],
  ["Cached", "figure"],
  ["Cost", "figure"],
];

const breakdown = (name, sums, to, few) =>
  ranking(
    `By ${name}`,
    [[sentence(name), "wide"], ...FIGURES],
    sums,
    (sum) => {
      const link = { href: to({ [name]: sum[name] }), title: sum[name] };
      const label = h(sum[name] ? "a.name" : "a.name.quiet", link, named(name, sum[name]));
      return [label, number(sum.calls), share(sum), cost(sum)];
    },
    few,
  );

function misses(sums, to) {
  if (!sums.count) return h("p.callout", "No reply missed what its session had cached.");
  const columns = [
    ["Cause", "wide"],
    ["Turns", "figure"],
    ["Lost", "figure"],
  ];
  return ranking("Why the cache was missed", columns, sums, (sum) => [
    [h("a", { href: to({ miss: sum.miss }) }, causeName(sum.miss)), h("p.muted", causeHint(sum.miss))],
    number(sum.calls),
    sum.unknown_calls === sum.calls ? "no price" : dollars(sum.miss_cost),
  ]);
}

/** The ledger outlives a session, which then has no page. */
function sessionOf(sum, at) {
  const name = sum.title ?? sum.session ?? "No session";
  const link = { href: href("session", { ref: sum.ref, at }), title: sum.session };
  return h(
    "div.row.line",
    sum.ref ? h("a.name", link, name) : h("span.name.muted", name),
    sum.session && !sum.ref && badge("deleted"),
    sum.private && badge("private", "warn"),
  );
}

/** What picks out a row's calls. An id may have been used again after a deletion. */
function callsOf({ session, user, app, deleted }, all) {
  const isShared = all.filter((one) => one.session === session).length > 1;
  return isShared ? { session, user, app, deleted } : { session, user };
}

const sessions = (sums, to) =>
  ranking(
    "Dearest sessions",
    [["Session", "wide"], ["User", "id.minor"], ["App", "id.minor"], ...FIGURES],
    sums,
    (sum) => [
      sessionOf(sum, "dearest"),
      h("span.name", sum.user),
      h("span.name", sum.app),
      number(sum.calls),
      share(sum),
      h("a", { href: to(callsOf(sum, sums.items)) }, cost(sum)),
    ],
  );

const calls = (sums, areMisses) =>
  ranking(
    areMisses ? "Dearest misses" : "Dearest calls",
    [
      ["Turn", "wide"],
      ["Day", "id.minor"],
      ["Model", "id.minor"],
      ["Cached", "figure.minor"],
      ["Lost", "figure"],
      ["Cost", "figure"],
    ],
    sums,
    (sum) => {
      const what = sum.seq ? `Entry ${number(sum.seq)}` : counted(sum.calls, `${sum.purpose} call`);
      return [
        [sessionOf(sum, sum.seq), h("p.muted", what, sum.miss && ` · ${causeName(sum.miss)}`)],
        sum.day,
        h("span.name", sum.model),
        share(sum),
        sum.miss ? dollars(sum.miss_cost) : "–",
        cost(sum),
      ];
    },
  );
