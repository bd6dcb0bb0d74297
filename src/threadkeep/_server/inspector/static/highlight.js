// Marks what was searched for, in text that is already on the page.

const letters = new Intl.Segmenter();

/** As the search compares texts: whatever their case, Unicode form and style of quotation marks. */
const fold = (text) =>
  text
    .normalize("NFKC")
    .toUpperCase()
    .toLowerCase()
    .replaceAll("ς", "σ")
    .replace(/[‘’]/g, "'")
    .replace(/[“”]/g, '"');

const literal = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/** As the search reads a query: a pattern for each word, and for each phrase in quotes. */
const termsOf = (query) =>
  [...fold(query).matchAll(/"\s*([^"\s][^"]*?)\s*"|\S+/g)].map(([word, phrase]) =>
    literal(phrase ?? word).replace(/\s+/g, "\\s+"),
  );

const isIn = (text) => (term) => new RegExp(term).test(fold(text));
export const hasAll = (text, query) => termsOf(query).every(isIn(text));

/** Folding changes lengths, so each folded letter remembers where it stood. */
function marked(text, terms) {
  const [starts, ends] = [[], []];
  let folded = "";
  for (const { segment, index } of letters.segment(text)) {
    folded += fold(segment);
    while (starts.length < folded.length) {
      starts.push(index);
      ends.push(index + segment.length);
    }
  }
  const pieces = new DocumentFragment();
  let done = 0;
  for (const { index, 0: match } of folded.matchAll(new RegExp(terms.join("|"), "g"))) {
    const [from, to] = [Math.max(starts[index], done), ends[index + match.length - 1]];
    const mark = document.createElement("mark");
    mark.textContent = text.slice(from, to);
    pieces.append(text.slice(done, from), mark);
    done = to;
  }
  pieces.append(text.slice(done));
  return pieces;
}

export function highlight(element, query) {
  const terms = termsOf(query ?? "");
  if (!terms.length) return element;
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  for (const text of texts.filter((one) => one.parentElement.matches(".text, .name, pre"))) {
    if (terms.some(isIn(text.data))) text.replaceWith(marked(text.data, terms));
  }
  return element;
}
