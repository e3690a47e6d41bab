// The panel of a node: how full it is, whose jobs it has, and for whom it is reserved.

import { jobLink } from "./address.js";
import { element, meter, muted, pill } from "./dom.js";
import { amount, amounts, count, duration, ending, label, moment, of, resourceNames, sentence } from "./format.js";
import { deviceRows } from "./gpus.js";
import { paragraph, rows, section } from "./sections.js";

const PODS_NAMED = 4;

export function nodePanel(node, { now }) {
  const use = resourceNames(node.capacity).map((name) => {
    const [used = 0, whole] = [of(node.used, name), node.capacity[name]];
    return [label(name), meter(whole, [["own", used]]), `${amount(name, used)} of ${amount(name, whole)}`];
  });
  const models = [...new Set(node.devices.map(({ model }) => model))].filter(Boolean).join(", ");
  const about = [node.instance_type, node.domains.join(" / "), count(node.pods, "pod")];
  const body = [
    paragraph(pill(node.state, sentence(node.state)), " ", muted(about.filter(Boolean).join(" · "))),
    rows(use, "meters"),
    section("Reserved for", rows(node.reservations.map((each) => reservation(each, now)), "pairs")),
    section("Maintenance", node.maintenance.filter(({ end }) => end > now)
      .map(({ start, end }) => paragraph(`From ${moment(start, now)} until ${moment(end, now)}`))),
    section("Jobs", rows(node.tenants.map((each) => tenant(each, now)), "pairs") || paragraph(muted("Nothing runs here."))),
    section("Each GPU", paragraph(models && muted(models)),
      deviceRows(node)),
    section("Taints", node.taints.map((taint) => paragraph(taint))),
  ];
  return { title: node.name, body };
}

const small = (...parts) => element("small", {}, parts.filter(Boolean).join(" · "));

function reservation({ job, resources, start, nominated }, now) {
  let when = nominated ? "once its victims have left" : "no date";
  if (start) when = start > now ? `from ${moment(start, now)}, in ~${duration(start - now)}` : "overdue";
  return [[jobLink(job), small(job.owner_kind, job.queue_name)], [amounts(resources, 2), small(when)]];
}

function tenant({ job, pods, holds, resources, ends }, now) {
  const names = pods.slice(0, PODS_NAMED).join(", ") + (pods.length > PODS_NAMED ? ", …" : "");
  const who = job
    ? [jobLink(job), small(job.owner_kind, job.queue_name,
      pods.length > 0 && count(pods.length, "pod"), holds > 0 && `room held for ${count(holds, "pod")}`)]
    : [`${count(pods.length, "pod")} of other schedulers`, small(names)];
  return [who, [amounts(resources, 2), job && small(ending(ends, now))]];
}
