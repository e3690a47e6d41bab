"""Measures how soon a standby binds a pod after its leader gets SIGTERM, and after SIGKILL.

    python benchmarks/failover.py --nodes 5000 --pods 50000

It starts a throwaway control plane and two replicas. The clock runs from the signal until a pod
that was created just after it is bound. The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import json
import signal
import sys
import time

from moorage_cli.cluster.api import Api
from moorage_cli.cluster.control_plane import ControlPlane
from moorage_cli.cluster.objects import node, pod
from moorage_cli.cluster.programs import ANY_PORTS, Program

MARGIN_SECONDS = 2
PODS_PER_APPLICATION = 100
PATIENCE_SECONDS = 600


class Replica:
    def __init__(self, plane: ControlPlane, name: str, lease: int) -> None:
        self.core = Program("core", *ANY_PORTS, log=plane.directory / f"{name}-core.log")
        self.shim = Program(
            "shim",
            f"--core={self.core.wait_until_ready().grpc_address}",
            f"--kubeconfig={plane.kubeconfig}",
            "--leader-elect",
            f"--lease-seconds={lease}",
            log=plane.directory / f"{name}-shim.log",
        )
        self.shim.wait_for(lambda: self.shim.events("snapshot sent"), PATIENCE_SECONDS)

    def kill(self) -> None:
        self.shim.kill()
        self.core.kill()


async def fill(api: Api, nodes: int, pods: int) -> None:
    cpus = pods // nodes + 4
    await api.create_all(node(f"node-{i}", cpu=cpus, memory="1Ti") for i in range(nodes))
    await api.create_all(
        pod(
            f"pod-{i}",
            labels={"applicationId": f"app-{i // PODS_PER_APPLICATION}"},
            nodeName=f"node-{i % nodes}",
        )
        for i in range(pods)
    )


async def place_probe(api: Api, name: str) -> None:
    await api.create(pod(name))
    async with asyncio.timeout(PATIENCE_SECONDS):
        while "nodeName" not in (await api.get("Pod", name) or {}).get("spec", {}):
            await asyncio.sleep(0.02)


async def measure(plane: ControlPlane, args: argparse.Namespace) -> dict[str, float]:
    seconds = {}
    async with plane.api() as api:
        print(f"creating {args.nodes} nodes and {args.pods} bound pods", file=sys.stderr)
        await fill(api, args.nodes, args.pods)
        replicas = [Replica(plane, "first", args.lease_seconds)]
        try:
            for stop in (signal.SIGTERM, signal.SIGKILL):
                print(f"starting a standby for {stop.name}", file=sys.stderr)
                await place_probe(api, f"before-{stop.name.lower()}")
                replicas.append(Replica(plane, stop.name, args.lease_seconds))
                started = time.monotonic()
                replicas[0].shim.send_signal(stop)
                await asyncio.sleep(0.1)  # or the old leader might still bind the probe itself
                await place_probe(api, f"after-{stop.name.lower()}")
                seconds[stop.name] = round(time.monotonic() - started, 2)
                if not replicas[1].shim.events("leading"):
                    sys.exit("the old leader bound the probe, so nothing was measured")
                replicas.pop(0).kill()
        finally:
            for replica in replicas:
                replica.kill()
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=50_000)
    parser.add_argument("--lease-seconds", type=int, default=15)
    args = parser.parse_args()
    with ControlPlane() as plane:
        seconds = asyncio.run(measure(plane, args))
    targets = {"SIGTERM": MARGIN_SECONDS, "SIGKILL": args.lease_seconds + MARGIN_SECONDS}
    print(json.dumps({**vars(args), "seconds": seconds, "targets": targets}))
    return 0 if all(seconds[name] <= most for name, most in targets.items()) else 1


if __name__ == "__main__":
    sys.exit(main())
