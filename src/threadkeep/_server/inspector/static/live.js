// Keeps a view current while it is on the screen.

const PAUSE_MS = 2000;
const IDLE_SHARE = 4; // a slow answer is asked for less often

const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

/** Run `refresh` again and again, until `element` has left the page. */
export async function watch(element, refresh) {
  for (let took = 0; ; ) {
    await pause(Math.max(PAUSE_MS, took * IDLE_SHARE));
    if (!element.isConnected) return;
    if (document.hidden) continue;
    const started = performance.now();
    const problem = await refresh().then(
      () => "",
      (error) => `Not up to date. ${error.message}`,
    );
    if (element.isConnected) document.getElementById("stale").textContent = problem;
    took = performance.now() - started;
  }
}

/** Gives a function that makes a node once for each value, so what is open or focused stays so. */
export function reusing(make) {
  const made = new Map();
  return (value) => {
    const key = JSON.stringify(value);
    if (!made.has(key)) made.set(key, make(value));
    return made.get(key);
  };
}

/** Make `nodes` the children of `parent`, without moving those that are in place. */
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  nodes.forEach((node, index) => {
    if (parent.children[index] !== node) parent.insertBefore(node, parent.children[index] ?? null);
  });
}
