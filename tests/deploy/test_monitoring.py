"""The dashboard's queries and the alerting rules, run by a real Prometheus on real scrapes."""

import json
import math
import re

from moorage_api.address import Address
from moorage_cli.cluster.process import free_ports
from moorage_core.engine.commands import SetScheduling
from moorage_shim import metrics as shim_metrics
from moorage_shim.health import serve_health
from tests.core.actions.admission.owner import groups, message, pod_set
from tests.core.server.observe.watched import Watched
from tests.support import eventually
from tests.support.prometheus import MONITORING, prometheus

DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
# What Grafana puts in the place of each variable.
VARIABLES = {"$partition": "(default)", "$resource": "cpu", "$__rate_interval": "1m"}


def expanded(expression):
    return re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], expression)


def with_a_full_flavor(rig):
    """Its ClusterQueue uses only a tenth of what all its flavors have."""
    queue = {"name": "lab", "resource_groups": groups({"a100": 1, "t4": 9}), "quota_only": True}
    assigned = {"name": "main", "count": 1, "flavors": {"cpu": "a100"}, "usage": {"cpu": 1000}}
    admission = {"cluster_queue": "lab", "pod_sets": [assigned]}
    workload = {"name": "w", "active": True, "revision": 1, "pod_sets": [pod_set()]}
    rig.send(message(put_cluster_queue=queue))
    rig.send(message("w", put_workload=workload | {"admission": admission}))


def replica():
    """Queue a runs one pod on half of its guarantee, and has one that no node takes."""
    resources = {"guaranteed": {"vcore": 2}, "max": {"vcore": 20}}
    rig = Watched([{"name": "a", "resources": resources}, {"name": "b"}])
    rig.node("n1", 2, kind="m5.large")
    rig.app("borrower", "root.b")
    rig.asks("borrower", 2)
    rig.settle()
    rig.app("owner", "root.a")
    rig.ask("back", "owner", may_preempt=True)
    rig.wait(40)
    rig.release(*rig.evicted())
    rig.ask("huge", "owner", 10)
    with_a_full_flavor(rig)
    rig.settle()
    return rig


async def test_every_panel_has_data_and_a_standby_is_not_counted_twice(tmp_path):
    leader, standby = replica(), replica()
    standby.send(SetScheduling(False))
    shim = Address("127.0.0.1", *free_ports(1))
    panels = {
        panel["title"]: [expanded(target["expr"]) for target in panel["targets"]]
        for panel in DASHBOARD["panels"]
    }
    async with leader.serving(), standby.serving(), serve_health(shim, str):
        targets = [each.url.removeprefix("http://") for each in (leader, standby)]
        async with prometheus(tmp_path, *targets, str(shim)) as server:

            async def every_query_gives_a_number():
                # A histogram has quantiles only while it is being added to.
                shim_metrics.BIND_SECONDS.observe(0.02)
                leader.observer.stream_lag(0.02)
                leader.ask("brief", "borrower", 0)
                leader.settle()
                leader.release("brief")
                assert await server.query("sum(up)") == [({}, 3)]
                for title, queries in panels.items():
                    for query in queries:
                        values = [value for _, value in await server.query(query)]
                        assert values and all(map(math.isfinite, values)), (title, query)
                return True

            await eventually(every_query_gives_a_number, interval=0.2)

            async def shown(title):
                return await server.query(panels[title][0])

            stats = ("Ready cores", "Nodes", "Running pods", "Waiting pods")
            assert [(await shown(title))[0][1] for title in stats] == [1, 1, 2, 1]
            assert await shown("Cluster use") == [({"resource": "cpu"}, 1)]
            assert ({"queue": "root.a"}, 0.5) in await shown("Use of guarantee: $resource")
            by_flavor = await server.query(panels["Use of maximum: $resource"][1])
            assert ({"queue": "root.cq=lab", "flavor": "a100"}, 1) in by_flavor
            assert ({"queue": "root.a"}, 0.05) in await shown("Use of maximum: $resource")

            for variable in DASHBOARD["templating"]["list"][1:]:
                metric, label = re.findall(r"\w+", variable["query"])[1:]
                values = await server.get(f"label/{label}/values", **{"match[]": metric})
                assert VARIABLES[f"${variable['name']}"].strip("()") in values

            (group,) = (await server.get("rules"))["groups"]
            assert {(rule["health"], rule["state"] == "firing") for rule in group["rules"]} == {
                ("ok", False)
            }
