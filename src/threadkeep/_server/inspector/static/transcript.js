// A session's log, a page of entries at a time.

import { get } from "./api.js";
import { blockBody, blockView } from "./blocks.js";
import { fill, h } from "./dom.js";
import { number, sentence, time, words } from "./format.js";
import { highlight } from "./highlight.js";
import { arrange, reusing } from "./live.js";
import { href, keep, kept } from "./place.js";
import { badge, button, empty, folded, form, load } from "./widgets.js";

const PAGE = 100;
const SPOT_PX = 100; // how much shows, at least, of an entry that a link leads to
const SCROLL_REST_MS = 150;
const LANDMARKS = { reduction: "warn", fold: "accent", handover: "accent" };
const EVENTS = { inputs: "Inputs", tool: "Tool run" };
const USUAL_STOPS = ["finished", "wants_tools"];

/** The row that a search found, as it now stands: uncut and unfolded. */
export async function hitAt(ref, seq) {
  const row = await get(`inspector/sessions/${ref}/transcript/${seq}`);
  if (row.edit && !row.edit.withdrawn) return hitAt(ref, row.edit.seq);
  return { ...row, blocks: row.blocks.map((block) => ({ ...block, open: true })) };
}

/**
 * `query` is highlighted, and `hit` takes the place of its row. `onChoose` is given the entry of
 * the reply whose request is wanted. `onBrowse` is called when the reader scrolls or turns a page.
 */
export function transcriptPane(outline, { query, hit, onChoose, onBrowse }) {
  const path = `inspector/sessions/${outline.ref}/transcript`;
  const list = h("div.pane-body.entries", { tabindex: 0, role: "group", "aria-label": "Entries" });
  const range = h("span.muted.grow");
  let turnOf = new Map();
  let [start, marked, wanted] = [0, 0, 0];
  let loading = null;
  let rowOf;
  let isHandled = false; // since it was last scrolled from here, so that a scroll is the reader's

  async function read(first, current) {
    const { items } = await get(path, { query: { start: first, end: first + PAGE } });
    if (first !== start) return [];
    const last = Math.min(first + PAGE - 1, current.head);
    fill(range, last > 0 && `${number(first)}–${number(last)} of ${number(current.head)}`);
    const shown = items.map((item) => (item.seq === hit?.seq && !item.edit ? hit : item));
    return rows(shown, first, current, rowOf);
  }

  function decorate() {
    for (const slot of list.querySelectorAll(".turn:empty")) {
      const seq = Number(slot.closest("[data-seq]").dataset.seq);
      if (turnOf.has(seq))
        fill(
          slot,
          button(`Turn ${number(turnOf.get(seq))}`, () => onChoose(seq)),
        );
    }
    list.querySelector(".chosen")?.classList.remove("chosen");
    list.querySelector(`[data-seq="${marked}"]`)?.classList.add("chosen");
  }

  async function reveal(seq) {
    wanted = Math.min(Math.max(Math.floor(seq), 1), Math.max(outline.head, 1));
    const first = wanted - ((wanted - 1) % PAGE);
    if (first !== start) {
      start = first;
      rowOf = reusing((item) => highlight((item.role ? message : event)(item, path), query));
      loading = load(list, () => read(first, outline));
    }
    if (!(await loading)) return;
    decorate();
    const spot = wantedSpot();
    isHandled = false;
    list.scrollTop = spot ? spot.offsetTop - list.clientHeight / 3 : 0;
  }

  /** Where to look: at the words that were searched for, or else at the row's start. */
  function wantedSpot() {
    const row = list.querySelector(`[data-seq="${wanted}"]`);
    return row?.querySelector(":is(.text, pre) > mark") ?? row;
  }

  function browse(seq) {
    onBrowse();
    reveal(seq);
  }

  let resting;
  list.addEventListener("scroll", () => {
    if (isHandled) onBrowse();
    clearTimeout(resting);
    const note = () => list.isConnected && keep("transcript", { start, top: list.scrollTop });
    resting = setTimeout(note, SCROLL_REST_MS);
  });
  list.addEventListener("wheel", onBrowse, { passive: true });
  for (const name of ["keydown", "pointerdown"]) list.addEventListener(name, () => (isHandled = true));

  const entry = h("input.entry", {
    type: "number",
    min: 1,
    placeholder: "Entry",
    "aria-label": "Go to entry",
  });
  const step = (sign, label, seq) =>
    button(sign, () => browse(seq()), { "aria-label": label, title: label, class: "repeats" });
  const element = h(
    "section.card.pane",
    { "aria-label": "Transcript" },
    form(
      "row.line.pane-head",
      () => browse(Number(entry.value)),
      h("h2", "Transcript"),
      range,
      entry,
      step("«", "First page", () => 1),
      step("‹", "Earlier page", () => start - 1),
      step("›", "Later page", () => start + PAGE),
      step("»", "Last page", () => outline.head),
    ),
    list,
  );
  return {
    element,
    reveal,
    /** Start where the reader left off in this visit, or else at `seq`. */
    async open(seq) {
      const place = kept("transcript");
      await reveal(place?.start ?? seq);
      if (place) list.scrollTop = place.top;
    },
    /** On a small screen the pane starts below the fold. */
    bringIntoView() {
      const below = wantedSpot()?.getBoundingClientRect().top + SPOT_PX - innerHeight;
      if (below > 0) element.closest("main")?.scrollBy(0, below);
    },
    /** Take in what was written since. What is open, and the scroll, stay as they are. */
    async grow(grown) {
      const first = start;
      await loading;
      const nodes = await read(first, grown);
      outline = grown;
      if (first === start) arrange(list, nodes);
      decorate();
    },
    mark(seq) {
      marked = seq;
      decorate();
    },
    know(turns) {
      turnOf = new Map(turns.map((turn, index) => [turn.seq, index + 1]));
      decorate();
    },
  };
}

