"""The engine's CPU time to admit a whole backlog, as fast as a store takes the admissions.

The queues have quota for a few Workloads each, and every Workload ends once its admission is
stored. So the engine decides again after each write.
"""

from __future__ import annotations

import os
import random

from moorage_cli.bench.engine_driver import NODE_CORES, EngineDriver, without_collections
from moorage_cli.bench.ledger import BenchError
from moorage_cli.bench.results import Figures, Result
from moorage_cli.bench.usage import memory_mib
from moorage_cli.bench.workload import Options

COHORT_QUEUES = 6
SECONDS_A_WRITE = 0.004


@without_collections()
def run_admission(scenario: str, options: Options) -> Result:
    driver, chance = EngineDriver(options, 2 * options.queues), random.Random(options.seed)
    cohort = options.queues if scenario == "admission-one-cohort" else COHORT_QUEUES
    driver.put_queues(options.queues, NODE_CORES, cohort)
    driver.stores_at_once = False
    for number in range(options.backlog):
        driver.submit_small(number % options.queues, chance)
    driver.settle()
    while driver.unstored:
        driver.store_next()
        driver.settle(SECONDS_A_WRITE)
        for name in [*driver.running]:
            driver.finish(name)
        driver.settle(SECONDS_A_WRITE)
    if driver.stored:
        raise BenchError(f"{len(driver.stored)} Workloads were never admitted")
    driver.engine.check_invariants()
    figures: Figures = {
        "seconds": driver.cpu,
        "cpu_seconds": driver.cpu,
        "peak_mib": memory_mib(os.getpid()),
        "workload_ms": 1000 * driver.cpu / options.backlog,
        "longest_step_ms": 1000 * driver.longest_step,
        "reasons_per_workload": driver.heard["reasons"] / options.backlog,
    }
    return Result(scenario, "engine", options, figures)
