// The pieces that panels are made of. Each gives nothing when it has nothing to show.

import { element } from "./dom.js";

export function section(title, ...body) {
  const present = body.flat(Infinity).some(Boolean);
  return present && element("section", { "data-key": title }, element("h3", {}, title), body);
}

export function paragraph(...children) {
  return children.flat(Infinity).some(Boolean) && element("p", {}, children);
}

/** Rows of cells, with no headings. */
export function rows(all, kind) {
  return all.length > 0 && element("table", { class: kind }, element("tbody", {},
    all.map((cells) => element("tr", {}, cells.map((cell) => element("td", {}, cell))))));
}

/** From labels to values. Those with no value are left out. */
export function facts(values) {
  return element("dl", {}, Object.entries(values).map(([name, value]) =>
    value && element("div", {}, element("dt", {}, name), element("dd", {}, value))));
}
