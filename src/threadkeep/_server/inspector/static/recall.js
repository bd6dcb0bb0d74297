// Tries a recall: what a request would be given, and what else a search finds.

import { ask } from "./actions.js";
import { get, post } from "./api.js";
import { h } from "./dom.js";
import { counted, time } from "./format.js";
import { memoryCard, trustBadge } from "./memory-card.js";
import { go, here } from "./place.js";
import { badge, button, empty, folded, form, region, sessionLink } from "./widgets.js";

function messageCard(hit, owner, after) {
  const forget = () =>
    ask({
      title: "Forget this message?",
      text:
        "It stays in its session, but is never recalled again. " +
        "The memories that were learned from it go too. It cannot be undone.",
      verb: "Forget",
      danger: true,
      work: async () => {
        const body = { session: hit.session, seq: hit.seq };
        const { forgotten } = await post("v1/memory/forget", { ...owner, body });
        return `Forgot the message, and ${counted(forgotten, "memory", "memories")}.`;
      },
      after,
    });
  return h(
    "article.card.padded.stack.tight",
    h(
      "div.row.line.start",
      h("p.text.grow.statement", hit.text),
      button("Forget", forget, { class: "risky" }),
    ),
    h(
      "div.row.muted",
      badge(hit.kind, "accent"),
      hit.outdated && badge("outdated", "warn"),
      trustBadge(hit.trust),
      sessionLink(hit.session, hit.seq, `${hit.session} #${hit.seq}`),
      time(hit.at),
    ),
  );
}

async function results(q, owner, me, reload) {
  const cards = (hits) =>
    Promise.all(
      hits.map(async (hit) => {
        if (!hit.id) return messageCard(hit, owner, reload);
        const item = await get(`v1/memory/items/${encodeURIComponent(hit.id)}`, owner);
        return memoryCard(item, owner, me, { corrected: reload, forgotten: reload });
      }),
    );
  const found = (await post("v1/memory/recall", { ...owner, body: { query: q } })).items;
  const sent = (await get("inspector/preview", { ...owner, query: { ...owner.query, q } })).items;
  const nameOf = (hit) => hit.id ?? `${hit.seq} ${hit.session}`;
  const others = found.filter((hit) => !sent.some((one) => nameOf(one) === nameOf(hit)));
  const read = () => h("pre", sent.map((hit) => hit.text).join("\n"));
  return [
    h(
      "section.stack",
      { "aria-label": "Given to the model" },
      h("h2", "Given to the model"),
      sent.length
        ? [await cards(sent), folded("note", "As the model reads it", read)]
        : empty("Nothing is recalled"),
    ),
    others.length > 0 && [h("h2", "Found only by a search of memory"), await cards(others)],
  ];
}

export function recall(owner, me, { q }) {
  const query = h("input.grow", {
    type: "search",
    required: true,
    value: q,
    placeholder: "What would the user ask?",
    "aria-label": "Query",
  });
  const search = () => go("memory", { ...here().values, q: query.value.trim() });
  const hint = "See what a new session that opens with it would recall, under the default policy.";
  return [
    form("row", search, query, h("button.primary", "Recall")),
    q ? region("div.stack", (reload) => results(q, owner, me, reload)) : empty("Try a recall", hint),
  ];
}
