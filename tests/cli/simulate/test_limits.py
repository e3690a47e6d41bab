"""Caps, the balanced order and maintenance in a replay."""

import json

import pytest
import yaml

from tests.cli.simulate.test_kueue_objects import kueue, queue, times
from tests.cli.simulate.test_simulate import SNAPSHOT

TRACE = [
    "a,4,0,100,100",
    "b,4,0,100,100",
    "liar,4,1,9001,10",
    "long,4,1,901,900",
    "g0,4,1,51,50,g",
    "g1,4,1,51,50,g",
]


@pytest.mark.parametrize("kind", ["queue file", "ClusterQueue"])
def test_balanced_puts_the_short_first_and_stops_a_liar_for_good(simulate, tmp_path, kind):
    path = tmp_path / "kueue.yaml"
    path.write_text(yaml.safe_dump_all([kueue("ResourceFlavor", "any"), queue("q", 99)]))
    options = ["--config", path] if kind == "ClusterQueue" else []
    figures, runs = simulate(TRACE, "--policy", "balanced", *options)
    ran = [("g0", 110, 160), ("g1", 110, 160), ("liar", 100, 110), ("long", 160, 1060)]
    assert times(runs)[2:] == ran
    assert (figures["capped"], figures["preemptions"], figures["seconds"]) == (1, 0, 1060)


def test_a_snapshots_pod_waits_for_the_end_of_maintenance_days_ahead(simulate, tmp_path):
    saved = json.loads(SNAPSHOT.read_text())
    window = {"start": saved["taken"] + 3 * 86_400, "end": saved["taken"] + 4 * 86_400}
    saved["commands"][0]["add_node"]["maintenance"] = [window]
    (tmp_path / "saved.json").write_text(json.dumps(saved))
    _, runs = simulate([], "--snapshot", tmp_path / "saved.json")
    assert [start for name, _, start, _ in runs if "waits" in name] == [str(4 * 86_400)]
