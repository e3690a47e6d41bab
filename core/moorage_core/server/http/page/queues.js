// The queue tree, with each queue's use against its guarantee and its maximum.

import { byId, element, onPress, pill, show, showOptions } from "./dom.js";
import { amount, label, number, resourceNames } from "./format.js";

const ROWS_AT_A_TIME = 200;

const folded = new Set();
let queues = [];
let selected = "";
let rowLimit = ROWS_AT_A_TIME;

export function startQueues({ onSelect, onExplain }) {
  byId("queue-resource").addEventListener("change", draw);
  onPress(byId("queues"), ({ action, path }) => {
    if (action === "explain") onExplain(path);
    if (action === "select") onSelect(path === selected ? "" : path);
    if (action === "fold" && !folded.delete(path)) folded.add(path);
    if (action === "more") rowLimit += ROWS_AT_A_TIME;
    draw();
  });
}

export function markQueue(path) {
  selected = path;
  draw();
}

export function showQueues(overview) {
  queues = overview.queues;
  const names = resourceNames(overview.capacity);
  const offered = names.length ? names : ["cpu"];
  showOptions(byId("queue-resource"), offered.map((name) => [name, label(name)]));
  draw();
}

function draw() {
  const resource = byId("queue-resource").value;
  // Parents come first, so each queue can inherit its depth, its limit and being hidden.
  const seen = new Map();
  const visible = [];
  for (const queue of queues) {
    const parent = seen.get(queue.parent);
    const place = {
      depth: parent ? parent.depth + 1 : 0,
      limit: Math.min(queue.max[resource] ?? Infinity, parent?.limit ?? Infinity),
      hidden: Boolean(parent) && (parent.hidden || folded.has(queue.parent)),
    };
    seen.set(queue.path, place);
    if (!place.hidden) visible.push([queue, place]);
  }
  const more = visible.length - rowLimit;
  show(
    byId("queues"),
    visible.slice(0, rowLimit).map(([queue, place]) => row(queue, place, resource)),
    more > 0 && element("li", { class: "empty" },
      button("more", "", { class: "control" }, `Show more (${number(more)} left)`)),
  );
}

function button(action, path, attributes, ...children) {
  const data = { "data-action": action, "data-path": path, "data-key": `${action} ${path}` };
  return element("button", { type: "button", ...data, ...attributes }, ...children);
}

function row(queue, { depth, limit }, resource) {
  const { path } = queue;
  const used = queue.used[resource] ?? 0;
  const name = queue.parent ? path.slice(queue.parent.length + 1) : path;
  const fold = queue.leaf
    ? element("span", { class: "fold" })
    : button("fold", path,
      { class: "fold", "aria-expanded": !folded.has(path), "aria-label": `Queues in ${path}` });
  return element("li", { class: "queue" },
    element("span", { class: "name", style: `--depth: ${depth}` }, fold,
      button("select", path,
        { class: "link clip", title: path, "aria-pressed": path === selected }, name)),
    bar(used, queue.guaranteed[resource], limit, resource),
    element("span", { class: "clip" }, amount(resource, used),
      limit < Infinity && element("span", { class: "muted" }, ` / ${amount(resource, limit)}`)),
    queue.pending_pods > 0 && button("explain", path, { title: `Why pods wait in ${path}` },
      pill("waiting", `${number(queue.pending_pods)} waiting`)));
}

function bar(used, guaranteed, limit, resource) {
  const scale = Math.max(limit < Infinity ? limit : 0, used, guaranteed ?? 0, 1);
  const percent = (value) => `${(100 * value) / scale}%`;
  const borrowed = guaranteed ? Math.max(used - guaranteed, 0) : 0;
  const words = [
    `${amount(resource, used)} used`,
    guaranteed && `${amount(resource, guaranteed)} guaranteed`,
    limit < Infinity && `${amount(resource, limit)} at most`,
  ].filter(Boolean).join(", ");
  return element("div", { class: "bar", role: "img", "aria-label": words, title: words },
    element("span", { class: borrowed ? "own" : "own last", style: `width: ${percent(used - borrowed)}` }),
    borrowed > 0 && element("span", { class: "borrowed last", style: `width: ${percent(borrowed)}` }),
    guaranteed > 0 && element("span", { class: "tick", style: `left: ${percent(guaranteed)}` }));
}
