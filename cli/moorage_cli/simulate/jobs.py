"""A trace's nodes and pods as the engine's commands."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from moorage_api.v1 import constraints_pb2 as pb
from moorage_api.v1.topology_pb2 import TopologyRequest
from moorage_cli.simulate.gpus import claim_for
from moorage_cli.simulate.replay import Job, Pod
from moorage_cli.simulate.topology import request_of
from moorage_cli.simulate.trace import TraceNode, TracePod
from moorage_core.engine import INSTANCE_TYPE_LABEL
from moorage_core.engine import commands as cmd
from moorage_core.model import Amounts, GangSpec, ShapeSpec
from moorage_core.model.topology import HOSTNAME

MODEL_LABEL = "nvidia.com/gpu.product"
KUBELET_MAX_PODS = 110
ANY_NUMBER_OF_PODS = 2**31


def add_node(node: TraceNode, max_pods: int) -> cmd.AddNode:
    """A trace has no limit on a node's pods, but a snapshot's and a Workload's ask for a place."""
    capacity = node.capacity | ({"pods": max_pods} if max_pods else {})
    labels = {INSTANCE_TYPE_LABEL: node.model or "no-gpu", MODEL_LABEL: node.model}
    labels |= {HOSTNAME: node.name} | {level: name for level, name in node.domains.items() if name}
    return cmd.AddNode(node.name, dict(capacity), labels=labels | node.labels, taints=node.taints)


def pods_of(trace: list[TracePod], origin: float, fallback: str, one_queue: bool) -> Iterator[Pod]:
    """Each gang, and each lone pod, is an application."""
    members: defaultdict[str, list[TracePod]] = defaultdict(list)
    for pod in trace:
        members[job_name(pod)].append(pod)
    jobs: dict[str, Job] = {}
    for pod in sorted(trace, key=lambda each: each.created):
        name = job_name(pod)
        if name not in jobs:
            queue = fallback if one_queue else pod.queue or fallback
            asked = request_of(members[name]) or _written_request(members[name])
            gang = GangSpec(min_members=len(members[name]), topology=asked)
            application = cmd.AddApplication(
                name,
                queue,
                pod.details.user,
                (pod.details.user,),
                tags={"namespace": pod.details.namespace or queue.rpartition(".")[2]},
                gang=gang if pod.group or asked is not None else None,
            )
            jobs[name] = Job(application, pod.queue or fallback)
        ask = cmd.PutAsk(
            f"pod/{pod.name}",
            name,
            _shape(pod.requests, pod.models, pod.share, pod.details.rules),
            priority=pod.details.priority,
            created=origin + pod.created,
            may_preempt=True,
            max_runtime=pod.max_runtime,
            movable=pod.movable,
        )
        yield Pod(pod.name, ask, pod.runtime, jobs[name])


def _written_request(members: list[TracePod]) -> TopologyRequest | None:
    written = (pod.details.topology for pod in members if pod.details.topology is not None)
    return next(map(TopologyRequest.FromString, written), None)


def job_name(pod: TracePod) -> str:
    return f"gang/{pod.group}" if pod.group else f"pod/{pod.name}"


@cache
def constraints_of(models: tuple[str, ...], share: int, rules: bytes) -> bytes:
    constraints = pb.Constraints(device_claims=[claim_for(share)] if share else [])
    constraints.MergeFromString(rules)
    if models:
        terms = constraints.node_affinity.terms
        for term in terms or [terms.add()]:
            term.labels.add(key=MODEL_LABEL, operator="In", values=models)
    return constraints.SerializeToString()


@cache
def _shape(requests: Amounts, models: tuple[str, ...], share: int, rules: bytes) -> ShapeSpec:
    return ShapeSpec(requests, constraints_of(models, share, rules))
