"""Checks a gang's minimum before its members are bound, since the watch on it may be behind."""

from collections.abc import Callable
from typing import NamedTuple

from moorage_shim.groups import Groups, Source
from moorage_shim.kube.errors import KubeError
from moorage_shim.translate.pod_groups import GroupRef
from moorage_shim.work_queue import WorkQueue

READERS = 16


class Assumption(NamedTuple):
    """The minimum by which the core placed a pod."""

    group: GroupRef
    minimum: int


class _Check(NamedTuple):
    assumed: Assumption
    on_true: Callable[[], None]
    on_false: Callable[[str], None]


class GroupChecks:
    """One read answers all the checks that were asked for before it began."""

    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        self._checks: dict[Source, list[_Check]] = {}
        self._queue = WorkQueue(self._read, READERS)

    async def run(self) -> None:
        await self._queue.run()

    def check(
        self, assumed: Assumption, on_true: Callable[[], None], on_false: Callable[[str], None]
    ) -> None:
        """`on_false` gets the cause if the read failed, and nothing if the group has changed."""
        source = assumed.group.source
        self._checks.setdefault(source, []).append(_Check(assumed, on_true, on_false))
        self._queue.add(source)

    async def _read(self, source: Source) -> None:
        checks, group, failure = self._checks.pop(source), None, ""
        try:
            group = await self._groups.read(source)
        except KubeError as error:
            failure = f"cannot read {checks[0].assumed.group}: {error}"
        for (ref, minimum), on_true, on_false in checks:
            if group and group.minimum(ref.part) == minimum:
                on_true()
            else:
                on_false(failure)
