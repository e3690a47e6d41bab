// The row of totals.

import { byId, element, meter, muted, show } from "./dom.js";
import { amount, amounts, count, label, number, of } from "./format.js";

const RESOURCE_TILES = 3;

export function showTiles(overview) {
  const { capacity, used, history } = overview;
  const trend = (field) => sparkline([...history, overview].map((sample) => sample[field]));
  const shown = overview.resources.filter((name) => name !== "pods" && of(capacity, name) > 0);
  show(
    byId("tiles"),
    tile("", "Running pods", number(overview.running_pods),
      `${count(overview.nodes, "node")} in all`, trend("running_pods")),
    tile("waiting", "Waiting pods", number(overview.pending_pods),
      amounts(overview.pending, 1) && `for ${amounts(overview.pending, 1)}`, trend("pending_pods")),
    shown.slice(0, RESOURCE_TILES).map((name) => {
      const taken = of(used, name) ?? 0;
      return tile("resource", label(name), `${Math.round((100 * taken) / capacity[name])}%`,
        `${amount(name, taken)} of ${amount(name, capacity[name])}`,
        meter(capacity[name], [["own", taken]]));
    }),
  );
}

function tile(kind, title, figure, note, picture) {
  return element("div", { class: `card tile ${kind}` },
    element("h3", {}, title), element("p", {}, element("strong", {}, figure), " ", muted(note)), picture);
}

function sparkline(values) {
  if (values.length === 1) values = [values[0], values[0]];
  const top = Math.max(...values, 1);
  const points = values
    .map((value, index) => `${(100 * index) / (values.length - 1)},${20 - (18 * value) / top}`)
    .join(" ");
  return element("svg", { viewBox: "0 0 100 20", preserveAspectRatio: "none", "aria-hidden": "true" },
    element("polygon", { points: `0,20 ${points} 100,20` }),
    element("polyline", { points }));
}
