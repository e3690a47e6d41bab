// The row of totals.

import { byId, element, show } from "./dom.js";
import { amount, count, label, number, resourceNames } from "./format.js";

const RESOURCE_TILES = 3;

export function showTiles(overview) {
  const { capacity, used, history } = overview;
  const trend = (field) => sparkline([...history, overview].map((sample) => sample[field]));
  show(
    byId("tiles"),
    tile("", "Running pods", number(overview.running_pods),
      `on ${count(overview.nodes, "node")}`, trend("running_pods")),
    tile("waiting", "Waiting pods", number(overview.pending_pods),
      `${count(overview.applications, "active application")}`, trend("pending_pods")),
    resourceNames(capacity).slice(0, RESOURCE_TILES).map((name) => {
      const taken = used[name] ?? 0;
      const percent = (100 * taken) / capacity[name];
      const fill = element("span", { class: "own last", style: `width: ${Math.min(percent, 100)}%` });
      return tile("", label(name), `${Math.round(percent)}%`,
        `${amount(name, taken)} of ${amount(name, capacity[name])}`,
        element("div", { class: "bar" }, fill));
    }),
  );
}

function tile(kind, title, figure, note, picture) {
  return element("div", { class: `card tile ${kind}` },
    element("h3", { class: "clip" }, title),
    element("strong", {}, figure),
    element("span", { class: "muted" }, note),
    picture);
}

function sparkline(values) {
  if (values.length === 1) values = [values[0], values[0]];
  const top = Math.max(...values, 1);
  const points = values
    .map((value, index) => `${(100 * index) / (values.length - 1)},${20 - (16 * value) / top}`)
    .join(" ");
  return element("svg", { viewBox: "0 0 100 20", preserveAspectRatio: "none", "aria-hidden": true },
    element("polygon", { points: `0,20 ${points} 100,20` }),
    element("polyline", { points }));
}
