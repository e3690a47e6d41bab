"""The one tree that holds the queue file's queues, the cohorts and the ClusterQueues."""

from collections.abc import Hashable, Iterator

from moorage_core.cluster.tables import Table
from moorage_core.model import Application, Partition, Queue, Resource
from moorage_core.model.resource import Pairs


class Queues:
    def __init__(self, partition: Partition) -> None:
        self._by_path = partition.queues
        self._by_path["root"] = partition.root
        self.ends: Table[Hashable] = Table()  # of the charges that have a run-time limit, by queue
        self._numbers: dict[Queue, int] = {}
        self._numbered: list[Queue] = []
        self._vacant: list[int] = []

    def create(self, parent: Queue, name: str, *, is_leaf: bool, external: bool = False) -> Queue:
        queue = Queue(name, f"{parent.path}.{name}", parent, is_leaf, external=external)
        parent.children[name] = self._by_path[queue.path] = queue
        return queue

    def delete(self, queue: Queue) -> None:
        assert queue.parent is not None
        del queue.parent.children[queue.name], self._by_path[queue.path]
        if queue in self._numbers:
            self._vacant.append(self._numbers.pop(queue))

    def prune(self, queue: Queue) -> None:
        """Remove an empty dynamic or draining queue, and then its ancestors likewise."""
        while queue.parent is not None and not (queue.applications or queue.children):
            stays = queue.external or (queue.config is not None and not queue.draining)
            if stays or self._by_path.get(queue.path) is not queue:
                return
            self.delete(queue)
            queue = queue.parent

    @staticmethod
    def move(app: Application, queue: Queue) -> None:
        """The caller moves its charges."""
        del app.queue.applications[app.id]
        app.queue, queue.applications[app.id] = queue, app

    def renumber(self, old: Queue, new: Queue) -> None:
        """The new queue takes over the old one's charges."""
        if old in self._numbers:
            self._numbers[new] = number = self._numbers.pop(old)
            self._numbered[number] = new

    def expect_end(self, key: Hashable, end: float, queue: Queue, amounts: Pairs) -> None:
        if queue not in self._numbers:
            if not self._vacant:
                self._vacant.append(len(self._numbered))
                self._numbered.append(queue)
            self._numbers[queue] = number = self._vacant.pop()
            self._numbered[number] = queue
        self.ends.put(key, amounts, end, self._numbers[queue])

    def ended_by(self, date: float) -> Iterator[tuple[Queue, Resource]]:
        """The quota that declared limits free by then, in each leaf."""
        for number, amounts in self.ends.totals(date, len(self._numbered)):
            yield self._numbered[number], amounts
