"""A queue file reads the same however it was saved, and a mistake is found by its line."""

import base64
import gzip
import json
import textwrap

import pytest
import yaml

from moorage_api.files import MAX_BYTES
from moorage_core.config import ConfigError, default_config, load_config, parse, parse_config

CLEAN = """\
partitions:
  - name: default
    placementrules:
      - {name: user, create: true, filter: {users: ["^ml-"]}}
    queues:
      - name: vision  # Zoë's team
        resources:
          max: {vcore: 8, memory: 1.5Gi}
      - name: speech
        resources:
          max: {vcore: 8, memory: 1.5Gi}
        limits: [{users: [mia], maxapplications: 2}]
"""


def config_map(text, name="yunikorn-configs"):
    head = f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n"
    return f"{head}data:\n  log.level: INFO\n  queues.yaml: |\n{textwrap.indent(text, '    ')}"


ZIPPED = base64.b64encode(gzip.compress(CLEAN.encode())).decode()
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "markers": f"---\n{CLEAN}...\n---\n",
    "json": json.dumps(yaml.safe_load(CLEAN)),
    "merge key": CLEAN.replace("- name: vision", "- &team\n        name: vision").replace(
        "speech\n        resources:\n          max: {vcore: 8, memory: 1.5Gi}",
        "speech\n        <<: *team",
    ),
    "config map": config_map(CLEAN),
    "config map as json": json.dumps(yaml.safe_load(config_map(CLEAN))),
    "kubectl list": json.dumps({"kind": "List", "items": [yaml.safe_load(config_map(CLEAN))]}),
    "among manifests": "kind: Namespace\n---\n"
    + config_map("partitions: []\n", "yunikorn-defaults")
    + f"---\n{config_map(CLEAN)}",
    "gzip": f"kind: ConfigMap\nbinaryData: {{queues.yaml.gz: {ZIPPED}}}",
}


@pytest.mark.parametrize("form", SAVED)
def test_every_saved_form_reads_like_the_clean_file(form):
    config = parse_config(SAVED[form])
    assert config.partitions == parse_config(CLEAN).partitions
    assert config.partitions[0].root.children[1].max == {"cpu": 8000, "memory": 3 << 29}


def test_a_config_map_gives_the_text_and_checksum_of_the_file_inside():
    assert parse_config(config_map(CLEAN)) == parse_config(CLEAN)


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "partitions: []", "---\n"])
def test_a_file_with_no_partitions_means_a_queue_for_each_namespace(text):
    assert parse_config(text).partitions == default_config().partitions


@pytest.mark.parametrize(("wrap", "shift"), [(str, 0), (config_map, 6)])
@pytest.mark.parametrize(
    ("right", "wrong", "line", "cause"),
    [
        ("limits:", "limts:", 12, "unknown key 'limts'; did you mean 'limits'?"),
        ("vcore: 8", "vcore: lots", 8, "'vcore' is 'lots'"),
        ("name: speech", "name: speech\n        name: x", 10, "'name' is given twice"),
        ("      - name: speech", "\t- name: speech", 9, "indent with spaces"),
        ("name: speech", "name:\u00a0speech", 10, "no-break space"),
        ("[mia]", "[*]", 12, "needs quotes"),
        ("[mia]", "*people", 12, "names no anchor"),
        ("[mia]", "&loop [*loop]", 12, "names no anchor"),
        ("[mia]", "{{ users }}", 12, "template left unfilled"),
        ("[mia]", "[\0]", 12, "not a text file"),
    ],
)
def test_a_mistake_gets_file_line_and_cause(wrap, shift, right, wrong, line, cause):
    with pytest.raises(ConfigError) as caught:
        parse_config(wrap(CLEAN.replace(right, wrong, 1)), source="teams.yaml")
    assert str(caught.value).startswith(f"teams.yaml:{line + shift}: ")
    assert cause in caught.value.cause


def alias_bomb():
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 30)]
    return "\n".join(["l0: &l0 [x]", *levels])


def deep_aliases():
    return "\n".join(["l0: &l0 []", *(f"l{n}: &l{n} [*l{n - 1}]" for n in range(1, 300))])


def zip_bomb():
    zipped = base64.b64encode(gzip.compress(b" " * (4 * MAX_BYTES))).decode()
    return f"kind: ConfigMap\nbinaryData: {{queues.yaml.gz: {zipped}}}"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: "#" * (MAX_BYTES + 1), "larger than 4 MiB"),
        (zip_bomb, "larger than 4 MiB"),
        (alias_bomb, "once aliases are expanded"),
        (lambda: f"a: &a {'x' * 10**6}\nb: [{'*a,' * 99}]", "once aliases are expanded"),
        (lambda: CLEAN.replace(": 2}", f": {'9' * 1000}}}"), "fits in 64 bits"),
        (lambda: CLEAN.replace(": 2}", ": 0.5}"), "must be a whole number"),
        (lambda: CLEAN.replace("vcore: 8", ", ".join(f"r{n}: 1" for n in range(256))), "256 res"),
        (lambda: "[" * 300, "deeper than 200"),
        (deep_aliases, "deeper than 200"),
        (lambda: "partitions: [{" + "queues: [{name: q, " * 64 + "}]" * 65, "deeper than 64"),
        (lambda: f"{CLEAN}---\n{CLEAN}", "second queue document"),
        (lambda: config_map(CLEAN).replace("queues.yaml", "queue.yaml"), "no ConfigMap with"),
    ],
)
def test_a_file_past_a_limit_is_refused(make, cause):
    with pytest.raises(ConfigError, match=cause):
        parse_config(make())


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.yaml: cannot be read: No such file"):
        load_config(tmp_path / "absent.yaml")


def test_a_fault_of_the_reader_itself_is_a_refusal_too(monkeypatch):
    monkeypatch.setattr(parse, "read_tree", lambda *_: 1 / 0)
    with pytest.raises(ConfigError, match="ZeroDivisionError"):
        parse_config(CLEAN)
