// Wires the parts together and keeps them current.

import { latestOnly, Refused, token } from "./api.js";
import { filterByQueue, startApplications, updateApplications } from "./applications.js";
import { byId, show, showOptions } from "./dom.js";
import { openDrawer, startDrawer, updateDrawer } from "./drawer.js";
import { drawMap, startNodes, updateNodes } from "./nodes.js";
import { markQueue, showQueues, startQueues } from "./queues.js";
import { showTiles } from "./tiles.js";

const PAUSE_MS = 2000;

const askOverview = latestOnly();
let overview = null;

async function updateAll() {
  const answer = await askOverview("overview", { partition: byId("partition").value });
  if (!answer) return;
  overview = answer;
  askForToken(false);
  showOptions(byId("partition"), overview.partitions.map((name) => [name, name]));
  byId("partition").hidden = overview.partitions.length < 2;
  showTiles(overview);
  showQueues(overview);
  await Promise.all([updateNodes, updateApplications, updateDrawer].map((part) => part(overview)));
  if (overview.ready) setStatus("live", "Live");
  else setStatus("connecting", "Waiting for the cluster's state");
}

async function update(part = updateAll) {
  try {
    await (overview ? part : updateAll)(overview);
  } catch (error) {
    if (error instanceof Refused && error.status === 401) askForToken(true);
    else if (error instanceof Refused) setStatus("lost", error.message);
    else setStatus("lost", "The core does not answer; trying again");
  }
}

// The next round starts only after this one ends, so a busy core is asked less often.
async function keepCurrent() {
  if (!document.hidden && byId("sign-in").hidden) await update();
  setTimeout(keepCurrent, PAUSE_MS);
}

function setStatus(state, text) {
  byId("status").dataset.state = state;
  show(byId("status"), text);
}

function askForToken(needed) {
  byId("sign-in").hidden = !needed;
  document.querySelector("main").hidden = needed;
  if (!needed) return;
  setStatus("connecting", "Locked");
  show(byId("token-problem"), token.get() && "The core refused that token.");
  byId("token").focus();
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme ?? "";
  byId("theme").textContent = isDark() ? "Light theme" : "Dark theme";
  drawMap();
}

function isDark() {
  const { theme } = document.documentElement.dataset;
  return theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
}

function explain(kind, name, title) {
  openDrawer(kind, name, title);
  update(updateDrawer);
}

function selectQueue(path) {
  markQueue(path);
  filterByQueue(path);
}

startDrawer();
startNodes({ onChange: () => update(updateNodes) });
startQueues({ onSelect: selectQueue, onExplain: (path) => explain("queue", path, path) });
startApplications({
  onChange: () => update(updateApplications),
  onExplain: (id, name) => explain("application", id, name),
});

byId("queue-filter").addEventListener("click", () => selectQueue(""));
byId("partition").addEventListener("change", () => {
  selectQueue("");
  update();
});
byId("theme").addEventListener("click", () => {
  localStorage.setItem("theme", isDark() ? "light" : "dark");
  setTheme(localStorage.getItem("theme"));
});
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  // A header cannot carry other characters, and the core's token has none.
  token.set(byId("token").value.trim().replace(/[^ -~]/g, "?"));
  update();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  byId("search").focus();
});

setTheme(localStorage.getItem("theme"));
keepCurrent();
