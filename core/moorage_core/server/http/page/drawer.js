// The panel that explains one application or queue.

import { latestOnly, Refused } from "./api.js";
import { byId, element, pill, show } from "./dom.js";
import { amount, amounts, clock, estimate, label, number } from "./format.js";

const askExplanation = latestOnly();
const drawer = byId("drawer");
let subject = null;

export function startDrawer() {
  byId("close").addEventListener("click", () => drawer.close());
  // A click on the backdrop has the dialog itself as its target.
  drawer.addEventListener("click", (event) => event.target === drawer && drawer.close());
}

export function openDrawer(kind, name, title) {
  subject = { kind, name };
  show(byId("drawer-title"), title);
  show(byId("drawer-body"));
  drawer.showModal();
}

export async function updateDrawer({ partition, now }) {
  if (!drawer.open) return;
  try {
    const answer = await askExplanation("explain", { partition, ...subject });
    if (answer) show(byId("drawer-body"), sections(answer, now));
  } catch (error) {
    if (!(error instanceof Refused && error.status === 404)) throw error;
    show(byId("drawer-body"), element("p", { class: "summary" }, error.message));
  }
}

function sections(answer, now) {
  const start = estimate(answer.estimated_start, now);
  const refusals = Object.entries(answer.nodes_by_reason).sort((a, b) => b[1] - a[1]);
  return [
    element("p", { class: "muted" }, pill(answer.state), ` ${answer.kind}`,
      answer.kind !== "queue" && answer.queue && ` in ${answer.queue}`),
    element("p", { class: "summary" }, answer.summary),
    paragraph("Place in line",
      answer.place_in_line > 0 && `${number(answer.place_in_line)} of ${number(answer.line_length)}`),
    paragraph("Estimated start", start),
    table("Limits in the way", answer.shortfalls.map(shortfall)),
    table("Nodes by reason", refusals.map(([reason, nodes]) => [number(nodes), reason])),
    paragraph("Preemption", answer.preemption),
    section("What would let it start", answer.remedies.length > 0 &&
      element("ul", {}, answer.remedies.map((remedy) => element("li", {}, remedy)))),
    table("Usage in resource-seconds",
      answer.usage.map((use) => [use.instance_type || "no instance type", amounts(use.resource_seconds)])),
    table("History", answer.history.toReversed().map((event) => [clock(event.time), event.message])),
  ];
}

function shortfall({ queue, flavor, resource, limit, used, requested, missing }) {
  const of = (value) => amount(resource, value);
  return [queue, `${label(resource)}${flavor && ` (${flavor})`}: ${of(missing)} short ` +
    `(${of(used)} of ${of(limit)} used, ${of(requested)} asked for)`];
}

function section(title, body) {
  return body && element("section", {}, element("h3", {}, title), body);
}

function paragraph(title, text) {
  return section(title, text && element("p", {}, text));
}

function table(title, rows) {
  return section(title, rows.length > 0 && element("table", {}, element("tbody", {},
    rows.map((cells) => element("tr", {}, cells.map((text) => element("td", {}, text)))))));
}
