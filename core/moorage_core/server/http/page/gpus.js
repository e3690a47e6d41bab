// GPUs: by model for the whole cluster, and one by one on a node.

import { jobLink } from "./address.js";
import { byId, element, meter, muted, show, table } from "./dom.js";
import { label, number } from "./format.js";
import { rows } from "./sections.js";

const HEADINGS = {
  model: "GPU model", use: "", total: "In all", used: "Used", idle: "Idle", lost: "Stranded",
  nodes: "Idle nodes",
};
const STRANDED = "Free, but its node takes no pods now, or no size of pod that the cluster has seen fits there";

export function showModels(models) {
  show(byId("models"), models.length > 0 && table("models", HEADINGS, models.map((each) => ({
    key: `${each.resource} ${each.model}`,
    model: element("b", {}, each.model || label(each.resource)),
    use: meter(each.total, [["own", each.used], ["stranded", each.stranded]]),
    total: number(each.total),
    used: number(each.used),
    idle: number(each.idle),
    lost: element("span", { class: each.stranded > 0 && "bad", title: STRANDED }, number(each.stranded)),
    nodes: [number(each.idle_nodes), muted(` of ${number(each.nodes)}`)],
  }))));
}

/** A row for each GPU of a node, with who has what share of it. */
export function deviceRows({ devices, tenants }) {
  const jobs = new Map(tenants.map(({ job }) => [job?.id, job]));
  const share = ({ pod, application, share: part }) => element("div", {},
    jobs.has(application) ? jobLink(jobs.get(application)) : pod,
    muted(part < 1 && ` ${number(100 * part)}%`, !pod && " (held)"));
  const free = (used) => used < 1 && element("div", { class: "muted" }, used ? `${number(100 * (1 - used))}% free` : "free");
  return rows(devices.map(({ name, used, shares }) => [
    name,
    // A part of a GPU, such as a MIG device, uses it up without being a share of it.
    meter(1, shares.length ? shares.map((each) => ["own", each.share]) : [["own", used]]),
    [shares.map(share), free(used)],
  ]), "devices");
}
