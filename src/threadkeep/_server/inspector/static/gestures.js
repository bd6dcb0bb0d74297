// One gesture presses one button. A press can redraw the page, and put another in its place.

const HOLD_MS = 500; // the usual limit of a double click
const NEARBY_PX = 24;

const root = document.documentElement;
let spot = null; // of the last click, until the pointer leaves it
let timer;

const release = () => root.classList.remove("holding");

/** While the pointer rests where it clicked, buttons ignore it for a moment: see controls.css. */
export function hold() {
  if (!spot) return;
  root.classList.add("holding");
  clearTimeout(timer);
  timer = setTimeout(release, HOLD_MS);
}

function onClick(event) {
  if (!event.detail) return; // by the keyboard
  // The system's own limit may be longer than ours.
  if (event.detail > 1 && event.target.closest("button:not(.repeats)")) {
    event.preventDefault();
    event.stopPropagation();
  }
  spot = { x: event.clientX, y: event.clientY };
  hold();
}

function onMove(event) {
  if (spot && Math.hypot(event.clientX - spot.x, event.clientY - spot.y) > NEARBY_PX) {
    spot = null;
    release();
  }
}

/** A held key would go on to press whatever gets the focus next. */
function onKey(event) {
  const presses =
    event.key === "Enter"
      ? !event.target.matches("textarea, .repeats")
      : event.key === " " && event.target.matches("button");
  if (event.repeat && presses) event.preventDefault();
}

addEventListener("click", onClick, true);
addEventListener("pointermove", onMove, true);
addEventListener("keydown", onKey, true);
