"""The order's unschedulable branches, filed by what requeues them. They are free until it does.

A *source* requeues all that wait for it. A *waitlist* calls back only those that it could help.
"""

from collections.abc import Hashable, Iterable
from itertools import islice
from typing import Protocol

from moorage_core.model import Blocker, Resource
from moorage_core.pending.lanes import Branch, Entry
from moorage_core.pending.waitlist import Need, Waitlist
from moorage_core.quota.policy import SortKey


class Watcher(Protocol):
    def awaited(self, source: Hashable) -> None:
        """Something now waits for the source."""

    def abandoned(self, source: Hashable) -> None:
        """Nothing waits for it any more."""


class Blocked:
    def __init__(self, watcher: Watcher, stale: dict[Entry, None]) -> None:
        """A branch whose rank has changed goes into `stale`."""
        self._watcher, self._stale = watcher, stale
        self._waiters: dict[Hashable, dict[Branch | Waitlist, None]] = {}  # by source
        self._waitlists: dict[Hashable, Waitlist] = {}  # by the kind of need
        self.listed: dict[Branch, list[Waitlist]] = {}
        self.due: dict[Waitlist, None] = {}  # who is first on these may have changed

    def add(self, branch: Branch, why: Blocker, sources: Iterable[Hashable]) -> None:
        self._unlist(branch)
        branch.blocker, self._stale[branch] = why, None
        self._await(branch, sources)

    def put_on_waitlist(self, bucket: Branch, need: Need) -> None:
        """Its lanes must have been ranked."""
        waitlist = self._waitlists.get(need.kind) or Waitlist(need.kind)
        waitlist.add(bucket, need, bucket.heap[0][0])
        self.listed.setdefault(bucket, []).append(waitlist)
        if len(waitlist) == 1:
            self._waitlists[need.kind] = waitlist
            self._await(waitlist, need.sources())

    def requeue(self, source: Hashable, most: Resource | None = None) -> None:
        """`most` is the largest pod that has gained a slot, if room is what has changed."""
        if source in self._waiters:
            for waiter in list(self._waiters[source]):
                if isinstance(waiter, Branch):
                    self.reopen(waiter)
                elif waiter:
                    waiter.renew(most)
                    self.due[waiter] = None
                    self._await(waiter, waiter.sample.sources())

    def reopen(self, branch: Branch) -> None:
        if branch.blocker is not None:
            branch.blocker = branch.least = self._stale[branch] = None
            branch.borrowing, branch.quota = 0, {}
            self._await(branch, ())
            self._unlist(branch)
            self.requeue(branch)  # a strict queue waits for its head

    def call_next(self) -> Iterable[Branch]:
        """A due waitlist's firsts compete in the order, but stay unschedulable until their turn.

        Returns the one for which it has just found hope, if any.
        """
        waitlist = self.due.popitem()[0]
        before, waitlist.called = waitlist.called, waitlist.firsts()
        for bucket in before:
            if bucket not in waitlist.called:
                bucket.calls, self._stale[bucket] = bucket.calls - 1, None
        for bucket in waitlist.called:
            if bucket not in before:
                bucket.calls, self._stale[bucket] = bucket.calls + 1, None
                bucket.borrowing, bucket.quota = bucket.least() if bucket.least else (0, {})
        return islice(waitlist.called, 1)

    def answer(self, bucket: Branch, has_hope: bool) -> None:
        """Its turn has come, but those before it may have taken what it was called for."""
        for waitlist in self.listed[bucket]:
            if bucket in waitlist.called:
                self.due[waitlist] = None
                if has_hope or waitlist.has_hope_for(bucket):
                    self.reopen(bucket)
                    return

    def rank(self, branch: Entry) -> SortKey | None:
        """An unschedulable branch has one only while it is called."""
        assert isinstance(branch, Branch)
        for waitlist in self.listed.get(branch, ()) if branch.heap else ():
            if waitlist.move(branch, branch.heap[0][0]):
                self.due[waitlist] = None
        return branch.rank() if branch.calls else None

    def _await(self, waiter: Branch | Waitlist, sources: Iterable[Hashable]) -> None:
        """In place of those that it has awaited so far."""
        before, waiter.sources = waiter.sources, tuple(dict.fromkeys(sources))
        if before == waiter.sources:
            return
        for source in waiter.sources:
            if source not in self._waiters:
                self._waiters[source] = {}
                self._watcher.awaited(source)
            self._waiters[source][waiter] = None
        for source in before:
            if source not in waiter.sources:
                del self._waiters[source][waiter]
                if not self._waiters[source]:
                    del self._waiters[source]
                    self._watcher.abandoned(source)

    def _unlist(self, bucket: Branch) -> None:
        for waitlist in self.listed.pop(bucket, ()):
            waitlist.remove(bucket)
            if bucket in waitlist.called:
                del waitlist.called[bucket]
                self.due[waitlist] = None
            if not waitlist:
                del self._waitlists[waitlist.kind]
                self._await(waitlist, ())
        bucket.calls = 0
