// Buttons that change the store: at once, or after a question.

import { fill, h } from "./dom.js";
import { announce, button, form } from "./widgets.js";

/** `work` returns what to announce. `after` runs either way, since a failure may mean stale data. */
export function action(label, work, after, attributes) {
  let running = false;
  const run = async () => {
    if (running) return;
    running = true;
    try {
      announce(await work());
    } catch (error) {
      announce(error.message, true);
    }
    await after?.();
    running = false;
  };
  return button(label, run, attributes);
}

/** A dialog that stays open, with what was typed, until `work` succeeds or it is cancelled. */
export function ask({ title, text, field, verb, danger, work, after }) {
  if (document.querySelector("dialog[open]")) return; // asked twice by one gesture
  const problem = h("p.bad", { role: "alert" });
  const confirm = h(danger ? "button.danger" : "button.primary", { type: "submit" }, verb);
  const submit = async () => {
    confirm.disabled = true;
    try {
      announce(await work(field?.input.value));
      dialog.close();
      after();
    } catch (error) {
      fill(problem, error.message);
      confirm.disabled = false;
      (field?.input ?? confirm).focus();
    }
  };
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    form(
      "stack",
      submit,
      h("h2", title),
      text && h("p.text", text),
      field && h("label.stack.tight", field.label, field.input),
      problem,
      h(
        "div.row.end",
        button("Cancel", () => dialog.close()),
        confirm,
      ),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}
