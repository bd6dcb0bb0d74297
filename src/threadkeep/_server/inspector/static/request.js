// The request behind one reply: its tokens by part, what changed, and the parts themselves.

import { action } from "./actions.js";
import { get } from "./api.js";
import { blockView, oneLine } from "./blocks.js";
import { fill, h } from "./dom.js";
import { counted, number, sentence, words } from "./format.js";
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
  let waiting;

  function show(turn, index) {
    clearTimeout(waiting);
    if (!turn)
      return load(body, () => empty("No reply yet", "Each reply's request is shown here."));
    fill(title, `Request for turn ${number(index + 1)}`);
    fill(tools);
    let built = null;
    load(body, async () => {
      await new Promise((resume) => (waiting = setTimeout(resume, SETTLE_MS)));
      built = await get(`inspector/sessions/${ref}/requests/${turn.seq}`);
      const why = "The reply was stored without a call to context(), or its history was pruned.";
      return built ? account(built, turn) : empty("No request is on record", why);
    }).then((shown) => {
      if (!shown || !built) return;
      body.scrollTop = 0;
      const copy = () => navigator.clipboard.writeText(built.json).then(() => "Copied.");
      fill(tools, badge(built.format), navigator.clipboard && action("Copy JSON", copy));
    });
  }

  const head = h("div.row.line.pane-head", title, tools);
  return { element: h("section.card.pane", { "aria-label": "Request" }, head, body), show };
}

function account(built, turn) {
  const { reasons, left_out, changed, warnings } = built.explanation;
  const held = built.compared ? "The prefix held." : "There is no earlier request to compare with.";
  const facts = (title, lines) =>
    lines.length > 0 &&
    folded("note", counted(lines.length, ...title), () =>
      h(
        "ul",
        lines.map((line) => h("li.text", line)),
      ),
    );
  return [
    sizes(built.explanation, turn.input),
    reasons.length
      ? h(
          "div.callout.warn",
          h("b", "The prefix changed"),
          reasons.map((line) => h("p.text", sentence(line))),
        )
      : h("div.callout", held),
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
