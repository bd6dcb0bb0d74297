// The address of a view: #/view?name=value. It is in the fragment, which no server is sent.

// By way of JSON, so that any id comes back exactly.
const write = (value) => encodeURIComponent(JSON.stringify(String(value)).slice(1, -1));

function read(text = "") {
  try {
    return JSON.parse(`"${decodeURIComponent(text)}"`);
  } catch {
    return text;
  }
}

export function href(view, values = {}) {
  const given = Object.entries(values).filter(([, value]) => value);
  const pairs = given.map(([name, value]) => `${name}=${write(value)}`);
  return `#/${view}${pairs.length ? "?" : ""}${pairs.join("&")}`;
}

export function here() {
  const [view, search = ""] = location.hash.slice(2).split("?");
  const pairs = search.split("&").map((pair) => pair.split("="));
  return { view, values: Object.fromEntries(pairs.map(([name, value]) => [name, read(value)])) };
}

/** Record a change within a view, without drawing it again. */
export const remember = (view, values) =>
  history.replaceState(history.state, "", href(view, values));

/** What going back to this visit restores, such as how much of a list was loaded. */
export const keep = (name, value) => history.replaceState({ ...history.state, [name]: value }, "");
export const kept = (name) => history.state?.[name];

/** Draw the view again from its address. */
export const redraw = () => dispatchEvent(new Event("hashchange"));

export function go(view, values) {
  if (location.hash === href(view, values)) redraw();
  else location.hash = href(view, values);
}
