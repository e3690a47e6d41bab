"""Kueue's objects as the engine's commands, and a trace's jobs as Workloads in their queues."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

from msgspec import structs

from moorage_api.v1 import constraints_pb2, topology_pb2
from moorage_api.v1 import workloads_pb2 as pb
from moorage_cli.simulate.jobs import constraints_of, job_name
from moorage_cli.simulate.topology import request_of
from moorage_cli.simulate.trace import TracePod
from moorage_cli.simulate.workloads import Member, Submission
from moorage_shim.kube.meta import Meta
from moorage_shim.workloads import fair_sharing, queue_messages
from moorage_shim.workloads.api.queues import Flavor, Level, Topology, TopologySpec
from moorage_shim.workloads.queue_health import cluster_queue_problem, local_queue_problem
from moorage_shim.workloads.view import View


def with_flavors(view: View, names: Iterable[str]) -> View:
    """A file that changes a snapshot's queues need not repeat the snapshot's flavors."""
    return replace(view, flavors={**dict.fromkeys(names, Flavor()), **view.flavors})


def with_topologies(view: View, topologies: Iterable[topology_pb2.Topology]) -> View:
    """Nor need it repeat the snapshot's Topologies."""
    known = {
        each.name: Topology(Meta(each.name), TopologySpec(tuple(map(Level, each.levels))))
        for each in topologies
    }
    return replace(view, topologies={**known, **view.topologies})


def on_topology(view: View, name: str) -> View:
    """A trace's nodes have no labels but its columns, so its Topology is every flavor's."""
    flavors = {
        key: structs.replace(flavor, spec=structs.replace(flavor.spec, topology_name=name))
        for key, flavor in view.flavors.items()
    }
    return replace(view, flavors=flavors, topologies={})


def commands(view: View, known_flavors: Iterable[str] = ()) -> Iterator[pb.WorkloadCommand]:
    for topology in view.topologies.values():
        yield pb.WorkloadCommand(put_topology=queue_messages.topology_message(topology))
    for flavor in view.flavors.values():
        yield pb.WorkloadCommand(put_flavor=queue_messages.flavor_message(flavor))
    for cohort in view.cohorts.values():
        yield pb.WorkloadCommand(put_cohort=queue_messages.cohort_message(cohort))
    whole = with_flavors(view, known_flavors)
    for queue in view.cluster_queues.values():
        held = cluster_queue_problem(queue, whole) is not None
        message = queue_messages.cluster_queue_message(queue, held=held)
        yield pb.WorkloadCommand(put_cluster_queue=message)
    for local in view.local_queues.values():
        yield pb.WorkloadCommand(put_local_queue=fair_sharing.local_queue_message(local))


def submissions(trace: list[TracePod], origin: float, view: View) -> Iterator[Submission]:
    """Each group, and each lone pod, is a Workload. It is created with its last pod."""
    jobs: defaultdict[str, list[TracePod]] = defaultdict(list)
    for pod in sorted(trace, key=lambda each: each.created):
        jobs[job_name(pod)].append(pod)
    destination = cache(lambda queue: _destination(queue, view))
    keys = {queue.metadata.name: key for key, queue in view.local_queues.items()}
    for name, pods in jobs.items():
        queue, blocked = destination(pods[0].queue)
        limits, details = [pod.max_runtime for pod in pods], pods[0].details
        workload = pb.Workload(
            namespace=details.namespace or "trace",
            name=name,
            user=details.user,
            priority=details.priority,
            cluster_queue=queue,
            local_queue=details.local_queue or keys.get(pods[0].queue, pods[0].queue),
            blocked=blocked,
            active=True,
            queue_time=origin + pods[-1].created,
            max_runtime=max(limits) if all(limits) else 0,
        )
        yield Submission(name, workload, _add_pod_sets(workload, pods, origin))


def names_a_queue(pod: TracePod, view: View) -> bool:
    """One of Kueue's, in a replay that has a queue file too."""
    return pod.queue in view.cluster_queues or pod.queue in view.local_queues


def _add_pod_sets(workload: pb.Workload, pods: list[TracePod], origin: float) -> list[Member]:
    """Pods that ask for the same are one pod set."""
    pod_sets: dict[object, pb.WorkloadPodSet] = {}
    members = []
    for pod in pods:
        if (key := (pod.requests, pod.models, pod.share, pod.details)) not in pod_sets:
            pod_sets[key] = workload.pod_sets.add(
                name=f"set-{len(pod_sets) + 1}",
                requests=dict(pod.requests),
                constraints=constraints_pb2.Constraints.FromString(
                    constraints_of(pod.models, pod.share, pod.details.rules)
                ),
            )
            if pod.details.topology is not None:
                pod_sets[key].topology.ParseFromString(pod.details.topology)
                pod_sets[key].topology.SetInParent()
        pod_sets[key].count += 1
        members.append(
            Member(pod.name, pod_sets[key].name, origin + pod.created, pod.runtime, pod.movable)
        )
    if (asked := request_of(pods)) is not None:
        asked.group = "all" if len(pod_sets) > 1 else ""
        for pod_set in pod_sets.values():
            pod_set.topology.CopyFrom(asked)
    return members


def _destination(name: str, view: View) -> tuple[str, str]:
    """The ClusterQueue that a trace's `queue` leads to, and why it admits nothing, if so."""
    if len(view.cluster_queues) == 1:
        [name] = view.cluster_queues
    if name in view.cluster_queues:
        problem = cluster_queue_problem(view.cluster_queues[name], view)
        return name, problem.message if problem else ""
    local = [q for key, q in view.local_queues.items() if name in (key, q.metadata.name)]
    if len(local) == 1:
        problem = local_queue_problem(local[0], view)
        return local[0].spec.cluster_queue, problem.message if problem else ""
    if local:
        return "", f"several LocalQueues are named {name!r}: write NAMESPACE/NAME"
    if not name:
        return "", "it names no queue, and there are several ClusterQueues"
    return "", f"there is no ClusterQueue or LocalQueue {name!r}"
