"""Sets up what the tour runs on, and takes it down again."""

import shlex
import signal
import sys

import anyio

from moorage_api.errors import MoorageError
from moorage_cli.cluster import crds, devices
from moorage_cli.cluster.binaries import KUBERNETES_VERSION, binary
from moorage_cli.cluster.control_plane import ControlPlane
from moorage_cli.cluster.kubelet import Kubelet
from moorage_cli.cluster.programs import ANY_PORTS, Program
from moorage_cli.demo.tour import Tour, console
from moorage_cli.signals import run_until_stopped

LOG_LINES = 20  # Shown after a failure, since the log goes with the cluster.
CONFIGURATION = "fairSharing: {preemptionStrategies: [LessThanOrEqualToFinalShare]}"


def run_demo(*, stay_up: bool) -> None:
    # Until the event loop takes over, SIGTERM must unwind the stack as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console.print(f"Starting etcd and kube-apiserver {KUBERNETES_VERSION}, then Moorage.")
    with ControlPlane(devices.FLAGS) as plane:
        plane.start_controllers(
            "job", "deployment", "replicaset", "garbagecollector", devices.CLAIM_CONTROLLER
        )
        run_until_stopped(lambda: _perform(plane, stay_up=stay_up))


async def _perform(plane: ControlPlane, *, stay_up: bool) -> None:
    async with plane.api() as api, Kubelet(api, termination_seconds=0.5).running() as kubelet:
        await crds.install(api)
        log = plane.directory / "moorage.log"
        config = plane.directory / "admission.yaml"
        config.write_text(CONFIGURATION)
        files = ("--kubeconfig", plane.kubeconfig, "--admission-config", config)
        pair = Program("run", *files, *ANY_PORTS, log=log)
        try:
            await anyio.to_thread.run_sync(pair.wait_until_ready, abandon_on_cancel=True)
            env = {"KUBECONFIG": str(plane.kubeconfig), "MOORAGE_CORE": pair.grpc_address}
            await Tour(api, kubelet, env, config).show()
            if pair.events("restarting"):
                raise MoorageError("the core or the shim died during the demo")
            if stay_up:
                _invite(pair, env)
                await anyio.sleep_forever()
        except MoorageError:
            print(*pair.output().splitlines()[-LOG_LINES:], sep="\n", file=sys.stderr)
            raise
        finally:
            pair.kill()


def _invite(pair: Program, env: dict[str, str]) -> None:
    folders = dict.fromkeys([str(binary("etcd").parent), sys.prefix + "/bin"])
    console.print(f"\n[bold]The cluster stays up until Ctrl-C.[/] See http://{pair.http_address}")
    console.print("or, in another terminal:\n")
    for name, value in env.items():
        print(f"  export {name}={shlex.quote(value)}")
    print(f'  export PATH={shlex.quote(":".join(folders))}:"$PATH"')
    print("  kubectl get pods -A -o wide\n  moorage apps\n  moorage explain web/too-big")
    print(f"\nMoorage's log is {pair.log}")
