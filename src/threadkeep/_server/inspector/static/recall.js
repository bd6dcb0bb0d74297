// Tries a recall, and shows what it finds.

import { post } from "./api.js";
import { h } from "./dom.js";
import { time } from "./format.js";
import { trustBadge } from "./memory-card.js";
import { badge, empty, form, load, sessionLink } from "./widgets.js";

export function hitCard(hit) {
  return h(
    "article.card.padded.stack.tight",
    h("p.text.statement", hit.text),
    h(
      "div.row.muted",
      badge(hit.kind, "accent"),
      trustBadge(hit.trust),
      hit.session && sessionLink(hit.session, hit.seq, `${hit.session} #${hit.seq}`),
      h("span.name", hit.scope),
      time(hit.at),
    ),
  );
}

export function recall(owner) {
  const query = h("input.grow", {
    type: "search",
    required: true,
    placeholder: "What would the user ask?",
    "aria-label": "Query",
  });
  const results = h(
    "div.stack",
    empty("Try a recall", "Memories and past messages are shown, the best first."),
  );
  const search = () =>
    load(results, async () => {
      const { items } = await post("v1/memory/recall", { ...owner, body: { query: query.value } });
      return items.length ? items.map(hitCard) : empty("Nothing was recalled");
    });
  return [form("row", search, query, h("button.primary", "Recall")), results];
}
