"""Placement rules and ACLs."""

import pytest

from moorage_core.config import RECOVERY_QUEUE
from moorage_core.quota.queue_file.placement_rules import PlacementError, place
from tests.core.quota.queue_file.trees import tree

QUEUES = """{name: root, submitacl: " staff", adminacl: boss, queues: [
  {name: lab, submitacl: guest}, {name: teams, parent: true, queues: [{name: Vision}]}, %s]}"""


def placed(rules, queue="", user="mia", groups=("staff",), tags=None, more="", change=None):
    config, root = tree(QUEUES % more, f"placementrules: [{rules}]")
    if change:
        change(root)
    try:
        return place(
            config.placement_rules, root, queue=queue, user=user, groups=groups, tags=tags or {}
        )
    except PlacementError as error:
        return f"refused: {error}"


@pytest.mark.parametrize(
    ("rules", "given", "path"),
    [
        ("", {"queue": "ROOT.Teams.vision"}, "root.teams.vision"),
        ("", {"queue": "lab"}, "root.lab"),
        ("{name: provided, create: true}", {"queue": "a.b"}, "root.a_dot_b"),
        ("{name: provided, create: true}", {"queue": "root.teams.x.y"}, "root.teams.x.y"),
        ("{name: user, create: true}", {"user": "root.lab"}, "root.root_dot_lab"),
        ("{name: tag, value: Team}", {"tags": {"TEAM": "lab"}}, "root.lab"),
        ("{name: tag, value: team}, {name: fixed, value: lab}", {}, "root.lab"),
        ("{name: user, create: true, parent: {name: fixed, value: teams}}", {}, "root.teams.mia"),
        ("{name: user, create: true, parent: {name: fixed, value: root}}", {}, "root.mia"),
        ("{name: fixed, value: rooted, create: true}", {}, "root.rooted"),
        (
            "{name: user, create: true, parent: {name: tag, value: ns, create: true}}",
            {"tags": {"ns": "web"}},
            "root.web.mia",
        ),
        (
            "{name: provided, parent: {name: user}}",
            {"queue": "root.lab"},
            "root.lab",
        ),
        ("{name: provided}, {name: user, create: true}", {"queue": "teams"}, "root.mia"),
        ("{name: user}", {"more": "{name: default}"}, "root.default"),
    ],
)
def test_the_first_rule_that_gives_a_leaf_wins(rules, given, path):
    assert placed(rules, **given) == path


@pytest.mark.parametrize(
    ("rules", "given", "cause"),
    [
        ("", {}, "names no queue"),
        ("", {"queue": "root.nope"}, "root.nope does not exist"),
        ("", {"queue": "teams"}, "root.teams is not a leaf"),
        ("", {"queue": "a b", "more": "{name: default}"}, "not a queue name"),
        ("{name: provided, create: true}", {"queue": "root.lab.x"}, "root.lab is a leaf"),
        ("{name: provided, create: true}", {"queue": "root" + ".x" * 64}, "deeper than 64"),
        ("{name: provided, create: true}", {"queue": RECOVERY_QUEUE}, "reserved"),
        ("{name: user, create: true, parent: {name: provided}}", {"queue": "lab"}, "is a leaf"),
        ("{name: user, create: true, parent: {name: provided}}", {"queue": "x"}, "does not exist"),
    ],
)
def test_a_refusal_names_its_cause(rules, given, cause):
    answer = placed(rules, **given)
    assert answer.startswith("refused") and cause in answer


@pytest.mark.parametrize(
    ("screen", "passes"),
    [
        ("users: [mia]", True),
        ("users: [mi]", False),
        ("users: ['i[a-z]$']", True),
        ("users: ['^[[:alpha:]]+$']", True),
        ("users: ['m.*', raj]", False),
        ("users: [raj], groups: [staff]", True),
        ("type: deny", False),
        ("type: deny, users: [raj]", True),
        ("type: Deny, groups: [staff]", False),
    ],
)
def test_a_filter_matches_a_user_or_any_group(screen, passes):
    assert (placed(f"{{name: fixed, value: lab, filter: {{{screen}}}}}") == "root.lab") is passes


@pytest.mark.parametrize(
    ("user", "queue", "allowed"),
    [
        ("guest", "lab", True),
        ("guest", "root.teams.vision", False),
        ("guest", "root.teams.new", False),
        ("boss", "root.teams.new", True),
        ("staff", "lab", False),
    ],
)
def test_access_comes_from_the_queue_or_one_above(user, queue, allowed):
    answer = placed("{name: provided, create: true}", queue, user, groups=())
    assert ("may not submit" not in answer) is allowed


def test_a_draining_queue_is_passed_over():
    def drain(root):
        root.children["lab"].draining = root.children["teams"].draining = True

    rules = "{name: provided, create: true}, {name: user, create: true}"
    assert placed(rules, "lab", change=drain) == "root.mia"
    assert placed(rules, "root.teams.new", change=drain) == "root.mia"


@pytest.mark.parametrize("queue", ["root.nope", "not a name"])
def test_a_forced_application_that_no_rule_takes_is_recovered(queue):
    forced = {"application.create.force": "true"}
    assert placed("", queue, tags=forced, more="{name: default}") == RECOVERY_QUEUE
    assert placed("", "lab", tags=forced) == "root.lab"
