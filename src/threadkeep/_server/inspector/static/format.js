// Numbers, times and words as the page shows them.

import { h } from "./dom.js";

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const number = (value) => whole.format(value);
export const compact = (value) => short.format(value);
export const percent = (share) => `${Math.floor(share * 100 + 1e-9)}%`;
export const dollars = (cost) => `$${cost.toFixed(cost < 0.1 ? 4 : 2)}`;
export const words = (name) => name.replaceAll("_", " ");
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const json = (value) => JSON.stringify(value, null, 2);
export const sum = (items, of) => items.reduce((total, item) => total + (of(item) ?? 0), 0);

export const counted = (count, one, many = `${one}s`) =>
  `${number(count)} ${count === 1 ? one : many}`;

/** In the browser's time zone. The tooltip has the stored one. */
export function time(iso) {
  const at = new Date(iso);
  const two = (part) => String(part).padStart(2, "0");
  const day = `${at.getFullYear()}-${two(at.getMonth() + 1)}-${two(at.getDate())}`;
  const clock = `${two(at.getHours())}:${two(at.getMinutes())}`;
  return h("time", { datetime: iso, title: iso }, `${day} ${clock}`);
}
