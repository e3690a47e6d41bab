// Amounts and times as people read them.

const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const SMALL = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const BYTE_UNITS = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const TIME_UNITS = [[86400, "d"], [3600, "h"], [60, "m"]];
const LABELS = new Map([["cpu", "CPU"], ["memory", "Memory"], ["nvidia.com/gpu", "GPU"]]);

export const number = (value) => (Math.abs(value) < 1 ? SMALL : NUMBER).format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const label = (resource) => LABELS.get(resource) ?? resource;
export const clock = (time) => new Date(time * 1000).toLocaleTimeString("en-GB");

export function amount(resource, value) {
  if (resource === "cpu") return number(value / 1000);
  if (!/memory|storage|hugepages/.test(resource)) return number(value);
  const power = Math.floor(Math.log2(Math.max(value, 1)) / 10);
  const unit = Math.min(power, BYTE_UNITS.length - 1);
  return `${number(value / 1024 ** unit)} ${BYTE_UNITS[unit]}`.trim();
}

/** The resources worth showing, accelerators first: they are what a cluster runs out of. */
export function resourceNames(resources) {
  const rank = (name) => (name.includes("/") ? 0 : name === "cpu" ? 1 : name === "memory" ? 2 : 3);
  return Object.keys(resources)
    .filter((name) => resources[name] > 0)
    .sort((a, b) => rank(a) - rank(b) || a.localeCompare(b));
}

export function amounts(resources) {
  return resourceNames(resources)
    .filter((name) => name !== "pods")
    .map((name) => `${label(name)} ${amount(name, resources[name])}`)
    .join(" · ");
}

export function duration(seconds) {
  const [size, unit] = TIME_UNITS.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.max(0, Math.round(seconds / size))}${unit}`;
}

export function estimate(start, now) {
  if (!start) return "";
  return start.known ? `in about ${duration(start.time - now)}` : "unknown";
}
