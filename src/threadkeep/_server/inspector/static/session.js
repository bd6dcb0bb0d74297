// One session: its figures, and the chart, transcript and request that follow one chosen turn.

import { get, referenceOf } from "./api.js";
import { chart, dearestOf } from "./chart.js";
import { fill, h } from "./dom.js";
import { compact, dollars, number, percent, sum } from "./format.js";
import { watch } from "./live.js";
import { packetView } from "./packet.js";
import { here, href, kept, remember } from "./place.js";
import { requestPane } from "./request.js";
import { hitAt, transcriptPane } from "./transcript.js";
import { boundsBadges, button, links, load } from "./widgets.js";

export async function session(values) {
  const ref = values.ref || (await referenceOf(values.id ?? ""));
  const outline = await get(`inspector/sessions/${encodeURIComponent(ref)}`);
  if (values.tab === "packet") {
    return h("div.page", header(outline, "Packet"), packetView(outline, values));
  }
  const { at, q } = values;
  // The entry may have been pruned since the link was made. The session is still worth showing.
  const hit = q && Number(at) ? await hitAt(outline.ref, Number(at)).catch(() => null) : null;
  return workspace(outline, { at: hit?.seq ?? at, q, hit });
}

function header(outline, tab, ...more) {
  const { ref, user, app, parent, title } = outline;
  const tabs = [
    ["Transcript", href("session", { ref, at: here().values.at })],
    ["Packet", href("session", { ref, at: here().values.at, tab: "packet" })],
  ];
  const origin = href("session", { ref: outline.parent_ref, at: outline.base });
  return h(
    "div.row.session-head",
    h("h1.name", { title: title ?? outline.id }, title ?? outline.id),
    title && h("span.name.muted.code", { title: outline.id }, outline.id),
    user && h("a.name", { href: href("memory", { user, app }), title: "This user's memory" }, user),
    boundsBadges(outline),
    parent && h("a.name.quiet", { href: origin }, `forked from ${parent}`),
    h("nav.switch", { "aria-label": "Session" }, links(tabs, tab)),
    more,
  );
}

/**
 * `at` is an entry or "dearest". With none, the page follows the newest turn.
 * The transcript does not wait for the turns, which take a pass over the whole log.
 */
function workspace(outline, { at, q, hit }) {
  const path = `inspector/sessions/${outline.ref}`;
  let turns = [];
  let entry = Number(at) || null;
  let following = !at;

  const request = requestPane(outline.ref);
  const transcript = transcriptPane(outline, {
    query: q,
    hit,
    onChoose: (seq) => choose(seq),
    // Someone who goes back to read must not be pulled to the end again.
    onBrowse: () => following && choose(entry),
  });
  const graph = chart((index) => {
    choose(turns[index].seq);
    transcript.reveal(entry);
  });
  const figures = h("dl.figures");
  const follow = button("Follow live", () => (following ? choose(entry) : toNewest()));
  const forked = h("span.row.line", { role: "status" });
  const head = header(outline, "Transcript", follow, forked, figures);

  /** Mark the entry itself, and show the turn that it belongs to or that answered it. */
  function choose(seq, follows = false) {
    [entry, following] = [seq, follows];
    follow.setAttribute("aria-pressed", follows);
    // The address names the entry even while following, so that a link to it stays true.
    if (page.isConnected) remember("session", { ref: outline.ref, at: seq, q });
    const [own, packet] = head.querySelectorAll("nav a");
    own.href = href("session", { ref: outline.ref, at: seq });
    packet.href = href("session", { ref: outline.ref, at: seq, tab: "packet" });
    transcript.mark(seq);
    if (!turns.length) return request.show(null);
    const next = turns.findIndex((turn) => turn.seq >= seq);
    const index = next < 0 ? turns.length - 1 : next;
    graph.select(index);
    request.show(turns, index);
  }

  function toNewest() {
    choose(turns.at(-1)?.seq, true);
    return transcript.reveal(outline.head);
  }

  async function readTurns() {
    turns = (await get(`${path}/turns`)).items;
    fill(figures, totals(turns, outline.base));
    transcript.know(turns);
    graph.draw(turns);
  }

  const top = h("section.card.chart", { "aria-label": "Tokens, cached share and cost by turn" });
  const page = h("div.workspace", head, top, h("div.panes", transcript.element, request.element));
  follow.setAttribute("aria-pressed", following);
  transcript.mark(entry);
  const isLinkedTo = entry && kept("scroll") === undefined;
  const opened = transcript.open(entry ?? outline.head);
  load(top, async () => {
    await readTurns();
    if (at === "dearest" && turns.length) {
      entry = turns[dearestOf(turns, turns.findIndex((turn) => turn.seq > outline.base))].seq;
      transcript.reveal(entry);
    }
    choose(entry ?? turns.at(-1)?.seq, following);
    watch(page, async () => {
      const grown = await get(path);
      if (JSON.stringify(grown) === JSON.stringify(outline)) return;
      // Through the gateway, an edited or regenerated message goes on in a fork.
      for (const fork of grown.forks.filter(({ id }) => !outline.forks.some((f) => f.id === id))) {
        const link = h("a.name", { href: href("session", { ref: fork.ref }) }, fork.id);
        fill(forked, "A new fork:", link);
      }
      if (grown.title !== outline.title || grown.archived !== outline.archived) {
        fill(head, [...header(grown, "Transcript", follow, forked, figures).children]);
      }
      await readTurns();
      await transcript.grow(grown);
      outline = grown;
      await (following ? toNewest() : choose(entry));
    });
    return graph.element;
  })
    .then(() => opened)
    .then(() => isLinkedTo && transcript.bringIntoView());
  return page;
}

/** A fork's totals leave out the turns that its parent paid for. */
function totals(turns, base) {
  const own = turns.filter((turn) => turn.seq > base);
  const input = sum(own, (turn) => turn.usage.input);
  const priced = own.filter((turn) => turn.cost != null);
  const cost = dollars(sum(priced, (turn) => turn.cost)) + (priced.length < own.length ? "+" : "");
  const figures = [
    [base ? "Own turns" : "Turns", number(own.length)],
    ["Input tokens", input ? compact(input) : "–"],
    ["Cached", input ? percent(sum(own, (turn) => turn.usage.cache_read) / input) : "–"],
    ["Cost of replies", priced.length ? cost : "–"],
    ["Lost to misses", priced.length ? dollars(sum(own, (turn) => turn.miss_cost)) : "–"],
  ];
  return figures.map(([name, value]) => h("div", h("dt", name), h("dd", value)));
}
