// The map of nodes, by block and rack. Its cells are made once and then only change class, so an
// update of 5,000 nodes touches few of them.

import { address, CLOSED, go, link, opener } from "./address.js";
import { ask } from "./api.js";
import { byId, element, empty, legend, muted, show } from "./dom.js";
import { nodesOf } from "./explanation.js";
import { count, label, number } from "./format.js";
import { showModels } from "./gpus.js";

const NAMED_UP_TO = 60;
const LARGE_UP_TO = 1200;
const WIDE_RACK = 72;
const NODES_IN_A_LINE = 20;
const LONGEST_RACK_NAME = 16;
const FOUND_LISTED = 12;

const frame = byId("map");
let map = { names: [], percent: [], blocks: [], without_accelerators: [], by_state: {}, by_model: {} };
let layout = "";
let cells = [];
let places = [];
let states = new Map();
let cursor = null; // the name of the node that the keyboard is on
let lit = null;

export const nodes = {
  searches: "Find a node, rack, block or GPU model",
  anyResource: "Main resource",
  ask: (at) => ["node-map", { resource: at.resource, group: at.group }],
  show(answer) {
    map = answer;
    states = new Map(Object.entries(map.by_state).flatMap(([state, all]) => all.map((at) => [at, state])));
    const signature = JSON.stringify([map.blocks, map.names]);
    if (signature !== layout) build();
    layout = signature;
    showModels(map.models);
    paint();
  },
  /** Lights up the nodes of the open job, or else of the one that the address names. */
  async light(open) {
    const at = address();
    if (open === undefined || at.view !== "nodes") return;
    const job = open ?? (at.lit ? await lookUp(at.lit) : null);
    if (at.lit !== address().lit) return;
    const isNew = job?.name !== lit?.name;
    lit = job;
    paint();
    if (isNew) reveal();
  },
};

async function lookUp(name) {
  try {
    return nodesOf(await ask("explain", { name }));
  } catch (error) {
    if (error.isOfQuestion) return null;
    throw error;
  }
}

function build() {
  cells = [];
  places = [];
  const total = map.names.length;
  const named = total <= NAMED_UP_TO;
  frame.dataset.size = named ? "named" : total <= LARGE_UP_TO ? "large" : "small";
  const racks = map.blocks.flatMap((block) => block.racks);
  const most = (sizes, limit) => sizes.reduce((a, b) => Math.max(a, Math.min(b, limit)), 0);
  frame.style.setProperty("--letters", most(racks.map(([name]) => name.length), LONGEST_RACK_NAME));
  frame.style.setProperty("--nodes", most(racks.map(([, size]) => size), NODES_IN_A_LINE));
  const rackOf = (block, [name, size]) => {
    const first = cells.length;
    const place = { name: [block.name, name].filter(Boolean).join(" / "), first, size };
    for (const node of map.names.slice(first, first + size)) {
      cells.push(element("i", { "data-at": cells.length }, named && node));
      places.push(place);
    }
    return element("div", { class: "rack" },
      name && element("span", { title: name }, name), element("div", {}, cells.slice(first)));
  };
  const blocks = map.blocks.map((block) => {
    const size = block.racks.reduce((sum, [, nodes]) => sum + nodes, 0);
    const wide = map.blocks.length === 1 || block.racks.some(([, nodes]) => nodes > WIDE_RACK);
    const unnamed = map.blocks.length > 1 ? "Other nodes" : "All nodes";
    return element("section", { class: wide ? "block wide" : "block" },
      element("h3", {}, block.name || unnamed, " ", muted(count(size, "node"))),
      element("div", { class: block.racks.length > 1 && "racks" }, block.racks.map((rack) => rackOf(block, rack))));
  });
  frame.replaceChildren(...(total ? blocks : [empty("No node has registered yet.")]));
  requestAnimationFrame(reveal);
}

