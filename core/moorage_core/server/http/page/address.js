// The address is the page's whole state, such as #/jobs?in=root.a&job=job/team/train.
// Everything that changes it is a link or calls `go`, so reloading and Back need no code.

import { element } from "./dom.js";

export const VIEWS = ["jobs", "nodes", "timeline", "queues"];
export const SUBJECTS = ["job", "node", "queue"];
export const CLOSED = Object.fromEntries(SUBJECTS.map((kind) => [kind, ""]));

const LONGEST = 1000;
// What a view's own filters are called. The rest stays when another view is chosen.
const OF_ONE_VIEW = { q: "", state: "", page: "", rows: "", resource: "", lit: "" };

export function address() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const pairs = [...new URLSearchParams(query)].map(([name, text]) => [name, text.slice(0, LONGEST)]);
  return { ...Object.fromEntries(pairs), view: VIEWS.includes(path) ? path : VIEWS[0] };
}

/** The address with these changes. An empty value is left out. */
export function href(changes) {
  const now = address();
  const leaves = changes.view && changes.view !== now.view;
  const { view, ...rest } = { ...now, ...(leaves && OF_ONE_VIEW), ...changes };
  const query = new URLSearchParams(Object.entries(rest).filter(([, value]) => value));
  return `#/${view}${query.size ? `?${query}`.replaceAll("%2F", "/") : ""}`;
}

export function go(changes, { replace = false } = {}) {
  if (replace) location.replace(href(changes));
  else location.assign(href(changes));
}

/** The open job, node or queue. */
export function subject() {
  const now = address();
  const kind = SUBJECTS.find((each) => now[each]);
  return kind && { kind, name: now[kind] };
}

/** The change that shows the view: on a narrow screen, the panel covers it. */
export function uncovered() {
  return matchMedia("(max-width: 900px)").matches ? CLOSED : {};
}

export function link(changes, attributes, ...children) {
  return element("a", { href: href(changes), ...attributes }, ...children);
}

/** A link that opens a job, a node or a queue. */
export function opener(kind, name, ...children) {
  return link({ ...CLOSED, [kind]: name }, { "data-key": `${kind} ${name}` }, ...children);
}

export function jobLink({ id, owner }) {
  const at = owner.lastIndexOf("/") + 1;
  return opener("job", id,
    element("span", { class: "muted" }, owner.slice(0, at)), element("b", {}, owner.slice(at)));
}
