"""The jobs that the stored history lacks."""

from moorage_api.v1 import usage_pb2 as pb
from moorage_api.v1.workloads_pb2 import AdmissionSettings
from moorage_core.engine import Engine
from moorage_core.engine.commands import DEFAULT_PARTITION
from moorage_core.query.lookup import schedulers
from moorage_core.query.slices import Sliced, each


def list_job_runs(engine: Engine, partition: str, now: float) -> Sliced[list[pb.JobRun]]:
    """One that ends meanwhile may be listed twice, but is not missed."""
    [s] = schedulers(engine, partition or DEFAULT_PARTITION)
    runs = s.record.runs
    found = yield from each(s.partition.applications.values(), lambda a: runs.unfinished(a, now))
    return [*(run for jobs in found for run in jobs), *runs.ended.values()]


def settings_in_force(engine: Engine, partition: str) -> AdmissionSettings:
    [s] = schedulers(engine, partition or DEFAULT_PARTITION)
    return s.policies.kueue.queues.settings
