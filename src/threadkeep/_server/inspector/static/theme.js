// Light or dark: the system's, until the user chooses.

import { fill } from "./dom.js";
import { button } from "./widgets.js";

const KEY = "threadkeep.theme";
const root = document.documentElement;
const system = matchMedia("(prefers-color-scheme: dark)");
const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : system.matches);
const relabel = () => fill(themeSwitch, isDark() ? "Light theme" : "Dark theme");

export const themeSwitch = button("", () => {
  root.dataset.theme = isDark() ? "light" : "dark";
  localStorage.setItem(KEY, root.dataset.theme);
  relabel();
});

root.dataset.theme = localStorage.getItem(KEY) ?? "";
system.addEventListener("change", relabel);
relabel();
