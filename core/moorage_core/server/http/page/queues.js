// The queue tree, with each queue's use against its guarantee, its limit and its budget.

import { link, opener } from "./address.js";
import { chosenResource } from "./controls.js";
import { byId, element, empty, legend, meter, muted, pill, show, table } from "./dom.js";
import { amount, count, duration, label, moment, number, of, rounded } from "./format.js";

const ROWS_AT_A_TIME = 200;
const HEADINGS = {
  queue: "Queue", use: "", used: "Used", guaranteed: "Guaranteed", limit: "Limit",
  waiting: "Waiting", budget: "GPU-hours",
};

const folded = new Set();
let redraw = () => {};

export const queues = {
  searches: "Find a queue",
  ask: () => ["queues"],
  show(answer, at, overview) {
    redraw = () => draw(answer, at, overview);
    redraw();
  },
};

byId("queues").addEventListener("click", ({ target }) => {
  const path = target.closest(".fold")?.dataset.path;
  if (path && !folded.delete(path)) folded.add(path);
  if (path) redraw();
});

function draw(all, at, overview) {
  const resource = chosenResource(at);
  const words = (at.q ?? "").trim().toLowerCase();
  // Parents come first, so each queue can inherit its depth and being hidden.
  const places = new Map();
  const visible = all.filter((queue) => {
    const parent = places.get(queue.parent);
    const hidden = Boolean(parent) && (parent.hidden || folded.has(queue.parent));
    places.set(queue.path, { depth: parent && !words ? parent.depth + 1 : 0, hidden });
    return words ? `${queue.path} ${queue.name}`.includes(words) : !hidden;
  });
  const most = Number(at.rows) || ROWS_AT_A_TIME;
  const rows = visible.slice(0, most).map((queue) => ({
    key: queue.path,
    open: queue.path === at.queue,
    queue: name(queue, places.get(queue.path).depth, Boolean(words)),
    ...figures(queue, resource, overview),
    waiting: queue.pending_pods > 0 && link({ view: "jobs", in: queue.path, state: "waiting" },
      { "data-key": `waiting ${queue.path}` }, pill("waiting", count(queue.pending_pods, "pod"))),
    budget: budget(queue, overview.now),
  }));
  show(byId("queues"),
    legend(["own", "used"], ["borrowed", "borrowed"], ["tick", "guarantee"]),
    rows.length ? table("queues", { ...HEADINGS, use: label(resource) }, rows) : empty("No queue matches."),
    visible.length > most && empty(link({ rows: most + ROWS_AT_A_TIME },
      { class: "control", "data-key": "more" }, `Show more (${number(visible.length - most)} left)`)));
}

function name(queue, depth, whole) {
  const { path, parent } = queue;
  const own = queue.kind === "Queue" && parent && !whole ? path.slice(parent.length + 1) : queue.name;
  const fold = queue.leaf || whole ? element("span", { class: "fold" }) : element("button", {
    type: "button", class: "fold", "data-path": path, "data-key": `fold ${path}`,
    "aria-expanded": String(!folded.has(path)), "aria-label": `Queues in ${queue.name}`,
  });
  return element("div", { style: `--depth: ${depth}` }, fold, element("span", {},
    opener("queue", path, element("b", {}, own)), queue.kind !== "Queue" && [" ", element("small", {}, queue.kind)],
    marks(queue).map((mark) => [" ", mark])));
}

/** What holds a queue back, whichever resource is being shown. */
export function marks(queue) {
  const full = new Set(queue.full.map(({ resource, flavor }) => label(resource) + (flavor && ` (flavor ${flavor})`)));
  return [
    queue.state !== "Active" && pill(queue.state),
    full.size > 0 && pill("full", `Full: ${[...full].join(", ")}`),
    queue.budget?.spent && pill("full", "Budget spent"),
  ].filter(Boolean);
}

/** The cells that say how much of one resource a queue has. */
export function figures(queue, resource, { capacity, queues: names }) {
  const [used = 0, guaranteed, borrowed = 0, own] =
    [queue.used, queue.guaranteed, queue.borrowed, queue.max].map((each) => of(each, resource));
  const above = queue.inherited.find((limit) => limit.resource === resource);
  const limit = above?.amount ?? own;
  const source = above && (names.find(([path]) => path === above.queue)?.[1] ?? above.queue);
  const whole = Math.max(limit ?? of(capacity, resource) ?? 0, used, guaranteed ?? 0);
  const text = (value) => amount(resource, value);
  const isKueues = queue.kind !== "Queue" && own !== undefined;
  const mayBorrow = isKueues && limit > (guaranteed ?? 0);
  const note = above ? `inherited from ${source}` : !queue.parent ? "all nodes" : mayBorrow && "with borrowing";
  return {
    use: meter(whole, [["own", used - borrowed], ["borrowed", borrowed]], { tick: guaranteed }),
    used: [text(used), borrowed > 0 && element("small", { class: "lent" }, `${text(borrowed)} borrowed`)],
    guaranteed: guaranteed !== undefined || isKueues ? text(guaranteed) : muted("none"),
    limit: limit === undefined ? muted("none") : [above || mayBorrow ? muted(text(limit)) : text(limit),
      note && element("small", {}, note)],
  };
}

/** GPU-hours of the present period, against the budget if there is one. */
export function budget(queue, now) {
  const { used_gpu_hours: used, gpu_hours: allowed = null, period, returns } = queue.budget ?? {};
  const when = period === "day" ? "today" : `this ${period}`;
  if (allowed === null) return used > 0 && [rounded(used), element("small", {}, when)];
  return [
    `${rounded(used)} of ${rounded(allowed)}`,
    meter(allowed, [[used >= allowed ? "spent" : "own", used]]),
    element("small", { title: moment(returns, now) }, `${when}; renews in ${duration(returns - now)}`),
  ];
}