function rows(items, first, outline, rowOf) {
  if (!outline.head) return [empty("This session is empty")];
  const onPage = (at) => Math.max(at, 1) >= first && at < first + PAGE;
  const placed = items.map((item) => [item.seq, rowOf(item)]);
  for (const fork of outline.forks.filter(({ at }) => onPage(at))) {
    const link = h("a.name", { href: href("session", { ref: fork.ref, at: fork.at }) }, fork.id);
    placed.push([fork.at, landmark("Fork", link, "branches off here")]);
  }
  if (outline.parent && onPage(outline.base)) {
    const to = href("session", { ref: outline.parent_ref, at: outline.base });
    placed.push([
      outline.base,
      landmark("Fork", "all above is shared with", h("a.name", { href: to }, outline.parent)),
    ]);
  }
  if (first < outline.pruned_before) {
    placed.push([
      0,
      landmark(
        "Pruned",
        `entries before ${number(outline.pruned_before)} were removed, but for those still needed`,
      ),
    ]);
  }
  return placed.sort(([one], [other]) => one - other).map(([, row]) => row);
}

const landmark = (label, ...text) =>
  h(
    "div.entry.event",
    h("span.seq"),
    h(
      "div.row",
      badge(label, "accent"),
      text.map((one) => h("span.text", one)),
    ),
  );

const blocksOf = (item, path, show = blockView) =>
  item.blocks.map((block, index) =>
    show(block, async () => (await get(`${path}/${item.seq}`)).blocks[index].text),
  );

function message(item, path) {
  const { edit, stop } = item;
  const head = h(
    "div.row.entry-head",
    h("b.role", sentence(item.role)),
    item.speaker && item.speaker !== item.role && h("span.muted.name", item.speaker),
    item.target && badge(`replaces entry ${item.target}`, "warn"),
    edit && badge(`${edit.withdrawn ? "withdrawn" : "replaced"} at entry ${edit.seq}`, "warn"),
    stop && !USUAL_STOPS.includes(stop) && badge(words(stop), "bad"),
    h("span.turn"),
    time(item.at),
  );
  const blocks = () => blocksOf(item, path);
  return h(
    `article.entry.by-${item.role}`,
    { "data-seq": item.seq },
    h("span.seq", item.seq),
    h("div.stack.tight", head, edit ? folded("earlier", "What it said", blocks) : blocks()),
  );
}

function event(item, path) {
  const label = badge(EVENTS[item.kind] ?? sentence(item.kind), LANDMARKS[item.kind]);
  const summary = [label, h("span.text", item.summary)];
  const opened = () => blocksOf(item, path, blockBody);
  return h(
    "div.entry.event",
    { "data-seq": item.seq },
    h("span.seq", item.seq),
    item.blocks.length
      ? folded("note", summary, opened, item.kind === "fold")
      : h("div.row.line", summary),
  );
}
