"""The names that people know applications and queues by, and searching for them."""

import re

from msgspec import Struct

from moorage_core.model import Application, Ask, OwnerName, Queue

MAX_WORDS = 8
JOB_LABELS = ("batch.kubernetes.io/job-name", "jobset.sigs.k8s.io/jobset-name")
_SHORT_KINDS = {"deploy": "deployment", "sts": "statefulset", "cj": "cronjob", "po": "pod"}
_SHORT_KINDS |= {"ds": "daemonset", "rs": "replicaset", "wl": "workload"}
_QUEUE_KINDS = {"cq": "ClusterQueue", "cohort": "cohort"}


class JobName(Struct):
    """What a link to an application needs."""

    id: str
    name: str
    owner_kind: str
    owner: str
    queue_name: str


def job_name(app: Application) -> JobName:
    return JobName(app.id, name_of(app), *owner_of(app), queue_name(app.queue))


def name_of(app: Application) -> str:
    return app.name or app.id


def owner_of(app: Application) -> OwnerName:
    """A Workload goes by its job's name, and a queued pod by its Deployment's."""
    return app.owners[-1] if app.owners else OwnerName(app.kind, name_of(app))


def is_shown(queue: Queue) -> bool:
    """Workloads whose LocalQueue does not exist are kept in a ClusterQueue with no name."""
    return queue.name != "cq="


def queue_title(path: str) -> str:
    """For a sentence: `ClusterQueue lab`, `cohort research`, or else the path."""
    kind, _, name = path.rpartition(".")[2].partition("=")
    return f"{_QUEUE_KINDS[kind]} {name.replace('_dot_', '.')}" if name else path


def queue_name(queue: Queue) -> str:
    """A ClusterQueue's or cohort's own name. For any other queue, its path."""
    if not is_shown(queue):
        return "<none>"
    _, is_external, name = queue.name.partition("=")
    return name.replace("_dot_", ".") if is_external else queue.path


def singular(kind: str) -> str:
    """From a kind as kubectl prints or takes it: `job`, `jobs`, `job.batch` or `deploy`."""
    kind = kind.lower().partition(".")[0]
    return _SHORT_KINDS.get(kind, kind.removesuffix("s"))


def tidied(name: str) -> str:
    """Without the spaces that come along when a name is pasted."""
    return "/".join(part.strip() for part in name.split("/"))


class Search:
    """Words that must all be found. Before a slash may stand a kind, a namespace, or both."""

    def __init__(self, text: str) -> None:
        words = re.split(r"\s+", tidied(text).casefold(), maxsplit=MAX_WORDS)
        self._words = [_spellings(word) for word in words if word]
        self._tails = [each[0].rpartition("/")[2] for each in self._words]

    def __bool__(self) -> bool:
        return bool(self._words)

    def finds(self, text: str) -> bool:
        text = text.casefold()
        return all(written in text or as_kind in text for written, as_kind in self._words)

    def finds_application(self, app: Application) -> bool:
        return self.finds(_text_of(app))

    def finds_pod(self, ask: Ask) -> bool:
        """By its own name or its Job's, together with its application's."""
        name, labels = ask.name or ask.key, ask.labels
        if not any(tail in name for tail in self._tails):
            return False
        jobs = (_forms("job", labels.namespace, labels.values.get(key, "")) for key in JOB_LABELS)
        above = _text_of(ask.app) if ask.app else ""
        return self.finds("\n".join((_forms("pod", labels.namespace, name), *jobs, above)))

    def finds_held_pod(self, ask: Ask) -> bool:
        """Its owner is not known, so any kind will do: a pod is named after its owner."""
        name = f"{ask.labels.namespace}/{ask.name}"
        return all(tail in name for tail in self._tails)

    def finds_pod_named(self, name: str) -> bool:
        namespace, _, bare = name.rpartition("/")
        return self._tails[-1] == bare and self.finds(_forms("pod", namespace, bare))


def _spellings(word: str) -> tuple[str, str]:
    kind, slash, rest = word.partition("/")
    return word, f"{singular(kind)}/{rest}" if slash else word


def _text_of(app: Application) -> str:
    names = ((app.kind, app.name), *app.owners)
    forms = (_forms(kind, *name.rpartition("/")[::2]) for kind, name in names)
    in_namespace = f"{app.tags.get('namespace', '')}/{app.id}"
    return "\n".join((in_namespace, app.user, *forms))


def _forms(kind: str, namespace: str, name: str) -> str:
    return f"{kind}/{name}\n{kind}/{namespace}/{name}" if name else ""
