"""Whatever a label or an annotation holds, the result is a value or an error that names it."""

import json
import math
import random
import string

import pytest

from moorage_api.errors import MoorageError
from moorage_shim.kube.meta import Condition, Meta
from moorage_shim.kube.objects import SUBMITTED, Pod, PodSpec, PodStatus
from moorage_shim.translate import gangs, pods, yunikorn
from moorage_shim.translate.constraints import AFFINITY_MATCH
from moorage_shim.translate.manifest import manifest_messages
from moorage_shim.translate.queue_file import ConfigMap, file_in_copy, queue_file
from moorage_shim.translate.submission import submission

TERM = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"a": "b"}}, "namespaces": ["n"]}
GROUP = {
    "name": "w",
    "minMember": 2,
    "minResource": {"cpu": "1", "gpu": 2},
    "labels": {"a": "b"},
    "annotations": {AFFINITY_MATCH: "per-term"},
    "nodeSelector": {"a": "b"},
    "tolerations": [{"key": "k", "operator": "Gt", "value": "1"}],
    "topologySpreadConstraints": [{"maxSkew": 1, "minDomains": 1, "matchLabelKeys": ["a"]}],
    "affinity": {
        "podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [TERM],
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 1, "podAffinityTerm": TERM}
            ],
        }
    },
}
POD_NOTES = {
    gangs.TASK_GROUPS: [GROUP],
    gangs.POLICY: "placeholderTimeoutInSeconds=60 gangSchedulingStyle=Hard",
    gangs.TASK_GROUP_NAME: "w",
    yunikorn.USER_INFO: {"user": "mia", "groups": ["ml"]},
    yunikorn.APP_ID: "job-uniqueautogen",
    yunikorn.QUEUE: "root.a",
    pods.MAX_RUNTIME: "1h30m",
    AFFINITY_MATCH: "per-term",
}
NAMESPACE_NOTES = {
    yunikorn.DOMAIN + "namespace.quota": {"cpu": "1", "memory": 2},
    yunikorn.DOMAIN + "namespace.guaranteed": {"cpu": "1"},
    yunikorn.DOMAIN + "namespace.max.cpu": "1",
    yunikorn.DOMAIN + "namespace.maxApps": "3",
    yunikorn.DOMAIN + "parentqueue": "root.a",
}
DEEP = "[" * 3000 + "]" * 3000
ODD = [DEEP, '{"x":' + DEEP + "}", "9" * 5000, "-1", "1e999", "1e999999999", "0", "null", "true"]
ODD += ['""', "[]", "{}", '"\\ud800"', '"\\u0000"', "2147483648", "1.5", '"²"', "٣", "NaN", "[{}]"]


def spoiled(rng, value):
    """JSON with one part replaced or added, or text with something put into it."""
    if isinstance(value, dict | list) and rng.random() < 0.85:
        keys = list(value) if isinstance(value, dict) else range(len(value))
        key, copy = rng.choice(keys), value.copy()
        inner = value[key] if isinstance(value[key], dict | list) else None
        unknown = isinstance(value, dict) and rng.random() < 0.1
        copy["unknown" if unknown else key] = "HERE"
        return json.dumps(copy).replace('"HERE"', spoiled(rng, inner) if inner else rng.choice(ODD))
    text = value if isinstance(value, str) else json.dumps(value)
    cut, odd = rng.randrange(len(text)), rng.choice(ODD)
    return rng.choice([odd, text[:cut], text[:cut] + odd, text[:cut] + odd + text[cut:]])


def spoiled_notes(seed, sound):
    rng = random.Random(seed)
    notes = {k: v if isinstance(v, str) else json.dumps(v) for k, v in sound.items()}
    # Most of the ways to go wrong are in the first.
    for key in (next(iter(sound)), rng.choice(list(sound)))[rng.randrange(2) :]:
        notes[key] = spoiled(rng, sound[key])
    return notes


def test_a_pods_annotations():
    refused = 0
    for seed in range(1500):
        notes = spoiled_notes(seed, POD_NOTES)
        try:
            ask = manifest_messages({"metadata": {"annotations": notes}, "spec": {}})[2]
            assert 0 <= ask.max_runtime < math.inf, seed
            if gang := gangs.task_group_gang(Meta(annotations=notes)):
                assert 0 < gang.message("n", [1] * len(gang.pod_sets)).timeout <= 3600, seed
                assert all(each.shape.message(1).requests for each in gang.pod_sets)
        except MoorageError as error:
            assert "the annotation" in str(error), seed
            refused += 1
    assert 300 < refused < 1200


def test_a_namespaces_annotations():
    for seed in range(500):
        tags, problems = yunikorn.namespace_tags(
            Meta("n", annotations=spoiled_notes(seed, NAMESPACE_NOTES))
        )
        assert tags["namespace"] == "n"
        assert all("is ignored" in each for each in problems), seed


def test_the_record_of_a_submission():
    for seed in range(200):
        text = spoiled(random.Random(seed), {"queue": "a", "application": "b"})
        status = PodStatus(conditions=(Condition(SUBMITTED, message=text),))
        assert isinstance(submission(Pod(Meta(), PodSpec(), status)).queue, str)


@pytest.mark.parametrize("key", ["queues.yaml", "queues.yaml.gz"])
def test_the_bytes_of_a_config_map(key):
    for seed in range(100):
        rng = random.Random(seed)
        start = rng.choice([b"", b"\xff\xfe", b"\x1f\x8b\x08\x00"])
        config_map = ConfigMap(binary_data={key: start + rng.randbytes(rng.randrange(40))})
        assert file_in_copy(config_map) is None
        try:
            queue_file(config_map).encode()
        except MoorageError as error:
            assert "gzip" in str(error)


def repeating(labels, terms):
    """A task group whose terms each copy all of its labels."""
    term = {"topologyKey": "z", "labelSelector": {}, "matchLabelKeys": list(labels)}
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [term] * terms}
    group = GROUP | {"labels": labels, "affinity": {"podAntiAffinity": apart}}
    return Meta(annotations={gangs.TASK_GROUPS: json.dumps([group])})


@pytest.mark.parametrize(
    ("meta", "cause"),
    [
        (repeating({"a": "v" * 100_000}, 1000), "length <= 63"),
        (repeating(dict.fromkeys(string.ascii_letters, "v" * 63), 500), "placement rules"),
    ],
    ids=["long label", "many terms"],
)
def test_a_task_group_cannot_grow_too_large_to_send(meta, cause):
    with pytest.raises(yunikorn.AnnotationError, match=cause):
        gangs.task_group_gang(meta)


def test_a_disks_name_is_not_copied_for_each_of_its_monitors():
    disk = {"monitors": [str(i) for i in range(1000)], "image": "x" * 100_000}
    shape = manifest_messages({"spec": {"volumes": [{"name": "v", "rbd": disk}]}})[1]
    assert len(shape.constraints.disks) == 1000
    assert shape.ByteSize() < 100_000
