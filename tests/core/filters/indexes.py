"""Recomputes each index of the filters from the placed pods, the slow and plain way."""

from collections import Counter
from functools import singledispatch

from moorage_core.filters.bits import NodeSets
from moorage_core.filters.devices import Devices
from moorage_core.filters.domains import DomainCounts
from moorage_core.filters.exclusive import Exclusive
from moorage_core.filters.filters import Filters, is_visible
from moorage_core.filters.nodes import NodeIndex
from moorage_core.filters.pod_counts import PodCounts
from moorage_core.filters.requeue import Waiters
from moorage_core.filters.resident_terms import ResidentTerms
from moorage_core.filters.residents import Residents
from moorage_core.filters.volumes.attach_limits import AttachLimits
from moorage_core.filters.volumes.binding import Binding
from moorage_core.filters.volumes.capacity import Capacity
from moorage_core.filters.volumes.pools import FreeVolumes, Pool
from moorage_core.filters.volumes.usage import Usage
from moorage_core.filters.volumes.volumes import Volumes


@singledispatch
def check(it, placed):
    """A filter that keeps no index of its own has nothing to check."""


@check.register
def _(it: DomainCounts, indexes):
    """`indexes` has the node of each pod that should be counted."""
    labels = (it._nodes.facts[index].labels for index in indexes)
    expected = Counter(each[it.key] for each in labels if it.key in each)
    assert it.counts == expected, f"counts by {it.key} are {it.counts}, not {expected}"
    if it._levels is not None:
        assert it.levels() == it._group(), f"nodes are misgrouped by {it.key}"


@check.register
def _(it: Exclusive, placed):
    holders = Counter(
        (thing, i) for ask, i in placed.items() for thing in it.holds(ask.shape.rules)
    )
    held = NodeSets()
    for thing, index in holders:
        held.add(thing, index)
    assert (it._holders, it._held) == (holders, held), f"{type(it).__name__} is stale"


@check.register
def _(it: Devices, placed):
    """The ledger is the sum of its claims, and their users are the placed pods."""
    ledger = it.ledger
    users = Counter(c.key_in(ask.key) for ask in placed for c in ask.shape.rules.device_claims)
    assert {key: c.users for key, c in ledger._claims.items() if c.users} == users
    assert all(claim.users or claim.stored for claim in ledger._claims.values())
    assert not ledger._lifted
    allocations = filter(None, map(ledger.allocation, ledger._claims))
    results = [r for each in allocations for r in each.results if not r.admin_access]
    assert {id: use.results for id, use in ledger.use.items()} == Counter(r.device for r in results)


def topology_entries(it):
    """The size of the topology index: terms, their occupied domains, and indexed labels."""
    counts = (
        *it._pod_counts.tallies.values(),
        *it._repulsions.terms.values(),
        *it._attractions.terms.values(),
    )
    labels = sum(1 + len(values) for values in it._residents.by_label.values())
    return labels + sum(1 + len(each.counts) for each in counts)


@check.register
def _(it: Filters, placed):
    """Raise AssertionError unless every index equals one recomputed from these placements."""
    expected = {ask: node.index for ask, node in placed if is_visible(ask)}
    on_node = it._residents.on_node.items()
    known = {ask: index for index, asks in on_node for ask in asks if is_visible(ask)}
    assert known == expected, "the filters and the cluster disagree on where pods are"
    check(it.nodes)
    check(it._residents)
    check(it._pod_counts)
    check(it._repulsions, ((ask.shape.rules.anti_affinity, i) for ask, i in known.items()))
    check(it._attractions, ((ask.shape.rules.attractions, i) for ask, i in known.items()))
    for each in it._all:
        check(each, known)


@check.register
def _(
    it: NodeIndex,
):
    fresh = NodeIndex()
    for index, facts in it.facts.items():
        fresh.put(index, facts)
    for name in vars(it).keys() - {"version", "remembered", "_changes"}:
        assert getattr(it, name) == getattr(fresh, name), f"the nodes' {name} index is stale"


@check.register
def _(
    it: PodCounts,
):
    for question, tally in it.tallies.items():
        residents = it._residents.candidates(question.queries)
        check(tally, (index for ask, index in residents if it._concerns(question, ask, index)))


@check.register
def _(it: ResidentTerms, placed):
    carriers = {}
    for terms, index in placed:
        for term in terms:
            carriers.setdefault(term, []).append(index)
    expected = Counter({term: len(indexes) for term, indexes in carriers.items()})
    assert it._carriers == expected, "the placed pods' terms are miscounted"
    assert it.terms.keys() == carriers.keys(), "a term outlived its pods"
    for term, indexes in carriers.items():
        check(it.terms[term], indexes)


@check.register
def _(
    it: Residents,
):
    for key, by_value in it.by_label.items():
        assert by_value == it._index(key), f"the index of pods by {key!r} is stale"


@check.register
def _(it: AttachLimits, pods, attachments):
    fresh = AttachLimits(it._nodes, Waiters())
    for (slot, index), count in Counter(pods).items():
        fresh.count_pod(slot, index, count)
    for slot, node in attachments:
        fresh.count_attachment(slot, node, 1)
    for node, limits in it._limits.items():
        fresh.set_limits(node, limits)
    for name in vars(it).keys() - {"_waiters"}:
        assert getattr(it, name) == getattr(fresh, name), f"attach limits: {name} is stale"


@check.register
def _(it: Binding, assumptions):
    assert set(assumptions) == set(it._assumptions.values()), "a assumption outlived its pods"
    assert len(assumptions) == sum(each.pods for each in it._assumptions.values())
    free = {name: each for name, each in it._store.volumes.items() if it._is_free(each)}
    assert it._free.volumes == free, "the free volumes are stale"
    check(it._free)
    check(it.capacity)


@check.register
def _(
    it: Capacity,
):
    it._drop_stale()
    for key, room in it._rooms.items():
        assert room == it._count(*key), f"the storage capacity for {key} is stale"


@check.register
def _(
    it: FreeVolumes,
):
    for pools in it._pools.values():
        for offers, pool in pools.items():
            fresh = Pool(it._nodes, offers, pool.volumes.values())
            assert pool.stock() == fresh.stock(), "the free volumes per node are miscounted"


@check.register
def _(it: Usage, placed):
    users = Counter((use.key, index) for rules, index in placed for use in rules.claims)
    known = {(key, i): pods for key, nodes in it.users.items() for i, pods in nodes.items()}
    assert known == users, "the claims' users are miscounted"
    check(
        it._limits,
        [(slot, index) for rules, index in placed for slot in it.slots(rules)],
        [(s, a.node) for a in it._attachments.values() if (s := it._attachment_slot(a))],
    )


@check.register
def _(it: Volumes, placed):
    assert it._assumptions.keys() <= placed.keys(), "an unplaced pod still holds volumes"
    check(it._disks, placed)
    check(it._usage, [(a.shape.rules, i) for a, i in placed.items() if it.applies(a.shape.rules)])
    check(it._binding, [each for assumptions in it._assumptions.values() for each in assumptions])
