// One session: its figures, and the chart, transcript and request that follow one chosen turn.

import { get, referenceOf } from "./api.js";
import { chart } from "./chart.js";
import { fill, h } from "./dom.js";
import { compact, dollars, number, percent, sum } from "./format.js";
import { packetView } from "./packet.js";
import { href, remember } from "./place.js";
import { requestPane } from "./request.js";
import { transcriptPane } from "./transcript.js";
import { boundsBadges, button, links, load, watch } from "./widgets.js";

export async function session(values) {
  const ref = values.ref || (await referenceOf(values.id ?? ""));
  const outline = await get(`inspector/sessions/${encodeURIComponent(ref)}`);
  const figures = h("dl.figures");
  if (values.tab === "packet") {
    return h("div.page", header(outline, "Packet"), packetView(outline, values));
  }
  const at = Number(values.at) || null;
  const { panes, show } = workspace(outline, figures);
  const news = h("span");
  const body = h("div.workspace", header(outline, "Transcript", news, figures), panes);
  show(at ?? outline.head);

  // The page follows the session until the reader takes hold of it.
  let follows = !at;
  for (const name of ["pointerdown", "keydown", "wheel"])
    body.addEventListener(name, () => (follows = false), { passive: true });
  watch(body, async () => {
    const now = await get(`inspector/sessions/${outline.ref}`);
    if (now.head <= outline.head) return;
    const catchUp = () => {
      follows = true;
      fill(news);
      show(Object.assign(outline, now).head);
    };
    if (follows) catchUp();
    else if (news.firstChild) news.firstChild.onclick = catchUp;
    else fill(news, Object.assign(button("Show new entries"), { onclick: catchUp }));
  });
  return body;
}

function header(outline, tab, ...more) {
  const { ref, user, app, parent } = outline;
  const tabs = [
    ["Transcript", href("session", { ref })],
    ["Packet", href("session", { ref, tab: "packet" })],
  ];
  const origin = href("session", { ref: outline.parent_ref, at: outline.base });
  return h(
    "div.row.session-head",
    h("h1.name", { title: outline.id }, outline.id),
    user && h("a.name", { href: href("memory", { user, app }), title: "This user's memory" }, user),
    boundsBadges(outline),
    parent && h("a.name.quiet", { href: origin }, `forked from ${parent}`),
    h("nav.switch", { "aria-label": "Session" }, links(tabs, tab)),
    more,
  );
}

/** The transcript does not wait for the turns, which take a pass over the whole log. */
function workspace(outline, figures) {
  let turns = [];
  let graph = null;
  const request = requestPane(outline.ref);
  const transcript = transcriptPane(outline, (seq) => choose(indexAt(seq), false));
  const indexAt = (seq) => {
    const index = turns.findIndex((turn) => turn.seq >= seq);
    return index < 0 ? turns.length - 1 : index;
  };
  const select = (index) => {
    graph.select(index);
    transcript.mark(turns[index].seq);
    request.show(turns[index], index);
  };
  const choose = (index, scroll) => {
    remember("session", { ref: outline.ref, at: turns[index].seq });
    select(index);
    if (scroll) transcript.reveal(turns[index].seq);
  };

  const top = h("section.card.chart", { "aria-label": "Tokens, cached share and cost by turn" });
  const show = (at) => {
    transcript.reveal(at, true);
    load(top, async () => {
      turns = (await get(`inspector/sessions/${outline.ref}/turns`)).items;
      fill(figures, totals(turns, outline.base));
      transcript.know(turns);
      if (!turns.length) {
        request.show(null);
        return h("p.muted", "The chart starts with the first reply.");
      }
      graph = chart(turns, (index) => choose(index, true));
      select(indexAt(at));
      return graph.element;
    });
  };
  return { panes: [top, h("div.panes", transcript.element, request.element)], show };
}

/** A fork's totals leave out the turns that its parent paid for. */
function totals(turns, base) {
  const own = turns.filter((turn) => turn.seq > base);
  const metered = own.filter((turn) => turn.input != null);
  const input = sum(metered, (turn) => turn.input);
  const priced = metered.length > 0 && metered.every((turn) => turn.cost != null);
  const figures = [
    [base ? "Own turns" : "Turns", number(own.length)],
    ["Input tokens", metered.length ? compact(input) : "–"],
    ["Cached", input ? percent(sum(metered, (turn) => turn.cached) / input) : "–"],
    ["Cost of replies", priced ? dollars(sum(metered, (turn) => turn.cost)) : "–"],
    ["Prefix changes", number(own.filter((turn) => turn.causes.length).length)],
  ];
  return figures.map(([name, value]) => h("div", h("dt", name), h("dd", value)));
}
