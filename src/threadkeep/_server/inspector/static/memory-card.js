// One memory, with its sources and history, and what can be done to it.

import { ask } from "./actions.js";
import { get, patch, remove } from "./api.js";
import { fill, h } from "./dom.js";
import { counted, percent, sentence, time } from "./format.js";
import { announce, badge, button, folded, sessionLink } from "./widgets.js";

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
      // What was given to remember() has no quote, and a correction was never said at all.
      source.quote ? h("q.text", source.quote) : h("p.text", item.history[0].text),
      h(
        "div.row.facts",
        trustBadge(source.by),
        source.session && sessionLink(source.session, source.entries[0]),
        time(source.at),
      ),
    ),
  );

const step = ({ action, by }) =>
  action === "corrected" ? `corrected by the ${by === "caller" ? "application" : by}` : action;

/** Whether the token may put this kind of memory in force, and whether it may remove it. */
export const mayState = (me, item) =>
  mayRemove(me, item) && (me.may_edit || item.kind !== "procedure");
export const mayRemove = (me, item) => me.is_service || !item.shared;

function provenance(item) {
  const versions = item.history.map((version) =>
    h("li", h("p.text", version.text), h("div.row.facts", badge(step(version)), time(version.at))),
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

/** `on.forgotten` is given the ids of all that went. `on.corrected` may be left out. */
export function memoryCard(first, owner, me, on) {
  const card = h("article.card.padded.stack.tight", { tabindex: -1, "data-id": first.id });
  const pathOf = (id) => `v1/memory/items/${encodeURIComponent(id)}`;
  const path = pathOf(first.id);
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
      after: on.corrected ?? (() => draw().focus()),
    });
  };
  const question = async () => {
    const { ids } = await remove(path, { ...owner, query: { ...owner.query, dry_run: true } });
    const told = ({ kind, text }) => `• ${sentence(kind)}: ${text}`;
    const others = await Promise.all(
      ids
        .filter((id) => id !== item.id)
        .map((id) => get(pathOf(id), owner).then(told, () => "• One that you may not read")),
    );
    const also = others.length ? `\n\nThese tell of it, and go too:\n${others.join("\n")}` : "";
    let gone;
    ask({
      title: "Forget this memory?",
      text: `“${item.text}” goes with its history. It cannot be undone.${also}`,
      verb: "Forget",
      danger: true,
      work: async () => {
        gone = (await remove(path, owner)).ids;
        return `Forgot ${counted(gone.length, "memory", "memories")}.`;
      },
      after: () => on.forgotten(gone),
    });
  };
  const forget = () => question().catch((error) => announce(error.message, true));
  const correction = () => item.history.findLast(({ action }) => action === "corrected");
  const draw = () =>
    fill(
      card,
      h(
        "div.row.line.start",
        h("p.text.grow.statement", item.text),
        mayState(me, item) && button("Correct", correct),
        mayRemove(me, item) && button("Forget", forget, { class: "risky" }),
      ),
      h(
        "div.row.muted",
        badge(item.kind, "accent"),
        item.state !== "current" && badge(item.state, "warn"),
        trustBadge(item.trust),
        correction() && badge(step(correction()), "warn"),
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
