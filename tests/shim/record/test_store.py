"""The record in a real API server, under the chart's rights."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest

from moorage_api.errors import MoorageError
from moorage_api.v1 import usage_pb2 as pb
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.errors import ApiError, ConflictError
from moorage_shim.record import layout
from moorage_shim.record import store as store_module
from moorage_shim.record.layout import DAY, Head, Ring
from moorage_shim.record.store import Store, Stored
from tests.support import chart, run_moorage

NAME, FIRST_DAY = "moorage-usage", 20_000
VERSION_1 = Path(__file__).with_name("record-v1.json")
NOTHING = Stored(Head(), pb.UsageTotals())


def report(day, users=("ann",), jobs=(), seconds=3600):
    amounts = {"gpu_seconds": seconds, "core_seconds": 2 * seconds, "gib_seconds": 3 * seconds}
    rows = [pb.UsageRow(queue="root.a", user=user, **amounts) for user in users]
    since = (FIRST_DAY + day) * DAY
    runs = [pb.JobRun(name=name, ended=since) for name in jobs]
    return pb.UsageReport(since=since, totals={"until": since + 1}, rows=rows, jobs=runs)


class Record:
    def __init__(self, reader, writer):
        self.reader, self.writer = Store(reader, "default", NAME), Store(writer, "default", NAME)

    async def add(self, *args, **fields):
        await self.writer.add(await self.reader.head() or NOTHING, report(*args, **fields))

    async def gpu_seconds(self):
        found = Counter()
        async for day in self.reader.days((await self.reader.head()).head):
            found[day.day - FIRST_DAY] += sum(seconds[0] for _, seconds in day.rows())
        return found

    async def jobs(self):
        head = (await self.reader.head()).head
        return sorted([job.name async for runs in self.reader.jobs(head) for job in runs.jobs])


@pytest.fixture
async def record(control_plane, proxy):
    admin, own = map(KubeClient.from_kubeconfig, (control_plane.kubeconfig, proxy.kubeconfig))
    async with admin, own:
        yield Record(admin, own)


async def test_a_report_is_stored_only_over_the_head_that_it_started_from(record):
    await record.add(0)
    first = await record.reader.head()
    await record.add(0)
    for stale in (NOTHING, first):
        with pytest.raises(ConflictError):
            await record.writer.add(stale, report(0))
    assert await record.gpu_seconds() == {0: 7200}


async def test_a_day_and_its_jobs_count_once_whichever_write_fails(record, proxy, monkeypatch):
    monkeypatch.setattr(store_module, "JOB_BYTES_IN_HEAD", 0)
    await record.add(0, jobs=["j0"])
    stale = await record.reader.head()
    for day, (target, applied) in enumerate(
        ((NAME, False), ("-days-0", True), ("-jobs-0", False)), 1
    ):
        proxy.fail(rf"PATCH .*{target}\?", 500, times=1, applied=applied)
        with pytest.raises(ApiError):
            await record.add(day, jobs=["lost"])
        assert await record.gpu_seconds() == dict.fromkeys(range(day), 3600)
        await record.add(day, jobs=[f"j{day}"])
    with pytest.raises(ConflictError):
        await record.writer.add(stale, report(1))
    assert await record.gpu_seconds() == dict.fromkeys(range(4), 3600)
    assert await record.jobs() == ["j0", "j1", "j2", "j3"]


async def test_no_object_outgrows_its_bound_and_the_oldest_days_make_room(record, api, monkeypatch):
    monkeypatch.setattr(store_module, "DAYS", Ring("days", 2))
    rng = random.Random(1)
    for day in range(6):
        names = [rng.randbytes(120).hex() for _ in range(5000)]
        await record.add(day, users=names, jobs=names[:1000])
    assert await record.gpu_seconds() == dict.fromkeys((2, 3, 4, 5), 5000 * 3600)
    sizes = [len(json.dumps(each)) for each in await api.list_all("ConfigMap", "default")]
    assert 350 * 1024 < max(sizes) <= 512 * 1024


def test_the_chart_names_every_page_and_together_they_are_within_50_mib():
    rules = chart.render(namespace="default")["Role", "moorage"]["rules"]
    named = {name for rule in rules for name in rule.get("resourceNames", ()) if NAME in name}
    rings = (layout.DAYS, layout.JOBS)
    assert named == {NAME} | {ring.name(NAME, n) for ring in rings for n in range(ring.pages)}
    assert len(named) * 512 * 1024 <= 50 * 2**20


async def test_version_1_opens_whole_and_is_printed(record, api, control_plane):
    await api.create_all(json.loads(VERSION_1.read_text()))
    assert await record.jobs() == ["team/first", "team/second"]

    def usage(*args):
        where = ("--kubeconfig", control_plane.kubeconfig)
        done = run_moorage("usage", "--since", "2024-10-04", *where, *args)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert usage("--by", "day,queue", "--by", "user", "--csv").splitlines() == [
        "day,queue,user,gpu_hours,core_hours,gib_hours",
        "2024-10-04,lab,'=ann,2.000000,4.000000,6.000000",
        "2024-10-04,root.a,bob,1.000000,2.000000,3.000000",
        "2024-10-05,root.a,bob,0.500000,1.000000,1.500000",
    ]
    by_type = json.loads(usage("--by", "type", "--until", "2024-10-04", "--json"))["rows"]
    assert [(row["type"], row["gpu_hours"]) for row in by_type] == [("h100", 2), ("p4d", 1)]
    assert usage().splitlines()[-1].split() == ["Total", "3.500", "7.000", "10.500"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"metadata": {"annotations": {layout.FORMAT: "2"}}}, "its format is '2'"),
        ({"binaryData": {"record": "AAAA"}}, "is damaged"),
    ],
)
async def test_a_record_that_cannot_be_read_is_named(record, api, change, cause):
    await record.add(0)
    await api.patch("ConfigMap", NAME, change)
    with pytest.raises(MoorageError, match=f"default/{NAME}.*{cause}"):
        await record.reader.head()
