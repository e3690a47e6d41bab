// The panel beside the view, for the open job, node or queue.

import { CLOSED, go, subject } from "./address.js";
import { latestOnly } from "./api.js";
import { byId, element, show, withKey } from "./dom.js";
import { sentence } from "./format.js";
import { jobPanel, queuePanel } from "./explanation.js";
import { nodePanel } from "./node_panel.js";

const KINDS = {
  job: (name) => [jobPanel, "explain", { name }],
  queue: (name) => [queuePanel, "explain", { name, kind: "queue" }],
  node: (name) => [nodePanel, "node", { name }],
};

const askPanel = latestOnly();
const panel = byId("panel");
const main = document.querySelector("main");
let shown = "";
let returnTo = () => null;

byId("close").addEventListener("click", () => go(CLOSED));

/** Opens or closes it at once, and moves the focus. What it says comes with `updatePanel`. */
export function followAddress() {
  const open = subject();
  const key = open ? `${open.kind} ${open.name}` : "";
  if (key === shown) return;
  shown = key;
  const from = document.activeElement;
  if (open && (panel.hidden || main.contains(from))) {
    // A row may be drawn anew meanwhile, so it is found again by its key.
    const row = from.closest("[data-key^='row ']")?.dataset.key;
    const again = () => (from.isConnected && main.contains(from) ? from : null);
    returnTo = () => again() ?? withKey((row && withKey(main, row)) || main, from.dataset.key ?? key);
  }
  panel.hidden = !open;
  if (!open) {
    returnTo()?.focus();
    if (!main.contains(document.activeElement)) byId("view-title").focus({ preventScroll: true });
    return;
  }
  show(byId("panel-title"), open.name);
  byId("panel-body").replaceChildren();
  if (document.body.classList.contains("old")) show(byId("panel-body"), element("p", { class: "muted" }, "Waiting for the core."));
  panel.scrollTop = 0;
  byId("panel-title").focus({ preventScroll: true });
}

/** Gives the nodes to light up: null for none, or undefined if a newer question is under way. */
export async function updatePanel(overview) {
  const open = subject();
  if (!open) return null;
  const [render, ...question] = KINDS[open.kind](open.name);
  try {
    const answer = await askPanel(...question);
    if (!answer || shown !== `${open.kind} ${open.name}`) return undefined;
    const { title, body, lit = null } = render(answer, overview);
    show(byId("panel-title"), title);
    show(byId("panel-body"), body);
    document.title = `${title} · Moorage`;
    return lit;
  } catch (error) {
    if (!error.isOfQuestion) throw error;
    show(byId("panel-body"), element("p", { class: "summary" }, `${sentence(error.message)}.`));
    return null;
  }
}
