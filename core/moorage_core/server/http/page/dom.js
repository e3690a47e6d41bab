// Building and updating the page. Strings only ever become text nodes or attribute values, so
// nothing that a user names can become markup.

export const byId = (id) => document.getElementById(id);

const SVG_TAGS = new Set(["svg", "polyline", "polygon"]);

/** An attribute that is false, null or undefined is left out. */
export function element(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) setAttribute(node, name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

/** Make `parent` hold `children`, changing only what differs, so that a live update keeps the
 * reader's selection and scroll position. An element with a `data-key` is never reused for
 * another key, so the focus stays on the same job when rows move. */
export function show(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  patchChildren(parent, element("div", {}, ...children));
  if (focused && document.activeElement.dataset.key !== focused) {
    const heading = parent.closest(".card")?.querySelector("h2");
    (withKey(parent, focused) ?? heading)?.focus({ preventScroll: true });
  }
}

export function withKey(parent, key) {
  return parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
}

/** Fill a menu from [value, label] pairs. A choice that is not among them is added. */
export function showOptions(select, options, chosen = "") {
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  show(select, all.map(([value, label]) => element("option", { value }, label)));
  if (select.value !== chosen) select.value = chosen;
}

export function pill(state, text = state) {
  return element("span", { class: "pill", "data-state": state.toLowerCase() }, text);
}

export const muted = (...children) => element("span", { class: "muted" }, ...children);
export const empty = (...children) => element("p", { class: "empty" }, ...children);
export const percent = (part, whole) => `${Math.max(Math.min((100 * part) / (whole || 1), 100), 0)}%`;

/** `parts` are [class, amount] pairs, laid end to end. */
export function meter(whole, parts, { tick, label } = {}) {
  return element("div", { class: "meter", role: label && "img", "aria-label": label },
    element("div", {}, parts.map(([kind, amount]) =>
      element("span", { class: kind, style: `width: ${percent(amount, whole)}` }))),
    tick > 0 && element("span", { class: "tick", style: `left: ${percent(tick, whole)}` }));
}

/** `keys` are [class, meaning] pairs. */
export function legend(...keys) {
  return element("p", { class: "legend" }, keys.filter(Boolean).map(([kind, text]) =>
    element("span", {}, element("i", { class: `key ${kind}` }), text)));
}

/** A row's cells are given by class, with the headings under the same names. */
export function table(kind, headings, rows) {
  const cells = (tag, row) => Object.keys(headings).map((name) =>
    element(tag, { class: name, "data-label": tag === "td" && headings[name] }, row[name]));
  return element("table", { class: kind },
    element("thead", {}, element("tr", {}, cells("th", headings))),
    element("tbody", {}, rows.map((row) =>
      element("tr", { "data-key": `row ${row.key}`, class: row.open && "open" }, cells("td", row)))));
}

function setAttribute(node, name, value) {
  // The content security policy forbids style attributes, but not styles set through the DOM.
  if (name === "style") node.style.cssText = value;
  else node.setAttribute(name, value);
}

const keyOf = (node) => node.dataset?.key;

function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  const keys = new Set(wanted.map(keyOf));
  const kept = new Map();
  for (const child of [...old.childNodes].filter(keyOf)) {
    if (keys.has(keyOf(child))) kept.set(keyOf(child), child);
    else child.remove();
  }
  let next = old.firstChild;
  for (const child of wanted) {
    const existing = keyOf(child) ? kept.get(keyOf(child)) : next && !keyOf(next) && next;
    kept.delete(keyOf(child));
    if (existing && existing === next) next = next.nextSibling;
    else old.insertBefore(existing || child, next);
    if (existing) patch(existing, child);
  }
  while (next) {
    const surplus = next;
    next = next.nextSibling;
    surplus.remove();
  }
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType === Node.TEXT_NODE) {
    old.replaceWith(fresh);
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) setAttribute(old, name, value);
  patchChildren(old, fresh);
}
