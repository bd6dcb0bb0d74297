// Learned procedures that await approval, as diffs, and the instructions in force.

import { action } from "./actions.js";
import { get, post } from "./api.js";
import { h } from "./dom.js";
import { mayRemove, mayState, sourceLines } from "./memory-card.js";
import { diff, empty, folded, region } from "./widgets.js";

export function procedures(owner, me) {
  return region("div.stack", async (reload) => {
    const [proposals, instructions] = await Promise.all([
      get("v1/memory/proposals", owner),
      get("v1/memory/instructions", owner),
    ]);
    const cards = proposals.items.map((one) => proposal(one, owner, me, reload));
    return [
      h("h2", "Proposed"),
      cards.length ? cards : empty("Nothing awaits approval"),
      h(
        "h2",
        "In force",
        instructions.version > 0 && h("span.muted", ` · version ${instructions.version}`),
      ),
      instructions.text
        ? h(
            "div.card.padded.stack.tight",
            h("p.text", instructions.text),
            instructions.diff &&
              folded("note", "What this version changed", () => diff(instructions.diff)),
          )
        : empty("No procedure is in force"),
    ];
  });
}

function proposal({ item, diff: change }, owner, me, reload) {
  const decide = (verb, told) => () =>
    post(`v1/memory/items/${encodeURIComponent(item.id)}/${verb}`, owner).then(() => told);
  return h(
    "article.card.padded.stack",
    change ? diff(change) : h("p.text", item.text),
    h("ul.lines", sourceLines(item)),
    h(
      "div.row",
      mayState(me, item) &&
        action("Approve", decide("approve", "The procedure is in force."), reload, {
          class: "primary",
        }),
      mayRemove(me, item) && action("Deny", decide("deny", "Denied."), reload),
      !mayState(me, item) && h("span.muted", "Only the service token may approve it."),
    ),
  );
}
