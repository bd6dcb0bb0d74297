// One memory, with its sources and history, and what can be done to it.

import { ask } from "./actions.js";
import { patch, remove } from "./api.js";
import { fill, h } from "./dom.js";
import { counted, percent, time } from "./format.js";
import { badge, button, folded, sessionLink } from "./widgets.js";

const TRUST = {
  caller: ["from the application", "good"],
  user: ["the user's word", "good"],
  assistant: ["the assistant's word", "plain"],
  tool: ["from a tool, untrusted", "warn"],
};

export const trustBadge = (trust) => badge(...(TRUST[trust] ?? [trust]));

export const sourceLines = (item) =>
  item.sources.map((source) =>
    h(
      "li",
      h("q.text", source.quote || item.text),
      h(
        "div.row.facts",
        trustBadge(source.by),
        source.session && sessionLink(source.session, source.entries[0]),
        time(source.at),
      ),
    ),
  );

function provenance(item) {
  const versions = item.history.map((version) =>
    h("li", h("p.text", version.text), h("div.row.facts", badge(version.action), time(version.at))),
  );
  return [
    item.steps.length > 0 && [
      h("h3", "Steps"),
      h(
        "ol",
        item.steps.map((step) => h("li.text.code", step)),
      ),
    ],
    h("h3", "Sources"),
    h("ul.lines", sourceLines(item)),
    h("h3", "History"),
    h("ul.lines", versions),
    h("p.muted.code", item.id),
  ];
}

export function memoryCard(first, owner) {
  const card = h("article.card.padded.stack.tight", { tabindex: -1 });
  const path = `v1/memory/items/${encodeURIComponent(first.id)}`;
  let item = first;

  const correct = () => {
    const input = h("textarea", { rows: 4, required: true });
    input.value = item.text;
    ask({
      title: "Correct this memory",
      field: { label: "Its history keeps the old text.", input },
      verb: "Save",
      work: async (text) => {
        item = await patch(path, { ...owner, body: { text } });
        return "Corrected.";
      },
      after: () => draw().focus(),
    });
  };
  const forget = () =>
    ask({
      title: "Forget this memory?",
      text: `“${item.text}” goes with its history. It cannot be undone.`,
      verb: "Forget",
      danger: true,
      work: () => remove(path, owner).then(() => "Forgotten."),
      after: () => fill(card, h("p.muted", "Forgotten.")).focus(),
    });
  const draw = () =>
    fill(
      card,
      h(
        "div.row.line.start",
        h("p.text.grow.statement", item.text),
        button("Correct", correct),
        button("Forget", forget, { class: "risky" }),
      ),
      h(
        "div.row.muted",
        badge(item.kind, "accent"),
        item.state !== "current" && badge(item.state, "warn"),
        trustBadge(item.trust),
        item.from_tools && badge("stays in its session", "warn"),
        item.topic && h("span.name", `topic: ${item.topic}`),
        h("span", `confidence ${percent(item.confidence)}`),
        h("span", "since ", time(item.valid_from)),
        item.valid_until && h("span", "until ", time(item.valid_until)),
        item.expires && h("span", "expires ", time(item.expires)),
      ),
      folded(
        "note",
        `${counted(item.sources.length, "source")}, ${counted(item.history.length, "version")}`,
        () => provenance(item),
      ),
    );
  return draw();
}
