// The request behind one reply: its tokens by part, what changed, and the parts themselves.

import { action } from "./actions.js";
import { get } from "./api.js";
import { blockView, oneLine } from "./blocks.js";
import { causeHint, causeName, reasonsOf } from "./causes.js";
import { fill, h } from "./dom.js";
import { counted, dollars, number, sentence, words } from "./format.js";
import { badge, diff, empty, folded, load } from "./widgets.js";

const TONES = { added: "good", removed: "bad", changed: "warn" };
const SETTLE_MS = 120; // a held arrow key should not ask for every turn on its way
const LONGEST_RUN = 6;
const HUES = [
  "system",
  "tools",
  "user",
  "assistant",
  "tool_calls",
  "tool_results",
  "recall",
  "left_out",
  "pins",
  "summary",
  "thinking",
];

export function requestPane(ref) {
  const title = h("h2", "Request");
  const tools = h("span.row.line.end");
  const body = h("div.pane-body.stack.padded", {
    tabindex: 0,
    role: "group",
    "aria-label": "Parts",
  });
  let waiting, shown;

  function show(turns, index) {
    const turn = turns?.[index];
    if (JSON.stringify([turn]) === shown) return;
    shown = JSON.stringify([turn]);
    clearTimeout(waiting);
    if (!turn)
      return load(body, () => empty("No reply yet", "Each reply's request is shown here."));
    fill(title, `Request for turn ${number(index + 1)}`);
    fill(tools);
    let built = null;
    load(body, async () => {
      await new Promise((resume) => (waiting = setTimeout(resume, SETTLE_MS)));
      const query = { before: turns[index - 1]?.seq };
      built = await get(`inspector/sessions/${ref}/requests/${turn.seq}`, { query });
      return contents(built, turn, index);
    }).then((isCurrent) => {
      if (!isCurrent || !built?.json) return;
      body.scrollTop = 0;
      if (built.explanation.as_sent === "differs") return;
      const copy = () => navigator.clipboard.writeText(built.json).then(() => "Copied.");
      fill(tools, badge(built.format), navigator.clipboard && action("Copy JSON", copy));
    });
  }

  const head = h("div.row.line.pane-head", title, tools);
  return { element: h("section.card.pane", { "aria-label": "Request" }, head, body), show };
}

function contents(built, turn, index) {
  const told = cacheVerdict(turn, index);
  const gone = (why) => empty("This request can no longer be rebuilt", why);
  if (!built) {
    const why = "The reply was stored without a call to context().";
    return [turn.miss && told, empty("No request is on record", why)];
  }
  if (built.pruned) return [turn.miss && told, gone("Its entries were pruned.")];
  if (built.explanation.as_sent !== "differs") return [told, account(built, turn)];
  return [
    reasonsOf(turn).length > 0 && told,
    gone("Something that it held was forgotten or removed, or threadkeep builds it otherwise now."),
    folded("note", "What the log gives today, which was not sent", () =>
      h("div.stack", account(built, turn)),
    ),
  ];
}

/** From the turn as it was logged. A rebuilt request knows neither the pause nor the usage. */
function cacheVerdict(turn, index) {
  if (!reasonsOf(turn).length) {
    if (!index) return h("p.muted", "There is no earlier request.");
    if (turn.usage.cache_read) return h("div.callout", "The prefix held.");
    const why = turn.usage.input
      ? "Nothing was read from the cache. The request before may have been too short to be cached."
      : "No usage was stored, so whether the cache was read is not known.";
    return h("p.muted", why, " The log shows no change to the prefix.");
  }
  const isNamed = turn.miss && !(turn.miss === "unknown" && turn.miss_reasons.length);
  const lines = turn.miss_reasons.length ? turn.miss_reasons.map(sentence) : [causeHint(turn.miss)];
  return h(
    "div.callout.warn",
    h("b", isNamed ? causeName(turn.miss) : "The prefix changed"),
    !turn.miss && turn.usage.cache_read > 0 && " · the cache was read all the same",
    turn.miss_cost > 0 && ` · the miss cost ${dollars(turn.miss_cost)}`,
    lines.map((line) => h("p.text", line)),
  );
}

function account(built, turn) {
  const { left_out, changed, warnings, as_sent } = built.explanation;
  const facts = (title, lines) =>
    lines.length > 0 &&
    folded("note", counted(lines.length, ...title), () =>
      h(
        "ul",
        lines.map((line) => h("li.text", line)),
      ),
    );
  return [
    as_sent === "unknown" && h("p.muted", "The reply does not record whether this was sent."),
    sizes(built.explanation, turn.usage.input || null),
    facts(["thing left out or shortened", "things left out or shortened"], left_out),
    facts(["repair"], changed),
    facts(["warning"], warnings),
    h(
      "div.parts",
      runsOf(built.parts).map((run) => runView(run, built.compared)),
    ),
    folded("note", "The whole request as JSON", () => h("pre", built.json)),
  ];
}

function sizes({ tokens, budget, parts }, reported) {
  const hue = (name) => `i.hue-${HUES.indexOf(name) + 1}`;
  const slices = Object.entries(parts).map(([name, size]) => {
    const slice = h(hue(name), { title: words(name) });
    slice.style.width = `${(size / Math.max(budget, tokens)) * 100}%`;
    return slice;
  });
  const keys = Object.entries(parts).map(([name, size]) =>
    h("span.key", h(hue(name)), words(name), h("b", number(size))),
  );
  return h(
    "div.stack.tight",
    h(
      "p",
      h("b", `${number(tokens)} tokens estimated`),
      h("span.muted", ` of a budget of ${number(budget)}`),
      reported != null && h("span.muted", ` · the provider counted ${number(reported)}`),
    ),
    h("div.meter", slices),
    h("div.row.legend", keys),
  );
}

function runsOf(parts) {
  const runs = [];
  for (const part of parts) {
    const last = runs.at(-1);
    if (last?.[0].status === part.status && last[0].section === part.section) last.push(part);
    else runs.push([part]);
  }
  return runs;
}

function runView(run, compared) {
  const { status, section } = run[0];
  const views = () => run.map((part) => partView(part, compared));
  if (run.length <= (["same", "removed"].includes(status) ? 1 : LONGEST_RUN)) return views();
  const noun = { tools: "tool", toolConfig: "tool", messages: "message" }[section] ?? "part";
  const summary = [h("span.grow", counted(run.length, noun)), compared && statusOf(status)];
  return folded("part.run", summary, views);
}

const statusOf = (status) =>
  status === "same" ? h("span.muted", "unchanged") : badge(status, TONES[status]);

function partView(part, compared) {
  const gist = part.blocks.map((block) => `${block.name ?? ""} ${oneLine(block.text)}`).join(" ");
  const summary = [
    h("b.label", sentence(words(part.label))),
    h("span.name.grow.muted", gist || oneLine(part.json)),
    part.marked && badge("cache marker", "accent"),
    compared && statusOf(part.status),
  ];
  const content = () =>
    h(
      "div.stack.tight",
      part.diff ? diff(part.diff) : part.blocks.map((block) => blockView(block)),
      folded("note", "As sent", () => h("pre", part.json), !part.blocks.length),
    );
  return folded("part", summary, content, Boolean(part.diff));
}
