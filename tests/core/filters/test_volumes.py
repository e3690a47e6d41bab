"""What placing a pod does to volumes. Which nodes fit is compared with kube-scheduler in e2e."""

import pytest

from tests.core.filters import manifests as m
from tests.core.filters.manifests import claim, mounts, node, pod, volume
from tests.core.filters.world import World, constraints_of


@pytest.fixture
def world():
    classes = m.storage_class("local", m.NO_PROVISIONER), m.storage_class("cloud")
    return World(node("a"), node("b"), *classes)


def user_of(*claims):
    return pod("-".join(claims), volumes=mounts(*claims))


def choices_after_a_trial(world):
    ask, host = world.placed["data"]
    with world.transaction():
        world.fit.remove_pod(ask, host)
        return [choice.volume for choice in world.fit.add_pod(ask, host)]


def test_each_claim_gets_the_smallest_volume_that_will_do(world):
    world.put(*(volume(f"v{size}", "local", f"{size}Gi", host="a") for size in (9, 1, 5, 3)))
    world.put(claim("big", "local", "3Gi"), claim("small", "local", "2Gi"))
    assert world.place(user_of("big", "small"), "a") == {"small": "v3", "big": "v5"}


def test_a_assumed_volume_is_kept_from_other_claims_until_its_pod_goes(world):
    world.put(volume("only", "local", host="a"), claim("x", "local"), claim("y", "local"))
    world.place(user_of("x"), "a")
    assert world.fits(user_of("y")) == set()
    world.remove("Pod", "x")
    assert world.fits(user_of("y")) == {"a"}


@pytest.mark.parametrize(("class_name", "chosen"), [("local", "on-b"), ("cloud", "")])
def test_pods_that_share_a_waiting_claim_follow_the_first(world, class_name, chosen):
    world.put(*(volume(f"on-{host}", "local", host=host) for host in "ab"))
    world.put(claim("data", class_name))
    world.place(user_of("data"), "b")
    second = pod("second", volumes=mounts("data"))
    assert world.fits(second) == {"b"}
    assert world.place(second, "b") == {"data": chosen}
    world.remove("Pod", "data")
    assert world.fits(user_of("data")) == {"b"}


def test_a_pod_put_back_after_a_transaction_keeps_its_volume(world):
    world.put(volume("large", "local", "9Gi", host="a"), claim("data", "local"))
    world.place(user_of("data"), "a")
    world.put(volume("snug", "local", host="a"))
    assert choices_after_a_trial(world) == ["large"]


def test_a_transaction_does_not_turn_provisioning_into_a_volume_that_came_since(world):
    world.put(claim("data", "cloud"))
    world.place(user_of("data"), "a")
    world.put(volume("late", "cloud"))
    assert choices_after_a_trial(world) == [""]


def test_a_assumed_volume_is_free_again_if_the_claim_is_bound_to_another(world):
    world.put(volume("only", "local", host="a"), claim("x", "local"), claim("y", "local"))
    world.place(user_of("x"), "a")
    world.put(claim("x", "local", volumeName="another"))
    assert world.fits(user_of("y")) == {"a"}


def test_nothing_is_chosen_for_a_pod_that_already_runs(world):
    world.put(volume("only", "local", host="a"), claim("data", "local"))
    assert world.place(user_of("data"), "a", running=True) == {}


def test_a_volume_takes_one_attach_slot_from_promise_to_binding(world):
    world.put(m.attach_limit("a", 2), *(claim(name, "cloud") for name in "xyz"))
    world.place(user_of("x"), "a")
    for step in (volume("made", "cloud"), claim("x", "cloud", volumeName="made")):
        world.put(step)
        assert world.fits(user_of("y")) == {"a", "b"}
        assert world.fits(user_of("y", "z")) == {"b"}


@pytest.mark.parametrize(
    ("owner", "cause"),
    [
        (None, 'waiting for ephemeral volume controller to create the persistentvolumeclaim "p-t"'),
        ("an earlier pod", 'persistentvolumeclaim "p-t" was not created for this pod'),
        ("the pod", None),
    ],
)
def test_an_ephemeral_claim_must_belong_to_its_pod(world, owner, cause):
    manifest = pod("p", volumes=[{"name": "t", "ephemeral": {"volumeClaimTemplate": {}}}])
    manifest["metadata"]["uid"] = "the pod"
    if owner:
        owned = claim("p-t", "cloud")
        owned["metadata"]["ownerReferences"] = [{"uid": owner, "controller": True}]
        world.put(owned)
    assert world.refusals(manifest) == ({cause: 2} if cause else {})
    assert world.fits(manifest) == (set() if cause else {"a", "b"})
    assert constraints_of(manifest, template=True) == b""
