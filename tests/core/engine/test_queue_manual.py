"""Each queue file in docs/queues.md does what the text says, and partitions keep apart."""

import re
from pathlib import Path

from moorage_core.config import parse_config
from moorage_core.config.settings import PROPERTIES
from moorage_core.engine import commands as cmd
from tests.core.engine.rig import Rig, shape

MANUAL = (Path(__file__).parents[3] / "docs" / "queues.md").read_text(encoding="utf-8")
SHARING, RULES, LIMITS, BRAKES = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)


def cluster(text):
    config = parse_config(text)
    assert config.warnings == ()
    rig = Rig()
    rig.send(cmd.SetConfig(config))
    rig.nodes(only=8)
    return rig


def test_one_team_borrows_and_the_other_takes_its_guarantee_back():
    rig = cluster(SHARING)
    rig.app("a", "root.research")
    rig.app("b", "root.product")
    rig.asks("a", 8)
    rig.settle()
    rig.asks("b", 8, may_preempt=True)
    rig.wait(60)
    rig.release(*rig.evicted())
    rig.wait(60)
    assert (rig.running("a"), rig.running("b")) == (6, 2)
    rig.send(cmd.RemoveApplication("a"))
    rig.settle()
    assert rig.running("b") == 4


def test_rules_place_by_user_and_by_namespace():
    rig = cluster(RULES)
    for user in ("bot-7", "mia"):
        rig.app(user, "", user, tags={"namespace": "web"})
        rig.asks(user, 4)
    rig.settle()
    assert (rig.used("root.ci"), rig.used("root.teams.web")) == ({"cpu": 4000}, {"cpu": 3000})


def test_limits_cap_users_and_groups():
    rig = cluster(LIMITS)
    for user in ("mia", "raj", "kim", "lee"):
        rig.app(user, "root.notebooks", user, groups=() if user == "mia" else ("interns",))
        rig.asks(user, 5)
    rig.settle()
    assert [rig.running(user) for user in ("mia", "raj", "kim", "lee")] == [4, 1, 1, 0]


def test_brakes_delay_and_pace_evictions():
    rig = cluster(BRAKES)
    rig.app("a", "root.batch")
    rig.app("b", "root.serving")
    rig.asks("a", 8, node="only")
    rig.asks("b", 8, may_preempt=True)
    counts = []
    for seconds in (599, 2, 60):
        rig.wait(seconds)
        counts.append(len(rig.evicted()))
    assert counts == [0, 2, 4]


def test_the_manual_lists_every_property():
    assert [name for name in PROPERTIES if f"| `{name}` |" not in MANUAL] == []


def test_a_user_limit_holds_on_the_same_path_in_a_second_partition():
    lab = "{name: Lab, submitacl: '*', limits: [{users: [ann], maxresources: {cpu: %d}}]}"
    partitions = f"[{{name: default, queues: [{lab % 2}]}}, {{name: gpu, queues: [{lab % 3}]}}]"
    rig = cluster(f"partitions: {partitions}")
    rig.send(cmd.AddNode("other", {"cpu": 8000}, partition="gpu"))
    for name in ("default", "gpu"):
        rig.app("a", "root.lab", partition=name)
        for number in range(5):
            rig.send(cmd.PutAsk(f"pod-{number}", "a", shape(1), partition=name))
    rig.settle()
    assert sorted(node for _, node in rig.bindings()) == ["only"] * 2 + ["other"] * 3
