"""The members of gangs that have ended, for as long as their pods exist."""

from collections import Counter
from collections.abc import Container
from typing import NamedTuple

from moorage_shim.kube.meta import parse_time
from moorage_shim.kube.objects import Pod
from moorage_shim.translate.gangs import TASK_GROUP_NAME
from moorage_shim.translate.pods import ApplicationKey, application_key, bind_time


class _Member(NamedTuple):
    uid: str
    pod_set: str
    controller: str
    created: float
    bound: float
    succeeded: bool


class Finished:
    def __init__(self) -> None:
        #: By application, and then by the pod's key.
        self._members: dict[ApplicationKey, dict[str, _Member]] = {}
        self._applications: dict[str, ApplicationKey] = {}

    def remember(self, pod: Pod) -> bool:
        """Returns whether the pod was of a gang, and so must be forgotten when it is deleted."""
        meta, application = pod.metadata, application_key(pod)
        pod_set = "" if application.group else meta.annotations.get(TASK_GROUP_NAME, "")
        if not (application.group or pod_set):
            return False
        self._applications[meta.key] = application
        self._members.setdefault(application, {})[meta.key] = _Member(
            meta.uid,
            pod_set,
            _controller(pod),
            parse_time(meta.creation_timestamp),
            bind_time(pod),
            pod.did_its_work,
        )
        return True

    def forget(self, key: str) -> None:
        if (application := self._applications.pop(key, None)) is None:
            return
        members = self._members[application]
        del members[key]
        if not members:
            del self._members[application]

    def beside(
        self, pod: Pod, application: ApplicationKey, *, since: float, besides: Container[str]
    ) -> Counter[str]:
        """By pod set, the members that did their work in the same run of the gang as `pod`.

        A gang's name may be used again, as by each Job of a CronJob. No member is bound until the
        others exist, so a pod of another controller is of an earlier run if it was bound before
        this one had made any pod. So is any pod that was bound before `since`.
        """
        members = self._members.get(application, {}).values()
        controller = _controller(pod)
        own = [each.created for each in members if each.controller == controller]
        began = max(since, min([parse_time(pod.metadata.creation_timestamp), *own]))
        return Counter(
            each.pod_set
            for each in members
            if each.succeeded and each.bound >= began and each.uid not in besides
        )


def _controller(pod: Pod) -> str:
    return owner.uid if (owner := pod.metadata.controller) else ""
