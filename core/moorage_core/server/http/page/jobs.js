// The table of jobs. The core filters and pages it, so only one page is ever here.

import { go, jobLink, link, opener } from "./address.js";
import { byId, element, empty, muted, pill, show, table } from "./dom.js";
import { amounts, duration, estimate, number, podSuffix } from "./format.js";

const HEADINGS = {
  job: "Job", state: "State", queue: "Queue", pods: "Pods", size: "Resources", age: "Age",
  start: "Start", why: "Why it waits",
};
const ALWAYS_OFFERED = ["Running", "Waiting"];
const NEVER_OFFERED = ["", "Accepted", "Resuming"];

export const jobs = {
  searches: "Find a job, pod or user",
  ask: (at) => ["jobs", { queue: at.in, state: at.state, search: at.q, page: at.page }],
  show(answer, at, { now }) {
    if (answer.page < Number(at.page)) go({ page: answer.page > 1 ? answer.page : "" }, { replace: true });
    const rows = answer.jobs.map((job) => row(job, at, now, answer.estimating));
    show(byId("jobs"), states(answer.by_state, at.state ?? ""),
      rows.length ? [table("jobs", HEADINGS, rows), footer(answer)] : nothing(at));
  },
};

function states(counts, chosen) {
  const others = Object.keys(counts).filter((name) => !NEVER_OFFERED.includes(name)).sort();
  const names = ["", ...new Set([...ALWAYS_OFFERED, ...others])];
  return element("nav", { class: "chips", "aria-label": "States" }, names.map((name) => {
    const state = name.toLowerCase();
    return link({ state, page: "" },
      { "data-key": `state ${name}`, "aria-current": state === chosen.toLowerCase() && "true" },
      name || "All", " ", muted(number(counts[name] ?? 0)));
  }));
}

function nothing(at) {
  if (!(at.q || at.state || at.in)) return empty("No job has been submitted yet.");
  return empty("No job matches. ",
    link({ q: "", state: "", in: "", page: "" }, { class: "plain" }, "Clear the filters"));
}

function row(job, at, now, estimating) {
  const { running_pods: running, pending_pods: pending } = job;
  const user = job.user !== "nobody" && job.user;
  return {
    key: job.id,
    open: job.id === at.job,
    job: [jobLink(job), element("small", {}, [job.owner_kind, podSuffix(job), user].filter(Boolean).join(" · "))],
    state: pill(job.state),
    queue: job.queue && opener("queue", job.queue, job.queue_name.split(/(?<=\.)/)
      .map((part) => [part, element("wbr")])),
    pods: running + pending > 0 && (pending ? `${number(running)} of ${number(running + pending)}` : number(running)),
    size: amounts(job.allocated, 2) || (amounts(job.pending) && muted(amounts(job.pending, 2))),
    age: duration(now - job.submitted),
    start: job.estimated_start && [estimate(job.estimated_start, now, estimating), job.reserved && pill("reserved")],
    why: job.waiting && element("span", { title: job.waiting }, job.waiting),
  };
}

function footer({ page, pages, before, total, jobs: shown }) {
  const turn = (text, to) => (to >= 1 && to <= pages
    ? link({ page: to > 1 ? to : "" }, { class: "control", "data-key": text }, text)
    : element("span", { class: "control", "aria-disabled": "true" }, text));
  return element("footer", {},
    element("span", { id: "range" }, `${number(before + 1)} to ${number(before + shown.length)} of ${number(total)}`),
    pages > 1 && [turn("Previous", page - 1), turn("Next", page + 1)]);
}
