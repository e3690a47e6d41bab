// The table of applications. The core filters and pages it, so only one page is ever here.

import { latestOnly } from "./api.js";
import { byId, element, onPress, pill, show } from "./dom.js";
import { amounts, duration, estimate, number } from "./format.js";

const PAGE_SIZE = 25;
const TYPING_PAUSE_MS = 150;

const askPage = latestOnly();
let queue = "";
let tokens = [];
let nextToken = "";
let changed;

export function startApplications({ onChange, onExplain }) {
  changed = onChange;
  let typing;
  byId("search").addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => turnTo([]), TYPING_PAUSE_MS);
  });
  byId("state").addEventListener("change", () => turnTo([]));
  byId("next").addEventListener("click", () => nextToken && turnTo([...tokens, nextToken]));
  byId("previous").addEventListener("click", () => turnTo(tokens.slice(0, -1)));
  onPress(byId("applications"), ({ key, name }) => onExplain(key, name));
}

export function filterByQueue(path) {
  queue = path;
  byId("queue-filter").hidden = !path;
  byId("queue-filter").textContent = `In ${path} ×`;
  turnTo([]);
}

function turnTo(pages) {
  tokens = pages;
  nextToken = "";
  changed();
}

export async function updateApplications({ partition, now }) {
  const filters = { queue, state: byId("state").value, search: byId("search").value };
  const page = await askPage("applications",
    { partition, ...filters, size: PAGE_SIZE, token: tokens.at(-1) ?? "" });
  if (!page) return;
  const { applications } = page;
  const filtered = tokens.length > 0 || Object.values(filters).some(Boolean);
  const nothing = filtered ? "No application matches." : "No application has been submitted yet.";
  show(byId("applications"), applications.length
    ? applications.map((application) => row(application, now))
    : element("tr", {}, element("td", { class: "empty", colspan: 7 }, nothing)));

  const before = tokens.length * PAGE_SIZE;
  nextToken = page.next_token;
  byId("next").disabled = !nextToken;
  byId("previous").disabled = tokens.length === 0;
  show(byId("range"), applications.length > 0 &&
    `${number(before + 1)} to ${number(before + applications.length)} of ${number(before + page.remaining)}`);
}

function row(application, now) {
  const { id, name, running_pods: running, pending_pods: pending, waiting } = application;
  const cell = (text, style = "") =>
    element("td", {}, element("span", { class: `clip ${style}`, title: text }, text));
  return element("tr", {},
    element("td", {}, element("button",
      { type: "button", class: "link clip", title: name, "data-key": id, "data-name": name }, name)),
    cell(application.queue, "muted"),
    element("td", {}, pill(waiting && !running && !application.finished ? "Waiting" : application.state)),
    cell(pending ? `${number(running)} of ${number(running + pending)}` : number(running)),
    cell(duration(now - application.submitted), "muted"),
    cell(estimate(application.estimated_start, now)),
    cell(waiting || amounts(application.allocated), waiting ? "" : "muted"));
}
