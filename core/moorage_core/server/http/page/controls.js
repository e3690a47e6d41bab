// The search field and the menus. Each shows one part of the address, and changes only that.

import { address, CLOSED, go } from "./address.js";
import { byId, showOptions } from "./dom.js";
import { label } from "./format.js";

const TYPING_PAUSE_MS = 150;

let typing = null;
let resources = ["cpu"];

export function startControls() {
  const search = byId("search");
  search.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => {
      typing = null;
      // One search is one step back, however many keys it took.
      go({ q: search.value, page: "" }, { replace: Boolean(address().q && search.value) });
    }, TYPING_PAUSE_MS);
  });
  for (const name of ["in", "resource", "group", "span"]) {
    byId(name).addEventListener("change", ({ target }) => go({ [name]: target.value, page: "" }));
  }
  byId("partition").addEventListener("change", ({ target }) =>
    go({ partition: target.value, in: "", page: "", ...CLOSED }));
}

/** The one that the address names, or else the scarcest. */
export function chosenResource(at) {
  return at.resource || resources[0];
}

export function showControls(view, overview) {
  const at = address();
  // A core that has just restarted knows no node, which is no reason to show another resource.
  if (overview.nodes || resources.length < overview.resources.length) {
    resources = overview.resources.length ? overview.resources : resources;
  }
  const search = byId("search");
  search.placeholder = search.ariaLabel = view.searches;
  if (typing === null && search.value !== (at.q ?? "")) search.value = at.q ?? "";

  const named = resources.map((name) => [name, label(name)]);
  if (view.anyResource) showOptions(byId("resource"), [["", view.anyResource], ...named], at.resource);
  else showOptions(byId("resource"), named, chosenResource(at));
  const queues = overview.queues.map(([path, name]) => [path, /cohort=[^.]*$/.test(path) ? `${name} (cohort)` : name]);
  showOptions(byId("in"), [["", "All queues"], ...queues], at.in);
  showOptions(byId("group"), [["", "By rack"], ["type", "By type"]], at.group);
  showOptions(byId("partition"), overview.partitions.map((name) => [name, name]), overview.partition);
  byId("partition").hidden = overview.partitions.length < 2;
}
