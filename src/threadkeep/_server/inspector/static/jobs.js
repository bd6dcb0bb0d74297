// Background jobs, the failed ones first.

import { get } from "./api.js";
import { h } from "./dom.js";
import { number, sum, time } from "./format.js";
import { badge, empty, heading, sessionLink, table } from "./widgets.js";

const TONES = { failed: "bad", running: "good", waiting: "plain" };
const COLUMNS = [
  ["State", "id"],
  ["Job", "id"],
  ["Session", "id"],
  ["Last error", "wide"],
  ["Attempts", "figure"],
  ["Due", "figure"],
];

const row = (job) => [
  badge(job.state, TONES[job.state]),
  job.kind,
  job.session ? sessionLink(job.session) : h("span.muted", "a whole scope"),
  h("p.text", job.error),
  job.attempts,
  job.state !== "failed" && time(job.due),
];

export async function jobs() {
  const { items, counts } = await get("inspector/jobs");
  const tally = Object.keys(TONES).map((state) => `${number(counts[state] ?? 0)} ${state}`);
  const isPartial = sum(Object.values(counts), (count) => count) > items.length;
  const remedy = [
    "Remove the cause, then queue the failed jobs again with ",
    h("code", "threadkeep jobs --retry"),
    ".",
  ];
  return h(
    "div.page",
    heading("Jobs", tally.join(" · ")),
    counts.failed > 0 && h("p.callout.warn", remedy),
    items.length
      ? table(COLUMNS, items.map(row))
      : empty("The queue is empty", "Summaries, learning and embedding run as background jobs."),
    isPartial && h("p.muted", `The first ${items.length} are shown.`),
  );
}
