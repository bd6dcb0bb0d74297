// Background jobs, the failed ones first.

import { action } from "./actions.js";
import { get, post } from "./api.js";
import { fill, h } from "./dom.js";
import { counted, number, sum, time } from "./format.js";
import { watch } from "./live.js";
import { badge, empty, heading, sessionLink, table } from "./widgets.js";

const TONES = { failed: "bad", running: "good", waiting: "plain" };
const COLUMNS = [
  ["Job", "id"],
  ["Session, and last error", "wide"],
  ["Attempts", "figure.minor"],
  ["Due", "figure.minor"],
];

const row = (job) => [
  h("div.row.line.wraps", badge(job.state, TONES[job.state]), job.kind),
  [
    job.session ? sessionLink(job.session) : h("span.muted", "a whole scope"),
    h("p.text", job.error),
  ],
  job.attempts,
  job.state !== "failed" && time(job.due),
];

export async function jobs() {
  const page = h("div.page");
  let shown;
  const refresh = async () => {
    const queue = await get("inspector/jobs");
    if (JSON.stringify(queue) !== shown) fill(page, contents(queue, refresh));
    shown = JSON.stringify(queue);
  };
  await refresh();
  watch(page, refresh);
  return page;
}

function contents({ items, counts, overdue, store }, refresh) {
  const tally = Object.keys(TONES).map((state) => `${number(counts[state] ?? 0)} ${state}`);
  const total = (tallies) => sum(Object.values(tallies), (count) => count);
  const retry = async () => `Queued ${counted(await post("inspector/jobs/retry"), "job")} again.`;
  const kinds = Object.keys(overdue).join(", ");
  return [
    heading("Jobs", tally.join(" · ")),
    kinds &&
      h(
        "div.callout.warn",
        h("b", counts.running ? "The workers are behind" : "No worker is running these jobs"),
        h("p", `Overdue: ${counted(total(overdue), "job")} (${kinds}). Start a worker with`),
        h("p.text.code", `threadkeep worker --store ${store}`),
        h("p.muted", "Add your application's --model and --embedder, or it leaves their jobs."),
      ),
    counts.failed > 0 &&
      h(
        "div.callout.warn.row",
        h(
          "div.grow.text",
          "Remove the cause, then retry here or with ",
          h("code", `threadkeep jobs --retry --store ${store}`),
        ),
        action("Retry failed jobs", retry, refresh),
      ),
    items.length
      ? table(COLUMNS, items.map(row))
      : empty("The queue is empty", "Summaries, learning and embedding run as background jobs."),
    total(counts) > items.length && h("p.muted", `The first ${items.length} are shown.`),
  ];
}
