// A handover packet: the one that a session was resumed from, or the one it would write now.

import { get, post } from "./api.js";
import { h } from "./dom.js";
import { counted, json, number, words } from "./format.js";
import { href } from "./place.js";
import { badge, folded, form, links, load } from "./widgets.js";

export function packetView(outline, values) {
  const { ref } = outline;
  const isDraft = !outline.resumed || Boolean(values.draft);
  const budget = h("input.entry", { type: "number", min: 1, value: 2000, required: true });
  const body = h("div.stack");
  const show = () =>
    load(body, async () => {
      const packet = isDraft
        ? await post(`v1/sessions/${ref}/handover`, {
            body: { budget: Number(budget.value) },
            exact: true,
          })
        : await get(`v1/sessions/${ref}/received`, { exact: true });
      const origins = (await get(`inspector/sessions/${ref}/origins`)).items;
      return contents(packet, await post("v1/verify", { body: { packet } }), origins);
    });
  show();
  const choices = [
    ["Received", href("session", { ref, tab: "packet" })],
    ["Would hand over", href("session", { ref, tab: "packet", draft: 1 })],
  ];
  const hint = isDraft
    ? "What this session would hand over now. Nothing is written."
    : "What this session was resumed from.";
  return [
    form(
      "row",
      show,
      outline.resumed &&
        h("nav.switch", { "aria-label": "Packet" }, links(choices, choices[+isDraft][0])),
      h("span.muted.grow", hint),
      isDraft && [h("label.row", "Budget", budget), h("button", "Rebuild")],
    ),
    body,
  ];
}

/** `origins` has, for each hop of the lineage, its session here or null. */
function cited(lineage, origins, { session, hop = 0, seq, path, lines, url }) {
  if (path) return h("span.code.name", lines ? `${path}:${lines.join("-")}` : path);
  if (url) return h("span.code.name", url); // stored text never becomes a link's target
  if (!session) return null;
  const label = seq ? `${session} #${seq}` : session;
  const ref = lineage[hop]?.session === session && origins[hop];
  return ref
    ? h("a.name", { href: href("session", { ref, at: seq }) }, label)
    : h("span.name.muted", { title: "That session is not in this store" }, label);
}

const line = (content, ...facts) =>
  h("li", h("div.stack.tight", content), h("div.row.facts", facts));
const code = (text) => h("p.text.code", text);

const item = (one, source) =>
  line(
    [h("p.text", one.text), one.reason && h("p.text.muted", one.reason)],
    one.irreversible && badge("irreversible", "warn"),
    one.sources?.map(source),
    badge(one.by),
  );

const statistic = (one, source) =>
  line(
    [code(`${one.tool} ${one.subject}`), h("p.text.muted", one.outcome)],
    source(one.last),
    badge(`${one.failed ? "failed " : ""}${number(one.count)}×`, one.failed ? "bad" : "plain"),
  );

const call = (one, source) =>
  line(
    code(`${one.name} ${JSON.stringify(one.arguments)}`),
    source(one.source),
    badge(words(one.status), "warn"),
  );

const data = (one) => line(code(JSON.stringify(one)));

const SECTIONS = [
  ["goal", "Goal", item],
  ["constraints", "Constraints", item],
  ["decisions", "Decisions", item],
  ["permissions", "Permissions", data],
  ["pending", "Open calls", call],
  ["next_action", "Next action", item],
  ["steps", "Steps done", item],
  ["observations", "Observations", item],
  ["hypotheses", "Hypotheses", item],
  ["rejected", "Rejected", item],
  ["questions", "Open questions", item],
  ["statistics", "Tool results", statistic],
  ["verbatim", "Word for word", item],
  [
    "identifiers",
    "Identifiers",
    (one, source) =>
      line(code(`${one.field ? `${one.field}: ` : ""}${one.value}`), source(one.source)),
  ],
  ["artifacts", "Artifacts", (one) => line([code(one.path), h("p.text.code.muted", one.sha256)])],
  ["conditions", "Conditions", data],
  ["state", "State", data],
  ["omitted", "Left out", (one) => line(h("p.text", `${one.what}: ${number(one.count)}`))],
];

function contents(packet, verdict, origins) {
  const source = (citation) => cited(packet.lineage, origins, citation);
  const sections = SECTIONS.filter(([name]) => packet[name]).map(([name, title, show]) =>
    h(
      "section.packet-part",
      h("h2", title),
      h(
        "ul.lines",
        [packet[name]].flat().map((one) => show(one, source)),
      ),
    ),
  );
  const lineage = packet.lineage.map(({ session, head }, hop) => source({ session, hop, seq: head }));
  const checked = `${counted(verdict.checked, "check")} against the log passed`;
  const doubts = [...verdict.problems, ...verdict.unchecked];
  return [
    h(
      "div.row",
      h("b", `${number(packet.tokens ?? 0)} tokens`),
      h("span.muted", `of a budget of ${number(packet.budget ?? 0)}, from`),
      lineage.map((link, hop) => [hop > 0 && "→", link]),
      verdict.problems.length > 0 && badge("does not match the log", "bad"),
      verdict.unchecked.length > 0 && badge("not all could be checked", "warn"),
      verdict.ok && !doubts.length && badge(checked, "good"),
    ),
    doubts.length > 0 &&
      h(
        "div.callout.warn",
        doubts.map((text) => h("p.text", text)),
      ),
    sections.length > 0 && h("div.card", sections),
    folded("note", "The packet as JSON", () => h("pre", json(packet))),
  ];
}
