// Marks what was searched for, in text that is already on the page.

const literal = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/** As the search reads a query: its words, or one phrase if it stands in quotes. */
function patternOf(query) {
  const phrase = query.match(/^["“](.*\S.*)["”]$/)?.[1];
  const words = (phrase ?? query).normalize("NFKC").trim().split(/\s+/).map(literal);
  return new RegExp(`(${words.join(phrase ? "\\s+" : "|")})`, "i");
}

export function highlight(element, query) {
  if (!query?.trim()) return element;
  const pattern = patternOf(query);
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  for (const text of texts.filter((one) => one.parentElement.matches(".text, .name, pre"))) {
    const pieces = text.data.split(pattern).map((piece, index) =>
      index % 2 ? Object.assign(document.createElement("mark"), { textContent: piece }) : piece,
    );
    if (pieces.length > 1) text.replaceWith(...pieces);
  }
  return element;
}
