// Light or dark: as the system says, until the reader chooses.

import { byId } from "./dom.js";

export function startTheme() {
  byId("theme").addEventListener("click", () => {
    localStorage.setItem("theme", isDark() ? "light" : "dark");
    apply();
  });
  apply();
}

function apply() {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
  byId("theme").ariaLabel = byId("theme").title = isDark() ? "Light theme" : "Dark theme";
}

function isDark() {
  const { theme } = document.documentElement.dataset;
  return theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
}
