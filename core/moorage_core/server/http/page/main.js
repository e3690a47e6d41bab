// Wires the parts together and keeps them current.

import { address, CLOSED, go, link, subject, uncovered, VIEWS } from "./address.js";
import { latestOnly, Refused } from "./api.js";
import { showControls, startControls } from "./controls.js";
import { byId, show } from "./dom.js";
import { sentence } from "./format.js";
import { jobs } from "./jobs.js";
import { nodes } from "./nodes.js";
import { followAddress, updatePanel } from "./panel.js";
import { queues } from "./queues.js";
import { answered, asking, failed, startStatus } from "./status.js";
import { startTheme } from "./theme.js";
import { showTiles } from "./tiles.js";
import { timeline } from "./timeline.js";

const PAUSE_MS = 2000;

// Each view says what to `ask` for an address, and how to `show` the answer.
const views = { jobs, nodes, timeline, queues };
const askOverview = latestOnly();
const askView = latestOnly();
let overview = null;
let last = { question: "", answer: null };

async function updateAll() {
  asking();
  const answer = await askOverview("overview");
  if (!answer) return;
  overview = answer;
  answered(overview);
  showTiles(overview);
  await updateParts();
}

/** With `reuse`, the view is drawn from its last answer if its question is still the same. */
async function updateParts(reuse = false) {
  showControls(views[address().view], overview);
  await Promise.all([updateView(reuse), updatePanel(overview).then(nodes.light)]);
}

async function updateView(reuse) {
  const at = address();
  const view = views[at.view];
  const question = view.ask(at);
  const key = JSON.stringify(question);
  if (key !== last.question) last = { question: key, answer: null };
  try {
    const answer = (reuse && last.answer) || await askView(...question);
    if (!answer || at.view !== address().view) return;
    last.answer = answer;
    showRefusal("");
    view.show(answer, address(), overview);
  } catch (error) {
    if (!error.isOfQuestion) throw error;
    last.answer = null;
    showRefusal(error.message);
  }
}

function showRefusal(message) {
  byId("refusal").hidden = !message;
  byId("views").hidden = Boolean(message);
  const cleared = { in: "", state: "", page: "", rows: "", span: "" };
  show(byId("refusal"), message && [`${sentence(message.split(";")[0])}. `,
    link(cleared, { class: "plain" }, "Clear the filters")]);
}

async function update(part) {
  try {
    await part();
  } catch (error) {
    if (!(error instanceof Refused)) throw error;
    failed(error);
  }
}

// The next round starts only after this one ends, so a busy core is asked less often.
async function keepCurrent() {
  const began = performance.now();
  try {
    if (!document.hidden) await update(updateAll);
  } finally {
    setTimeout(keepCurrent, Math.max(PAUSE_MS, Math.min(performance.now() - began, 2 * PAUSE_MS)));
  }
}

function showAddress() {
  const { view } = address();
  show(byId("tabs"), VIEWS.map((name) => link({ view: name, ...uncovered() },
    { "data-key": name, "aria-current": name === view && "page" }, sentence(name))));
  show(byId("view-title"), sentence(view));
  document.body.dataset.view = view;
  for (const part of document.querySelectorAll("[data-views]")) {
    part.hidden = !part.dataset.views.split(" ").includes(view);
  }
  document.title = `${subject()?.name ?? sentence(view)} · Moorage`;
  followAddress();
}

addEventListener("hashchange", () => {
  showAddress();
  const samePartition = overview?.partition === (address().partition ?? "default");
  update(samePartition ? () => updateParts(true) : updateAll);
});
document.addEventListener("visibilitychange", () => document.hidden || update(updateAll));
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && subject()) {
    event.preventDefault();
    go(CLOSED);
  } else if (event.key === "/" && !event.target.matches("input, select")) {
    event.preventDefault();
    byId("search").focus();
    byId("search").select();
  }
});
new ResizeObserver(() => {
  document.documentElement.style.setProperty("--top", `${byId("top").offsetHeight}px`);
}).observe(byId("top"));

startTheme();
startControls();
startStatus(() => update(updateAll));
showAddress();
keepCurrent();
