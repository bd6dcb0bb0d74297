// Tokens, cached share and cost by turn. Many turns share a column, so its size is bounded.

import { fill, h, svg } from "./dom.js";
import { compact, dollars, number, percent, sentence, sum } from "./format.js";
import { button } from "./widgets.js";

const MOST_COLUMNS = 240;
const FEWEST_COLUMNS = 24;

function columnsOf(turns, size) {
  return Array.from({ length: Math.ceil(turns.length / size) }, (_, column) => {
    const members = turns.slice(column * size, (column + 1) * size);
    const mean = (name) => {
      const known = members.filter((turn) => turn[name] != null);
      return known.length ? sum(known, (turn) => turn[name]) / known.length : 0;
    };
    const moved = members.findIndex((turn) => turn.causes.length);
    const [input, cached, cost] = ["input", "cached", "cost"].map(mean);
    // A click on a marked column should land on the change.
    return { input, cached, cost, moved: moved >= 0, turn: column * size + Math.max(moved, 0) };
  });
}

function describe(turn, index) {
  const figures = [`Turn ${number(index + 1)}`];
  if (turn.input == null) figures.push("no usage was stored");
  else {
    figures.push(`${number(turn.input)} in`, `${percent(turn.cached / (turn.input || 1))} cached`);
    figures.push(`${number(turn.output)} out`, turn.cost == null ? "no price" : dollars(turn.cost));
  }
  return [figures.join(" · "), sentence(turn.causes.join("; "))];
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
export function chart(turns, onChoose) {
  const size = Math.ceil(turns.length / MOST_COLUMNS);
  const columns = columnsOf(turns, size);
  const slots = Math.max(columns.length, FEWEST_COLUMNS);
  let chosen = 0;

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
  const choose = (index) => {
    const within = Math.min(Math.max(index, 0), turns.length - 1);
    if (within !== chosen) onChoose(within);
  };
  const toChange = (step) => {
    let index = chosen + step;
    while (turns[index] && !turns[index].causes.length) index += step;
    if (turns[index]) choose(index);
  };
  const pointed = (event) => {
    const box = track.getBoundingClientRect();
    const column = Math.floor(((event.clientX - box.left) / box.width) * slots);
    return columns[Math.min(Math.max(column, 0), columns.length - 1)].turn;
  };
  const leap = Math.max(10, size);
  const keys = {
    ArrowLeft: () => choose(chosen - 1),
    ArrowRight: () => choose(chosen + 1),
    ArrowDown: () => choose(chosen - 1),
    ArrowUp: () => choose(chosen + 1),
    PageDown: () => choose(chosen - leap),
    PageUp: () => choose(chosen + leap),
    Home: () => choose(0),
    End: () => choose(turns.length),
    "[": () => toChange(-1),
    "]": () => toChange(1),
  };
  const cursor = h("i.cursor");
  const track = h(
    "div.track",
    {
      role: "slider",
      tabindex: 0,
      "aria-label": "Turn",
      "aria-valuemin": 1,
      "aria-valuemax": turns.length,
      onpointermove: (event) => tell(pointed(event)),
      onpointerleave: () => tell(chosen),
      onclick: (event) => choose(pointed(event)),
      onkeydown: (event) => {
        if (!keys[event.key] || event.metaKey || (event.altKey && event.key.length > 1)) return;
        event.preventDefault();
        keys[event.key]();
      },
    },
    cursor,
    columns.map((column, index) => column.moved && over(h("i.change"), index)),
  );

  const key = (tone, text) => h("span.key", h(`i.${tone}`), text);
  const element = [
    h(
      "div.row.line",
      readout,
      button("‹ Change", () => toChange(-1), {
        "aria-label": "Previous prefix change",
        class: "repeats",
      }),
      button("Change ›", () => toChange(1), {
        "aria-label": "Next prefix change",
        class: "repeats",
      }),
    ),
    h("div.plots", plots(columns, slots), track),
    h(
      "div.row.legend",
      key("cached", "read from cache"),
      key("fresh", "not cached"),
      key("moved", "prefix changed"),
      h(
        "span.end",
        `Turns 1 to ${number(turns.length)}`,
        size > 1 && `, the mean of ${size} a column`,
      ),
    ),
  ];
  const select = (index) => {
    chosen = index;
    over(cursor, Math.floor(index / size));
    track.setAttribute("aria-valuenow", index + 1);
    track.setAttribute("aria-valuetext", describe(turns[index], index).join(". "));
    tell(index);
  };
  return { element, select };
}
