// The inbox of tool calls that wait for a person.

import { action, ask } from "./actions.js";
import { get, post, referenceOf } from "./api.js";
import { h } from "./dom.js";
import { json, time, words } from "./format.js";
import { badge, button, empty, heading, region, sessionLink } from "./widgets.js";

export function approvals(_, me) {
  const inbox = region("div.stack", async (reload) => {
    const { items } = await get("v1/pending", { exact: true });
    const cards = items.map((call) => card(call, me, reload));
    return cards.length ? cards : empty("Nothing waits", "Calls that need approval appear here.");
  });
  const hint = "A decision is recorded at once. The agent acts on it when its run is resumed.";
  return h("div.page", heading("Approvals", hint), inbox);
}

function card(call, me, after) {
  const decide = async (verb, body, told) => {
    const ref = await referenceOf(call.session);
    await post(`v1/sessions/${ref}/pending/${encodeURIComponent(call.id)}/${verb}`, { body });
    return told;
  };
  const isUnknown = call.status === "outcome_unknown";
  return h(
    "article.card.padded.stack",
    h(
      "div.row",
      h("h2.code.text", call.name),
      badge(words(call.status), isUnknown ? "bad" : "warn"),
      h(
        "span.row.end.muted",
        call.subagent && ["by", sessionLink(call.subagent), "for"],
        sessionLink(call.session),
        time(call.since),
      ),
    ),
    h("pre", json(call.arguments)),
    isUnknown &&
      h(
        "p.muted.text",
        `It may or may not have run. Look it up by its key, ${call.idempotency_key}.`,
      ),
    h("div.row", isUnknown ? me.is_service && settling(decide, after) : approving(decide, after)),
  );
}

function approving(decide, after) {
  const deny = () =>
    ask({
      title: "Deny this call",
      field: { label: "A reason for the model, if you have one", input: h("input") },
      verb: "Deny",
      work: (reason) => decide("deny", { reason: reason.trim() || null }, "Denied."),
      after,
    });
  const approve = () => decide("approve", {}, "Approved.");
  return [action("Approve", approve, after, { class: "primary" }), button("Deny…", deny)];
}

function settling(decide, after) {
  const settle = (title, error) => () =>
    ask({
      title,
      field: {
        label: "The result that the model is given",
        input: h("textarea", { required: true }),
      },
      verb: "Settle",
      work: (result) => decide("settle", { result, error }, "Settled."),
      after,
    });
  const rerun = () =>
    ask({
      title: "Run this call again?",
      text: "If it did run, its side effect may happen twice.",
      verb: "Run again",
      danger: true,
      work: () => decide("settle", { rerun: true }, "It will run again."),
      after,
    });
  return [
    button("It succeeded…", settle("The call succeeded", false)),
    button("It failed…", settle("The call failed", true)),
    button("Run again…", rerun, { class: "risky" }),
  ];
}
