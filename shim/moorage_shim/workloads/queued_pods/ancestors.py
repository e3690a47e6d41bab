"""A pod's controllers, followed through the kinds that Moorage knows and no others.

Watches do not keep step with each other, and some show only labelled objects. So an owner that is
in none is asked for, once, before the pod is taken to have no queue.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import ForbiddenError, NotFoundError
from moorage_shim.kube.meta import Kind, Meta, Object, OwnerReference
from moorage_shim.kube.watch import pages
from moorage_shim.owners import MAX_DEPTH, MAX_NAME
from moorage_shim.work_queue import WorkQueue
from moorage_shim.workloads.kinds import POD_OWNERS

WORKERS = 8
MAX_REMEMBERED = 10_000
_NAMED_BY_LABEL = [kind for kind in POD_OWNERS if kind.NAME_LABEL]


class Source(NamedTuple):
    kind: str
    api: Kind
    objects: Mapping[str, Object]


class Ancestor(NamedTuple):
    api: Kind
    meta: Meta
    #: As a watch has it. None if it was looked up.
    watched: Object | None


class Chain(NamedTuple):
    #: The nearest first.
    found: list[Ancestor]
    #: The references that were met, the last of which may be to any kind.
    references: list[OwnerReference]
    #: The last reference is being looked up.
    unseen: bool = False
    #: The last reference is to an object that no longer exists.
    broken: bool = False


class _Question(NamedTuple):
    api: Kind
    namespace: str
    name: str
    #: Of the owner or, if it is known only by name, of the pod's controller or the pod.
    uid: str


class Ancestors:
    """`answered` gets the UID of each pod whose chain is no longer unseen."""

    def __init__(
        self, client: KubeClient, sources: Iterable[Source], answered: Callable[[str], None]
    ) -> None:
        self._client, self._answered = client, answered
        self._sources = {(_group(one.api.api_version), one.kind): one for one in sources}
        self._answers: dict[_Question, Meta | None] = {}
        self._askers: dict[_Question, set[str]] = {}
        self.lookups: WorkQueue[_Question] = WorkQueue(self._look_up, WORKERS)

    def of(self, pod: Meta, *, ask: bool) -> Chain:
        """An owner that a label names comes on top, wherever the controllers lead."""
        chain = self._follow(pod, pod.controller, Chain([], []), ask=ask)
        if chain.unseen or not (named := _by_label(pod)):
            return chain
        return self._follow(pod, named, chain, ask=ask)

    def _follow(self, pod: Meta, above: OwnerReference | None, chain: Chain, *, ask: bool) -> Chain:
        for _ in range(MAX_DEPTH):
            if above is None:
                break
            chain.references.append(above)
            if not (source := self._sources.get((_group(above.api_version), above.kind))):
                break
            seen = source.objects.get(f"{pod.namespace}/{above.name}")
            meta = seen.metadata if seen else None
            if not meta or above.uid not in ("", meta.uid):
                uid, seen = above.uid or chain.references[0].uid or pod.uid, None
                question = _Question(source.api, pod.namespace, above.name[:MAX_NAME], uid)
                if ask and question not in self._answers:
                    self._askers.setdefault(question, set()).add(pod.uid)
                    self.lookups.add(question)
                    return chain._replace(unseen=True)
                meta = self._answers.get(question)
            if not meta or above.uid not in ("", meta.uid):
                return chain._replace(broken=True)
            chain.found.append(Ancestor(source.api, meta, seen))
            above = meta.controller
        return chain

    def forget(self, api: Kind, meta: Meta) -> None:
        """A watch has shown a change, so an earlier answer is out of date."""
        self._answers.pop(_Question(api, meta.namespace, meta.name, meta.uid), None)

    async def _look_up(self, question: _Question) -> None:
        if question not in self._askers:
            return
        api, namespace, name, _ = question
        found = None
        # No object has a name that a selector cannot hold.
        if not set(name) & set(",=\\/%") and name.strip("."):
            with suppress(NotFoundError, ForbiddenError):
                query = {"fieldSelector": f"metadata.name={name}"}
                async for page in pages(self._client, api.path(namespace), query):
                    for item in page.items or ():
                        found = msgspec.json.decode(item, type=Object).metadata
        if len(self._answers) >= MAX_REMEMBERED:
            del self._answers[next(iter(self._answers))]
        self._answers[question] = found and msgspec.structs.replace(found, annotations={})
        for uid in self._askers.pop(question):
            self._answered(uid)


def _by_label(pod: Meta) -> OwnerReference | None:
    for kind in _NAMED_BY_LABEL:
        if name := pod.labels.get(kind.NAME_LABEL):
            return OwnerReference(kind.API.api_version, kind.KIND, name)
    return None


def _group(api_version: str) -> str:
    return api_version.rpartition("/")[0]