function paint() {
  const at = address();
  const words = (at.q ?? "").trim().toLowerCase().replace(/^nodes?\//, "");
  const ofModel = new Set(Object.entries(map.by_model)
    .flatMap(([model, all]) => (words && model.toLowerCase().includes(words) ? all : [])));
  const found = new Set(words && map.names.filter((name, index) => ofModel.has(index) ||
    `${places[index].name} ${name}`.toLowerCase().includes(words)));
  const [has, awaits] = [new Set(lit?.nodes), new Set(lit?.reserved)];
  const plain = new Set(map.without_accelerators.length < cells.length ? map.without_accelerators : []);
  frame.classList.toggle("picked", Boolean(words) || has.size + awaits.size > 0);
  cells.forEach((cell, index) => {
    const name = map.names[index];
    const kinds = [
      shade(map.percent[index]), states.get(index)?.replace(" ", "-"), plain.has(index) && "plain",
      has.has(name) && "lit", awaits.has(name) && "awaited", found.has(name) && "found",
      name === at.node && "open", name === cursor && "cursor",
    ].filter(Boolean).join(" ");
    if (cell.className !== kinds) cell.className = kinds;
  });
  show(byId("map-key"), key(at, plain),
    words && element("p", { class: "note" }, `${count(found.size, "node")} found `,
      [...found].slice(0, FOUND_LISTED).map((name) => [opener("node", name, name), " "])),
    has.size + awaits.size > 0 && element("p", { class: "note" }, element("b", {}, lit.name),
      has.size > 0 && [" is on ", element("i", { class: "key lit" }), count(has.size, "node")],
      awaits.size > 0 && [has.size ? ", and" : "", " has reserved ",
        element("i", { class: "key awaited" }), count(awaits.size, "node")],
      ". ", link({ lit: "", job: "" }, { "data-key": "unlit" }, "Show all")));
}

function key(at, plain) {
  const counted = (kind, text, nodes) => nodes > 0 && [kind, `${text} ${number(nodes)}`];
  const having = (test) => map.percent.filter(test).length;
  return legend(
    ["use-0", `idle ${number(having((use) => use === 0))}`],
    ["use-2", `in use ${number(having((use) => use > 0 && use < 100))}`],
    ["use-4", `full ${number(having((use) => use === 100))}`],
    at.resource ? counted("lacking", `no ${label(at.resource)}`, having((use) => use < 0))
      : counted("use-2 plain", "no GPU", plain.size),
    ...Object.entries(map.by_state).map(([state, all]) => counted(state.replace(" ", "-"), state, all.length)));
}

function shade(use) {
  return use < 0 ? "lacking" : `use-${use === 100 ? 4 : Math.ceil(use / 33)}`;
}

function reveal() {
  frame.querySelector(".lit, .awaited, .open")?.scrollIntoView({ block: "nearest" });
}

function describe(index) {
  const tip = byId("map-tip");
  const use = map.percent[index];
  show(tip, cells[index] && [element("b", {}, map.names[index]),
    [places[index].name, use < 0 ? "has none" : `${use}% used`, states.get(index)].map((fact) => fact && ` · ${fact}`)]);
  if (!cells[index]) return;
  const { left, bottom } = cells[index].getBoundingClientRect();
  const x = Math.max(Math.min(left, innerWidth - tip.offsetWidth - 24), 0);
  tip.style.cssText = `left: ${x}px; top: ${Math.min(bottom + 8, innerHeight - 40)}px`;
}

function moveTo(index) {
  if (!cells[index]) return;
  cursor = map.names[index];
  paint();
  cells[index].scrollIntoView({ block: "nearest" });
  describe(index);
}

/** The node at the same place in the rack that has the node `beyond`. */
function across(from, beyond) {
  const rack = places[beyond];
  return rack && rack.first + Math.min(from - places[from].first, rack.size - 1);
}

frame.addEventListener("keydown", (event) => {
  const at = Math.max(map.names.indexOf(cursor), 0);
  if (!cells.length) return;
  if (event.key === "Enter") go({ ...CLOSED, node: map.names[at] });
  const { first, size } = places[at];
  const targets = {
    ArrowLeft: at - 1, ArrowRight: at + 1, ArrowUp: across(at, first - 1),
    ArrowDown: across(at, first + size), Home: 0, End: cells.length - 1,
  };
  if (!Object.hasOwn(targets, event.key)) return;
  event.preventDefault();
  moveTo(targets[event.key]);
});
frame.addEventListener("focus", () => {
  if (frame.matches(":focus-visible")) moveTo(Math.max(map.names.indexOf(cursor), 0));
});
frame.addEventListener("click", ({ target }) => {
  if (!target.dataset.at) return;
  cursor = map.names[target.dataset.at];
  go({ ...CLOSED, node: cursor });
});
frame.addEventListener("pointerover", ({ target }) => describe(target.dataset.at));
for (const type of ["pointerleave", "blur"]) frame.addEventListener(type, () => describe());
