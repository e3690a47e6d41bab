"""Finds what a name means: a queue, an application or a pod."""

from moorage_api.v1 import query_pb2 as pb
from moorage_core.engine import Engine
from moorage_core.engine.scheduler import Scheduler
from moorage_core.engine.views.errors import BadQuery, NotFound
from moorage_core.engine.views.history import Event, History, pod_name
from moorage_core.engine.views.lookup import schedulers
from moorage_core.engine.views.slices import Sliced, batches
from moorage_core.model import Application, Ask, Queue

Subject = Queue | Application | Ask | Event
"""An event stands for an application that was refused."""

_KINDS = {"pod": "pod", "queue": "queue"} | dict.fromkeys(
    ("application", "app", "job", "jobset", "workload"), "application"
)
_MOST_CHOICES = 5


def find_subject(
    engine: Engine, history: History, request: pb.ExplainRequest
) -> Sliced[tuple[Scheduler, Subject]]:
    """A whole name or ID wins. Failing that, the namespace may be left out."""
    name, kind = request.name, _KINDS.get(request.kind.lower(), "")
    if request.kind and not kind:
        raise BadQuery(f"the kinds are pod, application and queue, not {request.kind[:40]!r}")
    chosen = schedulers(engine, request.partition)
    found = [(s, each) for s in chosen for each in _by_id(s, history, name, kind)[:1]]
    for s in chosen if name and not found else ():
        found += [(s, each) for each in (yield from _by_name(s, name, kind))]
    prefix, _, rest = name.partition("/")
    if not found and not kind and rest and prefix.lower() in _KINDS:
        as_in_kubectl = pb.ExplainRequest(name=rest, kind=prefix, partition=request.partition)
        return (yield from find_subject(engine, history, as_in_kubectl))
    if not found:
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
    partition, bare = s.partition, name.rpartition("/")[2]
    found: list[Subject] = []
    if kind in ("", "pod"):
        for asks in batches(partition.asks.values(), 2000):
            named = (ask for ask in asks if ask.name == bare or ask.name == name)
            found += (ask for ask in named if name in (ask.name, pod_name(ask)))
            yield
    for known in (partition.applications, partition.finished):
        for apps in (
            batches(known.values(), 1000) if kind in ("", "application") and not found else ()
        ):
            found += (app for app in apps if _answers_to(app.id, name))
            yield
    if kind in ("", "queue") and not found:
        found += (q for q in partition.queues.values() if q.path.endswith(f".{name.lower()}"))
    return found


def _answers_to(application: str, name: str) -> bool:
    """`a/job/b` answers to `b`, `job/b` and `a/b`."""
    if not application.endswith(name.rpartition("/")[2]):
        return False
    parts = application.split("/")
    return application.endswith(f"/{name}") or name == f"{parts[0]}/{parts[-1]}"


def _name(subject: Subject) -> str:
    if isinstance(subject, Queue):
        return subject.path
    if isinstance(subject, Ask):
        return pod_name(subject)
    return subject.id if isinstance(subject, Application) else subject.application
