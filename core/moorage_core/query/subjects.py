"""Finds what a name means: a queue, an application or a pod."""

from moorage_api.v1 import query_pb2 as pb
from moorage_core.engine import Engine
from moorage_core.engine.scheduler import Scheduler
from moorage_core.model import Application, Ask, Queue
from moorage_core.query.errors import BadQuery, NotFound
from moorage_core.query.history import Event, History, pod_name
from moorage_core.query.lookup import schedulers
from moorage_core.query.names import JOB_LABELS, name_of, owner_of, queue_name, singular, tidied
from moorage_core.query.slices import Sliced, batches
from moorage_core.query.waits import is_waiting

Subject = Queue | Application | Ask | Event  # an event stands for an application that was refused

_OWNERS = "job jobset cronjob workload deployment replicaset statefulset daemonset"
_KINDS = dict.fromkeys(("application", "app", *_OWNERS.split()), "application")
_KINDS |= {"pod": "pod", "queue": "queue"}
_MOST_CHOICES = 5
_LONGEST_NAME = 1000


def find_subject(
    engine: Engine, history: History, request: pb.ExplainRequest
) -> Sliced[tuple[Scheduler, Subject]]:
    """A whole name or ID wins. Failing that, the namespace may be left out."""
    name, kind = request.name, _kind(request.kind)
    if request.kind and not kind:
        raise BadQuery(f"the kinds are pod, application and queue, not {request.kind[:40]!r}")
    chosen = schedulers(engine, request.partition)
    found = [(s, each) for s in chosen for each in _by_id(s, history, name, kind)[:1]]
    if not found and name != tidied(name):
        tidy = pb.ExplainRequest(name=tidied(name), kind=request.kind, partition=request.partition)
        return (yield from find_subject(engine, history, tidy))
    for s in chosen if 0 < len(name) <= _LONGEST_NAME and not found else ():
        found += [(s, each) for each in (yield from _by_name(s, name, kind))]
    found = [each for each in found if _is_a(request.kind, each[1])] or found
    prefix, _, rest = name.partition("/")
    if not found and not kind and rest and _kind(prefix):
        as_in_kubectl = pb.ExplainRequest(name=rest, kind=prefix, partition=request.partition)
        return (yield from find_subject(engine, history, as_in_kubectl))
    for s in chosen if not found and not kind and 0 < len(rest) <= _LONGEST_NAME else ():
        # The core has no list of the kinds that own Workloads.
        named = yield from _applications(s, rest)
        found += [(s, each) for each in named if _is_a(prefix, each)]
    if not (found := _one_for_each_owner(found)):
        raise NotFound(f"the core knows no {kind or 'pod, application or queue'} {name[:300]!r}")
    if len(found) > 1:
        several = len({s for s, _ in found}) > 1
        choices = (
            repr(_name(each)[:300]) + f" with --partition {s.partition.name}" * several
            for s, each in found[:_MOST_CHOICES]
        )
        more = ", and more" if len(found) > _MOST_CHOICES else ""
        raise BadQuery(f"{name[:300]!r} is ambiguous: choose from {', '.join(choices)}{more}")
    return found[0]


def _kind(word: str) -> str:
    """As kubectl prints or takes it: `job`, `jobs` or `job.batch`."""
    return _KINDS.get(singular(word), "")


def _is_a(word: str, subject: Subject) -> bool:
    """A Deployment and a Job may have the same name."""
    if not isinstance(subject, Application):
        return False
    kinds = (subject.kind, *(owner.kind for owner in subject.owners))
    return singular(word) in map(str.lower, filter(None, kinds))


def _one_for_each_owner(found: list[tuple[Scheduler, Subject]]) -> list[tuple[Scheduler, Subject]]:
    """Of several Workloads: one that waits if any does, or else the newest, live ones first."""
    apps = [(s, each) for s, each in found if isinstance(each, Application) and each.owners]
    if len(apps) < len(found):
        return found
    apps.sort(key=lambda pair: (is_waiting(*pair), pair[1].active, pair[1].created))
    return list({(s, owner_of(app)): (s, app) for s, app in apps}.values())


def _by_id(s: Scheduler, history: History, name: str, kind: str) -> list[Subject]:
    partition = s.partition
    candidates: list[tuple[str, Subject | None]] = [
        ("queue", partition.queues.get(name.lower())),
        ("application", partition.applications.get(name)),
        ("pod", partition.asks.get(name)),
        ("application", history.rejected.get((partition.name, name))),
        ("application", partition.finished.get(name)),
    ]
    return [each for what, each in candidates if each is not None and kind in ("", what)]


def _by_name(s: Scheduler, name: str, kind: str) -> Sliced[list[Subject]]:
    """What the first kind of thing that answers to the name has to offer."""
    searches = (("pod", _pods), ("application", _applications), ("application", _jobs_pods))
    for what, search in searches:
        if kind in ("", what) and (found := (yield from search(s, name))):
            return found
    endings = (f".{name.lower()}", f"={name.lower()}")
    queues = s.partition.queues.values() if kind in ("", "queue") else ()
    if leaves := [queue for queue in queues if queue.is_leaf and queue_name(queue) == name]:
        return [*leaves]  # a ClusterQueue's name is its whole name, as in the listings' filter
    return [queue for queue in queues if queue.path.endswith(endings) or queue_name(queue) == name]


def _pods(s: Scheduler, name: str) -> Sliced[list[Subject]]:
    spellings = (name, name.rpartition("/")[2])
    found: list[Subject] = []
    for asks in batches(s.partition.asks.values(), 2000):
        named = (ask for ask in asks if ask.name in spellings)
        found += (ask for ask in named if name in (ask.name, pod_name(ask)))
        yield
    return found


def _applications(s: Scheduler, name: str) -> Sliced[list[Subject]]:
    """By its own name, by its Workload's, or by that of the job that the Workload stands for."""
    namespace, _, bare = name.rpartition("/")
    found: list[Subject] = []
    for known in (s.partition.applications, s.partition.finished):
        for apps in batches(() if found else known.values(), 500):
            for app in apps:
                home, _, own = name_of(app).rpartition("/")
                named = own == bare or any(each.name == f"{home}/{bare}" for each in app.owners)
                if named and namespace in ("", home, app.tags.get("namespace")):
                    found.append(app)
            yield
    return found


def _jobs_pods(s: Scheduler, name: str) -> Sliced[list[Subject]]:
    """A job that is no application of its own is told by one pod: one that waits, if any does."""
    namespace, _, bare = name.rpartition("/")
    chosen: dict[str, Ask] = {}
    for asks in batches(s.partition.asks.values(), 1000):
        for ask in asks:
            home, labels = ask.labels.namespace, ask.labels.values
            if namespace in ("", home) and bare in map(labels.get, JOB_LABELS):
                known = chosen.setdefault(home, ask)
                chosen[home] = ask if known.binding and not ask.binding else known
        yield
    return list(chosen.values())


def _name(subject: Subject) -> str:
    if isinstance(subject, Queue):
        return subject.path
    if isinstance(subject, Ask):
        return pod_name(subject)
    if isinstance(subject, Application):
        return f"{subject.kind.lower()}/{subject.name}" if _kind(subject.kind) else name_of(subject)
    return subject.application
