// Amounts and times as people read them.

const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });
const ROUNDED = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const SMALL = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const BYTE_UNITS = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const TIME_UNITS = [[86400, "d", 3600, "h"], [3600, "h", 60, "m"]];
const LABELS = new Map([["cpu", "CPU"], ["memory", "Memory"], ["nvidia.com/gpu", "GPU"]]);

export const number = (value) => (Math.abs(value) < 1 ? SMALL : NUMBER).format(value);
export const rounded = (value) => (value > 0 && value < 0.05 ? "<0.1" : ROUNDED.format(value >= 100 ? Math.round(value) : value));
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const label = (resource) => LABELS.get(resource) ?? resource.replace(/^deviceclass\.[^/]*\//, "");
export const sentence = (text) => text && `${text[0].toUpperCase()}${text.slice(1)}`;
export const clock = (time) => new Date(time * 1000).toLocaleTimeString("en-GB");

/** The amount of a resource. Users name resources, so `constructor` must not find a function. */
export const of = (resources, name) => (Object.hasOwn(resources, name) ? resources[name] : undefined);

export function amount(resource, value = 0) {
  if (resource === "cpu") return number(value / 1000);
  if (!/memory|storage|hugepages/.test(resource)) return number(value);
  const power = Math.floor(Math.log2(Math.max(value, 1)) / 10);
  const unit = Math.min(power, BYTE_UNITS.length - 1);
  return `${rounded(value / 1024 ** unit)}\u00a0${BYTE_UNITS[unit]}`.trim();
}

export function quantity(resource, value) {
  const text = amount(resource, value);
  return resource === "memory" ? text : `${text}\u00a0${label(resource)}`;
}

/** The resources worth showing, accelerators first: they are what a cluster runs out of. */
export function resourceNames(resources) {
  const rank = (name) => (name.includes("/") ? 0 : name === "cpu" ? 1 : name === "memory" ? 2 : 3);
  return Object.keys(resources)
    .filter((name) => resources[name] > 0 && name !== "pods")
    .sort((a, b) => rank(a) - rank(b) || a.localeCompare(b));
}

export function amounts(resources, most = Infinity) {
  return resourceNames(resources).slice(0, most).map((name) => quantity(name, resources[name])).join(" · ");
}

/** As the command line rounds it. */
export function duration(seconds) {
  for (const [size, unit, step, lesser] of TIME_UNITS) {
    if (seconds < size - 30) continue;
    const [steps, each] = [Math.round(seconds / step), size / step];
    return `${Math.floor(steps / each)}${unit}${steps % each ? `${steps % each}${lesser}` : ""}`;
  }
  return seconds >= 120 ? `${Math.round(seconds / 60)}m` : `${Math.max(0, Math.round(seconds))}s`;
}

/** The time of day in the browser's zone, with the date unless that is today's. */
export function moment(time, now, zone = { timeZoneName: "short" }) {
  const date = new Date(time * 1000);
  const today = date.toDateString() === new Date(now * 1000).toDateString();
  const day = today ? {} : { weekday: "short", day: "numeric", month: "short" };
  return date.toLocaleString("en-GB", { ...day, ...zone, hour: "2-digit", minute: "2-digit" }).replaceAll(",", "");
}

/** What tells a queued Deployment's Workloads apart: each is named after its pod. */
export function podSuffix({ name, owner, owner_kind: kind }) {
  return name !== owner && kind !== "Pod" && name.match(/\/pod-.*-(\w+)-\w+$/)?.[1];
}

/** On a large cluster the core is `estimating` for some seconds after it is first asked. */
export function estimate(start, now, estimating = false) {
  if (!start) return "";
  if (!start.known) return estimating ? "estimating" : "unknown";
  if (start.overdue) return "overdue";
  return start.time - now >= 1 ? `in ~${duration(start.time - now)}` : "now";
}

/** When running pods have declared that they end. */
export function ending(time, now) {
  if (!time) return "no time limit";
  return time > now ? `ends in ~${duration(time - now)}` : `${duration(now - time)} past its limit`;
}
