// Light or dark: the system's, until the user chooses.

import { fill } from "./dom.js";
import { button } from "./widgets.js";

const KEY = "threadkeep.theme";
const root = document.documentElement;
root.dataset.theme = localStorage.getItem(KEY) ?? "";

function other() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  return (root.dataset.theme || system) === "dark" ? "light" : "dark";
}

export function themeSwitch() {
  const label = () => (other() === "dark" ? "Dark theme" : "Light theme");
  const control = button(label(), () => {
    root.dataset.theme = other();
    localStorage.setItem(KEY, root.dataset.theme);
    fill(control, label());
  });
  return control;
}
