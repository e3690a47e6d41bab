"""Drives a core over moorage.v1, standing in for the shim."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager

import anyio

from moorage_api.client import Session, connect
from moorage_api.tls import TlsFiles
from moorage_api.v1 import constraints_pb2 as rules
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_cli.bench.driver import Driver, Send, batches
from moorage_cli.bench.ledger import BenchError, Ledger
from moorage_cli.bench.workload import (
    APP_LABEL,
    HOST_LABEL,
    ZONE_LABEL,
    App,
    Node,
    Options,
    Pod,
    queue_file,
)


@asynccontextmanager
async def drive_core(
    address: str, tls: TlsFiles | None, ledger: Ledger, options: Options, pid: int | None
) -> AsyncIterator[Driver]:
    async with connect(address, "bench", tls=tls) as session, anyio.create_task_group() as tasks:
        driver = CoreDriver(ledger, pid, session)
        tasks.start_soon(driver.listen)
        await session.send([pb.Command(set_config=pb.SetConfig(text=queue_file(options)))])
        await session.send(map(_node, ledger.nodes.values()))
        await session.complete_snapshot()
        yield driver
        tasks.cancel_scope.cancel()


class CoreDriver(Driver):
    def __init__(self, ledger: Ledger, pid: int | None, session: Session) -> None:
        super().__init__(ledger, pid)
        self._session = session
        self._shapes: dict[tuple[int, int, str], int] = {}

    async def add_apps(self, apps: Sequence[App]) -> None:
        await self._session.send(map(_application, apps))
        await self.ledger.until_accepted(len(apps))

    def stage(self, pods: Sequence[Pod]) -> Send:
        staged = [pb.CommandBatch(commands=self._asks(batch)) for batch in batches(pods)]

        async def send() -> None:
            for batch in staged:
                await self._session.send_batch(batch)

        return send

    async def finish(self, pods: Sequence[Pod]) -> None:
        for pod in pods:
            self.ledger.left(pod.name)
        await self._session.send(
            pb.Command(release_ask=pb.ReleaseAsk(key=pod.name)) for pod in pods
        )

    async def listen(self) -> None:
        async with anyio.create_task_group() as releases:
            while True:
                if victims := self._record(await self._session.receive()):
                    releases.start_soon(self.finish, victims)

    def _record(self, batch: pb.DecisionBatch) -> list[Pod]:
        """Gives the pods that are to be evicted."""
        ledger, victims = self.ledger, []
        for decision in batch.decisions:
            match decision.WhichOneof("kind"):
                case "binding":
                    ledger.placed(decision.binding.key, decision.binding.node)
                case "waiting" if decision.waiting.reason == pb.WAIT_REASON_NO_NODE:
                    ledger.refused(ledger.pods[decision.waiting.keys[0]].app.name)
                case "application" if decision.application.state == "New":
                    ledger.accepted(1)
                case "eviction":
                    victims.append(ledger.pods[decision.eviction.key])
                case "rejection":
                    refusal = decision.rejection
                    raise BenchError(f"the core refused {refusal.id}: {refusal.cause}")
        return victims

    def _asks(self, pods: Sequence[Pod]) -> Iterator[pb.Command]:
        for pod in pods:
            shape = (pod.cpu, pod.memory, pod.app.name if pod.apart else "")
            if shape not in self._shapes:
                self._shapes[shape] = len(self._shapes) + 1
                yield _shape(self._shapes[shape], pod)
            ask = pb.Ask(
                key=pod.name,
                application=pod.app.name,
                shape=self._shapes[shape],
                priority=pod.priority,
                may_preempt=True,
                namespace="default",
                name=pod.name,
                labels={APP_LABEL: pod.app.name},
            )
            yield pb.Command(put_ask=ask)


def _node(node: Node) -> pb.Command:
    capacity = {"cpu": node.cpu, "memory": node.memory}
    return pb.Command(add_node=pb.Node(name=node.name, capacity=capacity, labels=node.labels))


def _application(app: App) -> pb.Command:
    gang = pb.Gang(min_members=app.gang) if app.gang else None
    return pb.Command(
        add_application=pb.Application(id=app.name, queue=app.queue, user="bench", gang=gang)
    )


def _shape(id: int, pod: Pod) -> pb.Command:
    shape = pb.Shape(id=id, requests={"cpu": pod.cpu, "memory": pod.memory})
    if pod.apart:
        same_app = rules.Requirement(key=APP_LABEL, operator="In", values=[pod.app.name])
        peers = rules.LabelSelector(requirements=[same_app])
        shape.constraints.pod_anti_affinity.add(
            topology_key=HOST_LABEL, selector=peers, namespaces=["default"]
        )
        shape.constraints.spread.add(topology_key=ZONE_LABEL, selector=peers, max_skew=1)
    return pb.Command(define_shape=shape)
