// The timeline: what runs, what is reserved, and when each waiting job should start.

import { jobLink, link } from "./address.js";
import { chosenResource } from "./controls.js";
import { byId, element, empty, legend, muted, percent, pill, show, showOptions } from "./dom.js";
import { amount, count, duration, ending, estimate, label, moment, number, of, podSuffix, quantity } from "./format.js";
import { budget } from "./queues.js";

const PAST = 1 / 7; // of the span, shown to the left of now
const TICKS = [600, 1800, 3600, 7200, 14400, 21600, 43200, 86400, 172800];
const MOST_TICKS = 7;
const MORE_ROWS = 40;
const MOST_ROWS = 400;
const LAYERS = ["running", "reserved", "estimated"];

export const timeline = {
  searches: "Find a job, pod or user",
  ask: (at) => ["timeline",
    { queue: at.in, search: at.q, resource: chosenResource(at), span: at.span, rows: at.rows }],
  show(answer, at, overview) {
    const { now, span, waiting, running, windows } = answer;
    const resource = chosenResource(at);
    const scale = { now, estimating: answer.estimating, from: now - span * PAST, length: span * (1 + PAST) };
    const spans = answer.spans.map((each) => [String(each), `Next ${each < 7200 ? "hour" : duration(each)}`]);
    showOptions(byId("span"), [["", "Auto"], ...spans], at.span);
    const whole = at.in || at.q ? 0 : of(overview.capacity, resource) ?? 0;
    const jobs = (bars, row) => bars.map((bar) => jobRow(bar, at, resource, row(bar, scale)));
    const hours = answer.queue && budget(answer.queue, now);
    show(byId("timeline"),
      hours && element("div", { class: "hours" }, element("b", {}, "GPU-hours "), hours),
      legend(["running", "running"], ["reserved", "reserved"], ["estimated", "estimated"],
        windows.length > 0 && ["maintenance", "maintenance"]),
      element("div", { class: "timeline", style: `--now: ${position(now, scale)}` },
        axis(scale), load(answer.load, resource, whole),
        part("Maintenance", answer.all_windows, windows.map((each) => windowRow(each, scale)), "The soonest"),
        part("Waiting", answer.waiting_jobs, jobs(waiting, waitingBar), "The soonest"),
        part("Running", answer.running_jobs, jobs(running, runningBar), "The largest")),
      waiting.length + running.length
        ? element("p", { class: "note muted" }, "An estimate assumes that every job runs for its whole declared limit.")
        : empty(at.in || at.q ? "No job that matches runs or waits." : "Nothing runs or waits."));
  },
};

const position = (time, { from, length }) => percent(time - from, length);

function axis(scale) {
  const step = TICKS.find((each) => scale.length / each <= MOST_TICKS) ?? TICKS.at(-1);
  const zone = new Date(scale.now * 1000).getTimezoneOffset() * 60;
  const clear = scale.length / 9; // of the word "now", and of the edge
  const ticks = [];
  for (let time = Math.ceil((scale.now + clear - zone) / step) * step + zone;
    time < scale.from + scale.length - clear / 3; time += step) ticks.push(time);
  const name = (time) => ((time - zone) % 86400
    ? moment(time, time, {})
    : new Date(time * 1000).toLocaleDateString("en-GB", { weekday: "short", day: "numeric" }));
  const tick = (time, text) => element("span", { style: `left: ${position(time, scale)}` }, text);
  return element("div", { class: "lane axis" }, element("div"),
    element("div", { class: "track" }, tick(scale.now, "now"), ticks.map((time) => tick(time, name(time)))));
}

/** The layers stacked on each other, against all that the nodes have. */
function load(layers, resource, whole) {
  let below = layers.running.map(() => 0);
  const stacked = LAYERS.map((name) => (below = below.map((sum, at) => sum + layers[name][at])));
  const top = Math.max(whole, ...below) || 1;
  const outline = (values) => values.map((value, at) => `${at},${1 - value / top} ${at + 1},${1 - value / top}`);
  const areas = stacked.map((values, at) =>
    element("polygon", { class: LAYERS[at], points: `0,1 ${outline(values).join(" ")} ${values.length},1` }));
  const inUse = `${amount(resource, layers.running[0])}${whole ? ` of ${amount(resource, whole)}` : ""} now`;
  return element("div", { class: "lane load" },
    element("div", {}, element("b", {}, `${label(resource)} taken by jobs`), element("small", {}, inUse)),
    element("div", { class: "track" },
      element("small", {}, amount(resource, top)),
      element("svg", { viewBox: `0 0 ${below.length} 1`, preserveAspectRatio: "none", "aria-hidden": "true" },
        areas.reverse())));
}

function part(title, total, rows, which) {
  const more = total > rows.length && [` ${which} ${number(rows.length)} are shown. `,
    rows.length < MOST_ROWS && link({ rows: rows.length + MORE_ROWS },
      { class: "plain", "data-key": `more ${title}` }, "Show more")];
  return total > 0 && element("section", { "aria-label": title, "data-key": title },
    element("h3", {}, title, " ", muted(number(total)), element("small", {}, more)), rows);
}

function jobRow({ job, amount: size }, at, resource, track) {
  const facts = [podSuffix(job), size > 0 && quantity(resource, size), job.queue_name].filter(Boolean);
  return element("div", { class: job.id === at.job ? "lane open" : "lane", "data-key": `row ${job.id}` },
    element("div", {}, jobLink(job), element("small", {}, facts.join(" · "))), track);
}

function waitingBar({ start, end, reserved, overdue, state }, scale) {
  const mark = [state !== "Waiting" && [" ", pill(state)], reserved && [" ", pill("reserved")]];
  if (start === null) return track(scale, null, [muted(scale.estimating ? "estimating" : "start unknown"), mark]);
  const when = estimate({ known: true, time: start, overdue }, scale.now);
  const text = [overdue ? when : `starts ${when}`, start > scale.now && muted(` at ${moment(start, scale.now)}`), mark];
  return track(scale, { kind: reserved ? "reserved" : "estimated", start, end }, text);
}

function runningBar({ start, end }, scale) {
  const late = end && end < scale.now;
  return track(scale, { kind: late ? "running late" : "running", start, end: late ? scale.now : end }, ending(end, scale.now));
}

function windowRow({ start, end, nodes, names }, scale) {
  const text = `${start > scale.now ? `from ${moment(start, scale.now)} ` : ""}until ${moment(end, scale.now)}`;
  return element("div", { class: "lane" },
    element("div", {}, element("b", {}, count(nodes, "node")),
      element("small", {}, names.join(", "), nodes > names.length && ", …")),
    track(scale, { kind: "maintenance", start, end }, text));
}

/** A bar with no end fades out. Its text goes above it, and ends with the track if it must. */
function track(scale, bar, text) {
  const start = bar?.start ?? scale.now;
  const seen = bar && start < scale.from + scale.length;
  const right = percent(scale.from + scale.length - (bar?.end ?? Infinity), scale.length);
  return element("div", { class: "track", style: `--start: ${position(start, scale)}` },
    element("p", { style: `--start: ${position(Math.max(start, scale.now), scale)}` }, element("span", {}, text)),
    seen && element("i", { class: `${bar.kind}${bar.end ? "" : " endless"}`, style: `right: ${right}` }));
}
