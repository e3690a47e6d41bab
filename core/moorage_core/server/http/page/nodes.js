// The map of nodes. It is one canvas, because thousands of elements would make updates slow.

import { latestOnly, Refused } from "./api.js";
import { byId, element, show, showOptions } from "./dom.js";
import { amount, count, label, resourceNames } from "./format.js";

const HEIGHT = 290;
const LARGEST_CELL = 44;
const SMALLEST_CELL = 3;

const askMap = latestOnly();
const askNode = latestOnly();
const canvas = byId("map");
let map = { partition: "", names: [], percent: [], reserved: [], cordoned: [] };
let grid = { cell: 1, columns: 1 };
let chosen = null;

export function startNodes({ onChange }) {
  byId("node-resource").addEventListener("change", onChange);
  new ResizeObserver(() => requestAnimationFrame(drawMap)).observe(byId("map-frame"));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawMap);
  canvas.addEventListener("focus", () => chosen === null && choose(0));
  canvas.addEventListener("keydown", move);
  for (const type of ["pointermove", "pointerdown"]) canvas.addEventListener(type, point);
}

export async function updateNodes({ partition, capacity }) {
  const menu = byId("node-resource");
  const names = resourceNames(capacity).map((name) => [name, label(name)]);
  showOptions(menu, [["", "Fullest resource"], ...names]);
  const answer = await askMap("node-map", { partition, resource: menu.value });
  if (!answer) return;
  map = answer;
  if (!map.names.includes(chosen)) chosen = null;
  drawMap();
  await describe();
}

export function drawMap() {
  const width = byId("map-frame").clientWidth;
  const total = map.names.length;
  let cell = LARGEST_CELL;
  const rows = () => Math.ceil(total / Math.max(Math.floor(width / cell), 1));
  while (cell > SMALLEST_CELL && rows() * cell > HEIGHT) cell -= 1;
  grid = { cell, columns: Math.max(Math.floor(width / cell), 1) };

  const height = rows() * cell;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  canvas.style.cssText = `width: ${width}px; height: ${height}px`;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);

  const shades = Array.from({ length: 11 }, (_, step) =>
    colour(`color-mix(in srgb, var(--accent) ${step * 10}%, var(--accent-faint))`));
  const absent = colour("var(--track)");
  map.percent.forEach((percent, index) => {
    pen.fillStyle = percent < 0 ? absent : shades[Math.min(Math.ceil(percent / 10), 10)];
    trace(pen, index, 0);
    pen.fill();
  });
  outline(pen, map.reserved, "var(--reserved)");
  outline(pen, map.cordoned, "var(--bad)");
  if (chosen !== null) outline(pen, [map.names.indexOf(chosen)], "var(--text)");
}

/** A canvas cannot read CSS variables, so an element resolves them for it. */
function colour(value) {
  canvas.style.color = value;
  return getComputedStyle(canvas).color;
}

function trace(pen, index, inset) {
  const { cell, columns } = grid;
  const side = cell - Math.max(Math.round(cell / 8), 1) - 2 * inset;
  const [x, y] = [(index % columns) * cell, Math.floor(index / columns) * cell];
  pen.beginPath();
  pen.roundRect(x + inset, y + inset, side, side, cell > 8 ? cell / 7 : 0);
}

function outline(pen, indexes, value) {
  pen.strokeStyle = colour(value);
  pen.lineWidth = Math.min(grid.cell / 4, 3);
  for (const index of indexes) {
    trace(pen, index, pen.lineWidth / 2);
    pen.stroke();
  }
}

function point({ offsetX, offsetY }) {
  const column = Math.floor(offsetX / grid.cell);
  if (column < grid.columns) choose(Math.floor(offsetY / grid.cell) * grid.columns + column);
}

function move(event) {
  const at = map.names.indexOf(chosen);
  const target = {
    ArrowLeft: at - 1, ArrowRight: at + 1, ArrowUp: at - grid.columns, ArrowDown: at + grid.columns,
    Home: 0, End: map.names.length - 1,
  }[event.key];
  if (target === undefined) return;
  event.preventDefault();
  choose(target);
}

function choose(index) {
  const name = map.names[index];
  if (name === undefined || name === chosen) return;
  chosen = name;
  drawMap();
  // A failure here shows in the status line at the next update.
  describe().catch(() => {});
}

async function describe() {
  const detail = byId("node-detail");
  if (chosen === null) {
    show(detail, map.names.length
      ? `${count(map.names.length, "node")}. Point at one, or use the arrow keys, to see what it holds.`
      : "No node has registered yet.");
    return;
  }
  try {
    const node = await askNode("node", { partition: map.partition, name: chosen });
    if (node) show(detail, nodeFacts(node));
  } catch (error) {
    if (!(error instanceof Refused && error.status === 404)) throw error;
    show(detail, error.message);
  }
}

function nodeFacts(node) {
  const facts = [node.instance_type, count(node.pods, "pod"),
    node.reserved && "reserved", !node.schedulable && "cordoned"];
  const use = resourceNames(node.capacity).filter((name) => name !== "pods").map((name) =>
    `${label(name)} ${amount(name, node.used[name] ?? 0)} / ${amount(name, node.capacity[name])}`);
  return [element("strong", {}, node.name), facts.filter(Boolean).map((fact) => ` · ${fact}`),
    element("br"), use.join(" · ")];
}
