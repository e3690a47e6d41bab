// Whether what the page shows is current, and the form for the token.

import { token } from "./api.js";
import { byId, show } from "./dom.js";
import { duration, moment, sentence } from "./format.js";

const SILENCE_MS = 10000;

let latest = null; // the last overview
let answeredAt = 0;
let waitingSince = 0;

export function startStatus(onToken) {
  byId("sign-in").addEventListener("submit", (event) => {
    event.preventDefault();
    // A header cannot carry other characters, and the core's token has none.
    token.set(byId("token").value.trim().replace(/[^ -~]/g, "?"));
    show(byId("token-problem"));
    onToken();
  });
  setInterval(() => waitingSince && Date.now() - waitingSince > SILENCE_MS && lost(), 1000);
}

export function asking() {
  waitingSince ||= Date.now();
}

export function answered(overview) {
  [latest, answeredAt, waitingSince] = [overview, Date.now(), 0];
  const { state, current, message, since } = overview.status;
  const age = since ? ageOf(since, overview.now) : "";
  lock(false);
  display(state === "Live" ? "live" : current || state === "Loading" ? "unsure" : "lost", state, message, age);
  document.body.classList.toggle("old", !current);
}

export function failed(error) {
  waitingSince = 0;
  if (error.status !== 401) {
    lost(error.message);
    return;
  }
  lock(true);
  display("unsure", "Locked", "", "");
  show(byId("token-problem"), token.get() && "The core refused that token.");
}

function lost(cause = "the core does not answer") {
  const now = latest && latest.now + (Date.now() - answeredAt) / 1000;
  const age = latest ? ageOf(latest.status.since || latest.now, now) : "";
  display("lost", "No core", `${cause}. Trying again`, age);
  show(byId("token-problem"));
  document.body.classList.add("old");
}

function ageOf(time, now) {
  return `What you see is ${duration(now - time)} old, from ${moment(time, now)}.`;
}

function display(kind, state, message, age) {
  byId("status").dataset.state = byId("notice").dataset.state = kind;
  show(byId("status"), state);
  byId("notice").hidden = !message;
  show(byId("notice").firstChild, message && `${sentence(message)}.`);
  show(byId("notice-age"), age);
}

function lock(locked) {
  const isNew = locked && byId("sign-in").hidden;
  byId("sign-in").hidden = !locked;
  byId("content").hidden = locked;
  if (isNew) byId("token").focus();
}
