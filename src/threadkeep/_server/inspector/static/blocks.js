// The parts of a message: text, thinking, calls and results.

import { h } from "./dom.js";
import { number } from "./format.js";
import { badge, button, folded, load } from "./widgets.js";

const LABELS = { call: "Call", result: "Result", thinking: "Thinking", compaction: "Compaction" };

export const oneLine = (text) => text.slice(0, 300).replace(/\s+/g, " ");

const isProse = (block) => block.type === "text" || block.type === "media";

/** `whole` fetches the text uncut, for a block that came with only its start. */
export function blockBody(block, whole) {
  const show = (text) => h(isProse(block) ? "p.text" : "pre", text);
  if (!block.length) return show(block.text);
  const more = () => load(holder, async () => show(await whole()));
  const label = `Show all ${number(block.length)} characters`;
  const holder = h("div.stack.tight", show(block.text), button(label, more));
  return holder;
}

export function blockView(block, whole) {
  const body = () => blockBody(block, whole);
  if (isProse(block)) return body();
  const summary = [
    badge(block.failed ? "Failed" : (LABELS[block.type] ?? "Data"), block.failed ? "bad" : "plain"),
    block.name && h("b.name.code", block.name),
    h("span.name.code.muted", oneLine(block.text)),
  ];
  const content = () => [block.id && h("p.muted.code", block.id), body()];
  return folded("block", summary, content, block.open);
}
