const $ = (selector) => document.querySelector(selector);
const chat = () => encodeURIComponent(location.hash.slice(1));
let running, editing;

// `append` makes text of a string, so nothing that a user or a model wrote becomes markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}
const button = (label, onclick) => make("button", { onclick }, label);
onunhandledrejection = (event) => ($("#problem").textContent = event.reason.message);

async function call(method, path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(path, { method, headers, body: JSON.stringify(body), signal });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
  throw Error(detail[0]?.msg ?? detail);
}
const json = async (...request) => (await call(...request)).json();

async function drawSidebar() {
  const archived = $("#archived").checked;
  const { chats, spent, unpriced } = await json("GET", `/chats?archived=${archived}`);
  const change = (id, body) => call("PATCH", `/chats/${id}`, body).then(drawSidebar);
  $("#chats").replaceChildren(...chats.map(({ id, title }) =>
    make("li", { ariaCurrent: id === chat() ? "page" : null },
      make("a", { href: `#${id}` }, title),
      button("Rename", () => change(id, { title: prompt("Title", title) || title })),
      button(archived ? "Restore" : "Archive", () => change(id, { archived: !archived })))));
  $("#spent").textContent =
    `This month: $${spent.toFixed(4)}` + (unpriced ? `, and ${unpriced} of unknown cost` : "");
}

function edit(message) {
  editing = message;
  $("form").reset();
  $("#text").value = message?.text ?? "";
  $("#editing").textContent = message ? "This replaces the message and all after it. Esc cancels." : "";
  $("#text").focus();
}

function drawMessage({ seq, role, text = "", files = [], stopped }) {
  const words = make("p", {}, text);
  const action = role === "user"
    ? button("Edit", () => edit({ rewind: seq, text, files }))
    : button("Regenerate", () => talk({ rewind: seq }));
  $("#messages").append(make("article", { className: role },
    ...files.map(({ name, url }) => url.startsWith("data:image/")
      ? make("img", { src: url, alt: name }) : make("a", { href: url, download: name }, name)),
    words, stopped ? make("small", {}, "Stopped") : "", seq ? action : ""));
  words.scrollIntoView();
  return words;
}

async function draw(upTo = Infinity) {
  const id = chat();
  const messages = id ? await json("GET", `/chats/${id}`) : [];
  if (id !== chat()) return;
  $("#messages").replaceChildren();
  messages.filter(({ seq }) => seq < upTo).forEach(drawMessage);
  await drawSidebar();
}

async function talk(turn) {
  if (running) return;
  running = new AbortController();
  $("#problem").textContent = "";
  [$("#send").hidden, $("#stop").hidden] = [true, false];
  try {
    if (!chat()) {
      const title = [...turn.text].slice(0, 60).join("");
      history.pushState(null, "", `#${await json("POST", "/chats", { title })}`);
    }
    await draw(turn.rewind);
    const response = await call("POST", `/chats/${chat()}`, turn, running.signal);
    if (turn.text) { drawMessage({ role: "user", ...turn }); edit(null); }
    const reply = drawMessage({ role: "assistant" });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop();
      for (const { kind, text } of lines.map((line) => JSON.parse(line))) {
        if (kind === "text") reply.append(text);
        if (kind === "retry") reply.replaceChildren();
        if (kind === "error") $("#problem").textContent = text;
      }
    }
  } catch (error) {
    if (!running.signal.aborted) $("#problem").textContent = error.message;
  }
  await draw().finally(() => {
    running = null;
    [$("#send").hidden, $("#stop").hidden] = [false, true];
  });
}

const read = (file) => new Promise((resolve) => {
  const reader = new FileReader();
  reader.onload = () => resolve({ name: file.name, url: reader.result });
  reader.readAsDataURL(file);
});

$("form").onsubmit = async (event) => {
  event.preventDefault();
  const text = $("#text").value.trim(), files = await Promise.all([...$("#files").files].map(read));
  if (text) await talk({ text, rewind: editing?.rewind, files: [...(editing?.files ?? []), ...files] });
};
$("#text").onkeydown = ({ key }) => { if (key === "Escape" && editing) edit(null); };
$("#stop").onclick = () => running.abort();
$("#archived").onchange = drawSidebar;
(onhashchange = () => {
  running?.abort();
  edit(null);
  $("#problem").textContent = "";
  $("#messages").replaceChildren();
  drawSidebar().then(() => draw());
})();
