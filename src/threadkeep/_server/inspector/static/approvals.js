// The inbox of tool calls that wait for a person.

import { action, ask } from "./actions.js";
import { get, post, referenceOf } from "./api.js";
import { append, fill, h } from "./dom.js";
import { json, time, words } from "./format.js";
import { watch } from "./live.js";
import { href } from "./place.js";
import { badge, boundsBadges, button, empty, heading, load, sessionLink } from "./widgets.js";

export function approvals(_, me) {
  let cards = new Map();
  const nameOf = (call) => JSON.stringify([call.session, call.id]);
  const waiting = async () => (await get("v1/pending", { exact: true })).items;
  const add = (calls, after) =>
    calls
      .filter((call) => !cards.has(nameOf(call)))
      .map((call) => cards.set(nameOf(call), card(call, me, after)).get(nameOf(call)));
  const reload = () =>
    load(inbox, async () => {
      const calls = await waiting();
      cards = new Map();
      const hint = "Calls that need approval appear here.";
      return calls.length ? add(calls, reload) : empty("Nothing waits", hint);
    });
  const inbox = h("div.stack");
  reload();
  // No card moves by itself, or a click that was meant for one could approve another.
  watch(inbox, async () => {
    const [asked, calls] = [cards, await waiting()];
    if (asked !== cards || inbox.hasAttribute("aria-busy")) return; // overtaken by a decision
    if (!cards.size) return calls.length && fill(inbox, add(calls, reload));
    append(inbox, add(calls, reload));
    const names = new Set(calls.map(nameOf));
    for (const [name, one] of cards) {
      const isOver = !names.has(name);
      one.querySelector(".over").hidden = !isOver;
      for (const choice of one.querySelectorAll("button")) choice.disabled = isOver;
    }
  });
  const hint = "The longest waiting first. The agent acts on a decision when its run is resumed.";
  return h("div.page", heading("Approvals", hint), inbox);
}

function card(call, me, after) {
  const decide = async (verb, body, told) => {
    const ref = await referenceOf(call.session);
    await post(`v1/sessions/${ref}/pending/${encodeURIComponent(call.id)}/${verb}`, { body });
    return told;
  };
  const isUnknown = call.status === "outcome_unknown";
  const mayApprove = me.approvable?.includes(call.name) ?? true;
  const { user, app } = call;
  return h(
    "article.card.padded.stack.call",
    h("span.badge.over", { hidden: true }, "no longer waits"),
    h(
      "div.row",
      h("h2.code.text", call.name),
      badge(words(call.status), isUnknown ? "bad" : "warn"),
      user ? h("a.name", { href: href("sessions", { user, app }) }, user) : h("span.muted", "no user"),
      boundsBadges({ app }),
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
    h(
      "div.row",
      isUnknown ? me.is_service && settling(decide, after) : approving(decide, after, mayApprove),
    ),
  );
}

function approving(decide, after, mayApprove) {
  const deny = () =>
    ask({
      title: "Deny this call",
      field: { label: "A reason for the model, if you have one", input: h("input") },
      verb: "Deny",
      work: (reason) => decide("deny", { reason: reason.trim() || null }, "Denied."),
      after,
    });
  const approve = () => decide("approve", {}, "Approved.");
  return [
    mayApprove && action("Approve", approve, after, { class: "primary" }),
    button("Deny…", deny),
    !mayApprove && h("span.muted", "Only the service token may approve it."),
  ];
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
