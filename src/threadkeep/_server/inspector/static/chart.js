// Tokens, cached share and cost by turn. Many turns share a column, so its size is bounded.

import { reasonsOf } from "./causes.js";
import { fill, h, svg } from "./dom.js";
import { compact, dollars, number, percent, sentence } from "./format.js";
import { button, form } from "./widgets.js";

const MOST_COLUMNS = 240;
const FEWEST_COLUMNS = 24;
const MARKERS_PX = 10; // the strip of triangles
const NARROWEST_PX = { mouse: 6, touch: 16 }; // that can be aimed at

const isMarked = (turn) => reasonsOf(turn).length > 0;

/** The index of the dearest turn in a stretch, or with no prices of the largest. */
export function dearestOf(turns, from = 0, to = turns.length) {
  const excess = (one, other) =>
    (one.cost ?? 0) - (other.cost ?? 0) || one.usage.input - other.usage.input;
  let best = Math.max(from, 0);
  for (let index = best; index < Math.min(to, turns.length); index++) {
    if (excess(turns[index], turns[best]) > 0) best = index;
  }
  return best;
}

/** A column shows its dearest turn. A mean would hide the very turn that is looked for. */
function columnsOf(turns, size) {
  return Array.from({ length: Math.ceil(turns.length / size) }, (_, column) => {
    const start = column * size;
    const { usage, cost } = turns[dearestOf(turns, start, start + size)];
    const marked = turns.slice(start, start + size).some(isMarked);
    return { input: usage.input, cached: usage.cache_read, cost: cost ?? 0, marked };
  });
}

function describe(turn, index) {
  const { input, cache_read, output } = turn.usage;
  const figures = [`Turn ${number(index + 1)}`];
  if (!input && !output) figures.push("no usage was stored");
  else {
    figures.push(turn.cost == null ? "no price" : dollars(turn.cost));
    figures.push(`${percent(cache_read / (input || 1))} cached`);
    figures.push(`${number(input)} in`, `${number(output)} out`);
  }
  return [figures.join(" · "), sentence(reasonsOf(turn).join("; "))];
}

function plots(columns, slots) {
  const most = (name) => Math.max(...columns.map((column) => column[name]));
  const bars = (tone, height) => {
    const outline = (column, x) => `M${x + 0.1} 1h.8v${-height(column) || 0}h-.8z`;
    return svg(`path.${tone}`, { d: columns.map(outline).join("") });
  };
  const plot = (name, title, top, ...layers) => [
    h("span.axis", h("b", title), top),
    svg(`svg.${name}`, { viewBox: `0 0 ${slots} 1`, preserveAspectRatio: "none" }, layers),
  ];
  const [input, cost] = [most("input"), most("cost")];
  return [
    plot(
      "tokens",
      "Input tokens",
      input ? `to ${compact(input)}` : "not stored",
      bars("fresh", (column) => column.input / input),
      bars("cached", (column) => column.cached / input),
    ),
    plot(
      "share",
      "Cached",
      "to 100%",
      bars("cached", (column) => column.cached / column.input),
    ),
    plot(
      "cost",
      "Cost",
      cost ? `to ${dollars(cost)}` : "unknown",
      bars("paid", (c) => c.cost / cost),
    ),
  ];
}

