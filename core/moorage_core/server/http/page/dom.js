// Building and updating the page. Strings only ever become text nodes or attribute values, so
// nothing that a user names can become markup.

export const byId = (id) => document.getElementById(id);

const SVG_TAGS = new Set(["svg", "polyline", "polygon"]);

export function element(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) setAttribute(node, name, value);
  node.append(...present(children));
  return node;
}

/** Make `parent` hold `children`, changing only what differs, so that a live update keeps the
 * reader's focus, selection and scroll position. */
export function show(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  patchChildren(parent, element("div", {}, ...children));
  if (focused && document.activeElement.dataset.key !== focused) {
    parent.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  }
}

/** Fill a menu from [value, label] pairs, keeping the choice if it is still offered. */
export function showOptions(select, options) {
  const chosen = select.value;
  show(select, options.map(([value, label]) => element("option", { value }, label)));
  select.value = options.some(([value]) => value === chosen) ? chosen : options[0]?.[0];
}

/** Call `handle` with the data of any button inside `parent` that is pressed. */
export function onPress(parent, handle) {
  parent.addEventListener("click", (event) => {
    const button = event.target.closest("button");
    if (button) handle(button.dataset);
  });
}

export function pill(state, text = state) {
  return element("span", { class: "pill", "data-state": state.toLowerCase() }, text);
}

function present(children) {
  return children.flat(Infinity).filter((child) => child || child === 0);
}

function setAttribute(node, name, value) {
  // The content security policy forbids style attributes, but not styles set through the DOM.
  if (name === "style") node.style.cssText = value;
  else node.setAttribute(name, value);
}

function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
  wanted.forEach((child, index) => {
    const existing = old.childNodes[index];
    if (existing) patch(existing, child);
    else old.append(child);
  });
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
