// Calls the server. The token lives in this tab only, and travels only in a header.

const KEY = "threadkeep.token";

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  clear: () => sessionStorage.removeItem(KEY),
};

/** As encodeURIComponent, which refuses the lone surrogates that an id may hold. */
export function escaped(id) {
  return [...id]
    .map((letter) => {
      const code = letter.codePointAt(0);
      if (code < 0xd800 || code > 0xdfff) return encodeURIComponent(letter);
      const bytes = [0xed, 0x80 | ((code >> 6) & 63), 0x80 | (code & 63)];
      return bytes.map((byte) => `%${byte.toString(16)}`).join("");
    })
    .join("");
}

// A number that JavaScript would round keeps its digits: an approver has to see the real one.
const exactly = (_, value, parsed) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && JSON.rawJSON
    ? JSON.rawJSON(parsed.source)
    : value;

async function call(method, path, { user, query = {}, body, exact } = {}) {
  const headers = { Authorization: `Bearer ${token.get()}` };
  if (user) headers["x-memory-user-id-encoded"] = escaped(user);
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  let response;
  try {
    const url = search.size ? `${path}?${search}` : path;
    response = await fetch(url, { method, headers, body: body && JSON.stringify(body) });
  } catch {
    throw new Error("The server does not answer. Check that it is still running.");
  }
  const text = await response.text();
  if (response.ok) return text ? JSON.parse(text, exact && exactly) : null;
  const isOurs = response.headers.get("content-type")?.includes("json");
  const message = (isOurs && JSON.parse(text).error?.message) || `HTTP ${response.status}.`;
  if (response.status === 401) dispatchEvent(new CustomEvent("refused", { detail: message }));
  throw new Error(message);
}

export const get = (path, options) => call("GET", path, options);
export const post = (path, options) => call("POST", path, options);
export const patch = (path, options) => call("PATCH", path, options);
export const remove = (path, options) => call("DELETE", path, options);

export const referenceOf = (id) => get(`inspector/reference/of-${escaped(id)}`);
