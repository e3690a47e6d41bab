// The panels of a job, a pod and a queue: what `moorage explain` says, and links onward.

import { address, CLOSED, link, opener, uncovered } from "./address.js";
import { element, muted, pill, table } from "./dom.js";
import {
  amount, amounts, clock, count, duration, ending, estimate, label, moment, number, podSuffix,
  resourceNames, rounded, sentence,
} from "./format.js";
import { budget, figures, marks } from "./queues.js";
import { facts, paragraph, rows, section } from "./sections.js";

const RACKS_LISTED = 8;
const NODES_LISTED = 8;
const QUOTA = { resource: "", use: "", used: "Used", guaranteed: "Guaranteed", limit: "Limit" };

export function jobPanel(answer, overview) {
  if (answer.kind === "queue") return queuePanel(answer, overview);
  const { info, placement, reservation } = answer;
  const { now } = overview;
  const isPod = answer.kind === "pod";
  const lit = nodesOf(answer);
  const { name: title, nodes } = lit;
  const onMap = (nodes.length > 0 || reservation) && (address().view !== "nodes" || "job" in uncovered()) &&
    link({ view: "nodes", lit: isPod ? answer.name : answer.application, ...uncovered() },
      { class: "control", "data-key": "map" }, "Show on the map");
  const body = [
    paragraph(pill(answer.state), " ", muted(isPod ? "Pod" : answer.owner_kind || "Application",
      isPod && answer.application && [" of ", opener("job", answer.application, answer.owner)],
      answer.queue && [" in ", opener("queue", answer.queue, answer.queue_name)])),
    element("p", { class: "summary" }, sentence(answer.summary)),
    facts({
      "Estimated start": start(answer, now),
      "Place in line": answer.place_in_line > 0 && `${number(answer.place_in_line)} of ${number(answer.line_length)}`,
      Node: answer.node && opener("node", answer.node, answer.node),
      ...(info && jobFacts(info, placement, now)),
    }),
    paragraph(onMap),
    section("Reservation", paragraph(reservation && `${sentence(reservation.summary)}.`)),
    advice(answer),
    placement && where(placement, info, nodes),
    section("Used so far", rows(answer.usage.map((use) => [use.instance_type || "no instance type", hours(use)]))),
    section("History", rows(answer.history.toReversed().map((event) => [clock(event.time), event.message]), "times")),
  ];
  return { title, body, lit };
}

/** The nodes that a job or a pod has, and those that are reserved for it. */
export function nodesOf({ kind, name, owner, node, placement, reservation }) {
  const nodes = placement?.racks.flatMap(([, names]) => names) ?? [node].filter(Boolean);
  return { name: (kind !== "pod" && owner) || name, nodes, reserved: reservation?.nodes };
}

export function queuePanel(answer, overview) {
  const { info } = answer;
  const limited = Object.fromEntries(info.inherited.map((limit) => [limit.resource, 1]));
  const quota = resourceNames({ ...info.guaranteed, ...info.max, ...limited, ...info.used })
    .map((name) => ({ key: name, resource: label(name), ...figures(info, name, overview) }));
  const view = (name, text) =>
    link({ view: name, in: info.path, q: "", state: "", page: "", ...CLOSED }, { class: "control", "data-key": name }, text);
  const body = [
    paragraph([info.state === "Active" && pill("Active"), ...marks(info)].map((mark) => mark && [mark, " "]), muted(info.kind)),
    element("p", { class: "summary" }, sentence(answer.summary)),
    facts({
      "Next to start": answer.application && opener("job", answer.application, start(answer, overview.now) || "open it"),
      Waiting: info.pending_pods > 0 && [count(info.pending_pods, "pod"), amounts(info.pending) && `, for ${amounts(info.pending)}`],
    }),
    paragraph(view("jobs", "Its jobs"), " ", view("timeline", "Its timeline")),
    section("Quota", quota.length > 0 && table("quota", QUOTA, quota)),
    section("GPU-hours", budget(info, overview.now)),
    advice(answer),
  ];
  return { title: info.name, body };
}

function start({ estimated_start: estimated, estimating }, now) {
  const text = estimate(estimated, now, estimating);
  if (estimated?.overdue) return [text, muted(": pods are running past their declared limits")];
  return text && [text, estimated.time > now && muted(` at ${moment(estimated.time, now)}`)];
}

function jobFacts(info, { started, ends }, now) {
  const { running_pods: running, pending_pods: pending } = info;
  const ago = (time) => [`${duration(now - time)} ago`, muted(` at ${moment(time, now)}`)];
  return {
    [podSuffix(info) ? "This pod" : "Pods"]: running + pending > 0 && `${number(running)} running${pending ? `, ${number(pending)} waiting` : ""}`,
    Holds: amounts(info.allocated),
    "Asks for": amounts(info.pending),
    Submitted: ago(info.submitted),
    Started: running > 0 && started && [`${duration(now - started)} ago`, muted(`, ${ending(ends, now)}`)],
    Ended: info.finished > 0 && ago(info.finished),
    User: info.user !== "nobody" && info.user,
    Workload: info.name !== info.owner && info.name,
  };
}

function advice(answer) {
  const refusals = Object.entries(answer.nodes_by_reason).sort((a, b) => b[1] - a[1]);
  return [
    section("Limits in the way", answer.shortfalls.map(shortfall)),
    section("Nodes by reason", rows(refusals.map(([reason, nodes]) => [number(nodes), reason]), "times")),
    section("Preemption", paragraph(sentence(answer.preemption))),
    section("What would let it start", answer.remedies.length > 0 &&
      element("ul", {}, answer.remedies.map((remedy) => element("li", {}, remedy)))),
  ];
}

function shortfall(short) {
  const { queue, flavor, resource, limit, used, requested, missing } = { ...short, ...short.exact };
  const of = (value) => amount(resource, value);
  return paragraph(opener("queue", queue, queue.replace(/^.*=/, "").replaceAll("_dot_", ".")),
    ` is ${of(missing)} ${label(resource)}${flavor && ` (flavor ${flavor})`} short: `,
    muted(`${of(used)} of ${of(limit)} used, ${of(requested)} asked for`));
}

function where({ racks, pods }, info, nodes) {
  const rest = (all, listed, noun) => all > listed && muted(`and ${count(all - listed, `more ${noun}`)}`);
  const links = (names) => [names.slice(0, NODES_LISTED).map((name) => [opener("node", name, name), " "]),
    rest(names.length, NODES_LISTED, "node")];
  const spread = racks.length > 1 ? ` in ${count(racks.length, "rack")}` : "";
  return [
    section(`On ${count(nodes.length, "node")}${spread}`,
      rows(racks.slice(0, RACKS_LISTED).map(([rack, names]) => [rack && muted(rack), links(names)].filter(Boolean)), "racks"),
      paragraph(rest(racks.length, RACKS_LISTED, "rack"))),
    section("Pods",
      rows(pods.map(([key, name, node]) => [opener("job", key, name.split("/").at(-1)), muted(node || "waits")])),
      pods.length > 0 && paragraph(rest(info.running_pods + info.pending_pods, pods.length, "pod"))),
  ];
}

function hours({ resource_seconds: seconds }) {
  const units = (name) => (name === "cpu" ? 1000 : 1) * 3600;
  return resourceNames(seconds).filter((name) => name === "cpu" || name.includes("/"))
    .map((name) => `${rounded(seconds[name] / units(name))} ${name === "cpu" ? "core" : label(name)}-hours`).join(" · ");
}
