import json
import re
import time
from pathlib import Path

import prometheus_client
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from moorage_core.cluster import totals
from moorage_core.engine import commands as cmd
from moorage_core.server.metrics import labels
from moorage_shim.metrics import REGISTRY as SHIM_REGISTRY
from tests.core.actions.admission.owner import groups, message
from tests.core.server.observe.watched import HOSTILE, Watched

MONITORING = Path(__file__).parents[4] / "deploy" / "monitoring"


def samples_in(text):
    return [each for family in text_string_to_metric_families(text) for each in family.samples]


async def scrape(core):
    samples = samples_in(await core.get("/metrics"))

    def value(name, **wanted):
        (found,) = [s for s in samples if s.name == name and wanted.items() <= s.labels.items()]
        return found.value

    return value


async def test_backlog_and_usage_against_quota(core):
    value = await scrape(core)
    assert value("moorage_pending_pods", queue="root.a") == 1
    assert value("moorage_running_pods") == value("moorage_allocations_total") == 2
    quota = [
        value(f"moorage_queue_{name}", queue="root.a", resource="cpu")
        for name in ("used", "pending", "guaranteed", "max")
    ]
    assert quota == [4, 2, 2, 4]
    assert value("moorage_cluster_used", resource="cpu") == 5


async def test_waits_and_lag_fall_into_their_buckets(core):
    core.wait(20)
    core.release("train-0")
    core.settle()
    core.observer.stream_lag(0.3)
    value = await scrape(core)
    assert [value("moorage_pod_wait_seconds_bucket", le=le) for le in ("10.0", "30.0")] == [2, 3]
    assert value("moorage_pod_wait_seconds_sum") == pytest.approx(20)
    assert [value("moorage_stream_lag_seconds_bucket", le=le) for le in ("0.1", "0.5")] == [0, 1]


async def test_usage_by_instance_type_outlasts_the_application(core):
    core.wait(10)
    core.send(cmd.RemoveApplication("train"))
    value = await scrape(core)
    used = value("moorage_usage_resource_seconds_total", instance_type="m5.large", resource="cpu")
    assert used == pytest.approx(40)


async def test_preemptions_count_against_the_victims_queue():
    rig = Watched([{"name": "a", "resources": {"guaranteed": {"vcore": 2}}}, {"name": "b"}])
    rig.node("n1", 2)
    rig.app("borrower", "root.b")
    rig.asks("borrower", 2)
    rig.settle()
    rig.app("owner", "root.a")
    rig.ask("back", "owner", may_preempt=True)
    rig.wait(40)
    async with rig.serving():
        assert (await scrape(rig))("moorage_preemptions_total", queue="root.b") == 1


async def test_label_sets_are_bounded_and_the_backlog_still_adds_up(monkeypatch):
    for module, bound in (
        (labels, "MAX_QUEUES"),
        (labels, "MAX_RESOURCES"),
        (totals, "MAX_SERIES"),
    ):
        monkeypatch.setattr(module, bound, 3)
    rig = Watched(placementrules=[{"name": "provided", "create": True}])
    for n in range(8):
        rig.node(f"n{n}", {"cpu": 1000, f"device/{n}": 1}, kind=f"{HOSTILE}\n{n}")
        rig.app(f"app{n}", f"root.made{n}")
        rig.asks(f"app{n}", 2, {"cpu": 1000, f"device/{n}": 1})
    rig.settle()
    async with rig.serving():
        samples = samples_in(await rig.get("/metrics"))
    usage = [s for s in samples if s.name == "moorage_usage_resource_seconds_total"]
    gauges = [s for s in samples if s not in usage]
    for some, label in ((gauges, "queue"), (usage, "queue"), (usage, "instance_type")):
        assert len({s.labels[label] for s in some if label in s.labels}) == 4  # with "(other)"
    assert len({s.labels["resource"] for s in gauges if "resource" in s.labels}) == 3
    cores = sum(s.value for s in usage if s.labels["resource"] == "cpu")
    assert cores == pytest.approx(8 * (time.time() - rig.now), rel=0.05)
    assert sum(s.value for s in samples if s.name == "moorage_pending_pods") == 8


@pytest.mark.parametrize("name", ["dashboard.json", "alerts.yaml"])
async def test_every_metric_that_the_dashboard_and_alerts_name_exists(core, name):
    text = (MONITORING / name).read_text()
    parsed = json.loads(text) if name.endswith(".json") else yaml.safe_load(text)
    named = set(re.findall(r"moorage_\w+", json.dumps(parsed)))
    core.send(message(put_cluster_queue={"name": "lab", "resource_groups": groups(1)}))
    exposed = await core.get("/metrics") + prometheus_client.generate_latest(SHIM_REGISTRY).decode()
    assert len(named) >= 10
    assert named <= {sample.name for sample in samples_in(exposed)}