/** `onChoose` is given a turn's index. `select` shows one without calling it. */
export function chart(onChoose) {
  let [turns, size, slots, chosen] = [[], 1, FEWEST_COLUMNS, 0];

  const over = (element, column) => {
    element.style.left = `${(column / slots) * 100}%`;
    element.style.width = `${100 / slots}%`;
    return element;
  };
  const readout = h("p.readout");
  const tell = (index) => {
    const [figures, cause] = describe(turns[index], index);
    fill(readout, h("span", figures), cause && h("span.cause.name", { title: cause }, cause));
  };
  const within = (index) => Math.min(Math.max(index, 0), turns.length - 1);
  const choose = (index) => onChoose(within(index));
  const toMiss = (step) => {
    let index = chosen + step;
    while (turns[index] && !isMarked(turns[index])) index += step;
    if (turns[index]) choose(index);
  };
  /** Where columns are too narrow to aim at, the dearest turn near the pointer is meant. */
  const pointed = (event) => {
    const box = track.getBoundingClientRect();
    const [x, width] = [event.clientX - box.left, box.width / slots];
    const narrowest = NARROWEST_PX[event.pointerType] ?? NARROWEST_PX.mouse;
    const reach = width < narrowest ? narrowest / 2 : 0;
    const from = within(Math.floor((x - reach) / width) * size);
    const to = Math.max((Math.floor((x + reach) / width) + 1) * size, from + 1);
    const marked = turns.slice(from, to).findIndex(isMarked);
    const isOnMarker = marked >= 0 && event.clientY - box.top < MARKERS_PX;
    return isOnMarker ? from + marked : dearestOf(turns, from, to);
  };
  const keys = {
    ArrowLeft: () => choose(chosen - 1),
    ArrowRight: () => choose(chosen + 1),
    ArrowDown: () => choose(chosen - 1),
    ArrowUp: () => choose(chosen + 1),
    PageDown: () => choose(chosen - Math.max(10, size)),
    PageUp: () => choose(chosen + Math.max(10, size)),
    Home: () => choose(0),
    End: () => choose(turns.length),
    "[": () => toMiss(-1),
    "]": () => toMiss(1),
  };
  const cursor = h("i.cursor");
  const track = h("div.track", {
    role: "slider",
    tabindex: 0,
    "aria-label": "Turn",
    "aria-valuemin": 1,
    onpointermove: (event) => event.pointerType === "mouse" && tell(pointed(event)),
    onpointerleave: () => tell(chosen),
    onclick: (event) => choose(pointed(event)),
    onkeydown: (event) => {
      if (!keys[event.key] || event.metaKey || (event.altKey && event.key.length > 1)) return;
      event.preventDefault();
      keys[event.key]();
    },
  });

  const wanted = h("input.entry", {
    type: "number",
    min: 1,
    required: true,
    placeholder: "Turn",
    "aria-label": "Go to turn",
  });
  const jump = (label, name, act) => button(label, act, { "aria-label": name, class: "repeats" });
  const key = (tone, text) => h("span.key", h(`i.${tone}`), text);
  const [layers, extent] = [h("div.layers"), h("span.end")];
  const waiting = h("p.muted", "The chart starts with the first reply.");
  const drawn = h(
    "div",
    h(
      "div.chart-head",
      readout,
      form(
        "row.line",
        () => choose(Number(wanted.value) - 1),
        wanted,
        jump("Dearest", "Dearest turn", () => choose(dearestOf(turns))),
        jump("‹ Miss", "Previous cache miss", () => toMiss(-1)),
        jump("Miss ›", "Next cache miss", () => toMiss(1)),
      ),
    ),
    h("div.plots", layers, track),
    h(
      "div.row.legend",
      key("cached", "read from cache"),
      key("fresh", "not cached"),
      key("moved", "cache missed, or prefix changed"),
      extent,
    ),
  );

  function draw(all) {
    turns = all;
    [waiting.hidden, drawn.hidden] = [turns.length > 0, !turns.length];
    if (!turns.length) return;
    size = Math.ceil(turns.length / MOST_COLUMNS);
    const columns = columnsOf(turns, size);
    slots = Math.max(columns.length, FEWEST_COLUMNS);
    fill(layers, plots(columns, slots));
    fill(
      track,
      cursor,
      columns.map((column, index) => column.marked && over(h("i.change"), index)),
    );
    track.setAttribute("aria-valuemax", turns.length);
    fill(extent, `Turns 1 to ${number(turns.length)}`, size > 1 && `, the dearest of each ${size}`);
  }

  function select(index) {
    chosen = index;
    over(cursor, Math.floor(index / size));
    track.setAttribute("aria-valuenow", index + 1);
    track.setAttribute("aria-valuetext", describe(turns[index], index).join(". "));
    tell(index);
  }
  return { element: [waiting, drawn], draw, select };
}
