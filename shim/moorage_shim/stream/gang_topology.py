"""What a PodGroup or a task group asks of the topology: its own annotations, and its members'."""

from collections.abc import Container
from typing import NamedTuple

from moorage_api.v1.topology_pb2 import TopologyRequest
from moorage_shim.kube.meta import Meta
from moorage_shim.translate import topology
from moorage_shim.translate.gangs import TASK_GROUP_NAME, Gang
from moorage_shim.translate.topology import Notes
from moorage_shim.translate.yunikorn import AnnotationError


class Said(NamedTuple):
    member: Meta
    notes: Notes


class MembersRequests:
    """One member speaks for its pod set, so a launcher needs no annotation of its own."""

    def __init__(self) -> None:
        self._said: dict[str, Said] = {}

    def applied(
        self, gang: Gang | None, own: Notes, said: Said, live: Container[str]
    ) -> Gang | None:
        """`own` is the PodGroup's, and a `gang` of None is one with a minimum of 1.

        Raises `AnnotationError` if the member's annotations are malformed, or disagree.
        """
        if not (gang and gang.pod_sets):
            minimum = gang.min_members if gang else 1
            asked = self._asked("", minimum, own, said, live)
            return gang if asked is None else Gang(min_members=minimum, topology=asked)
        if not (said.notes or self._said):
            return gang
        name = said.member.annotations.get(TASK_GROUP_NAME)
        if said.notes and all(each.name != name for each in gang.pod_sets):
            raise AnnotationError(f"it asks for a topology, but {TASK_GROUP_NAME} names no group")
        pod_sets = (
            each._replace(topology=self._asked(each.name, each.members, each.notes, said, live))
            if each.name == name
            else each
            for each in gang.pod_sets
        )
        return gang._replace(pod_sets=tuple(pod_sets))

    def _asked(
        self, pod_set: str, count: int, own: Notes, said: Said, live: Container[str]
    ) -> TopologyRequest | None:
        before = self._said.get(pod_set)
        if before and before.member.uid != said.member.uid:
            if said.notes in ({}, before.notes):
                said = before
            elif before.member.uid in live:
                cause = f"its topology annotations differ from those of {before.member.name}"
                raise AnnotationError(cause)
        asked = topology.asked_by(topology.merged(own, said.notes, "its group"), count)
        if said.notes:
            self._said[pod_set] = said
        else:
            self._said.pop(pod_set, None)
        return asked
