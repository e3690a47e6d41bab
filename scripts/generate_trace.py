"""Writes the example traces for 16 nodes: a day of small GPU jobs and gangs; and scattered GPUs."""

import csv
import random
import sys
from pathlib import Path

NODES, GPUS, DAY, LOAD = 16, 8, 86_400, 0.9
# How often each kind of job comes: (pods, GPUs for each pod, typical minutes).
KINDS = {(1, 1, 25): 70, (1, 2, 40): 14, (1, 4, 60): 8, (2, 8, 60): 5, (8, 8, 70): 3}
POD_COLUMNS = (
    "name cpu_milli memory_mib num_gpu creation_time deletion_time group queue max_runtime"
)


def jobs() -> list[tuple[int, int, int, int]]:
    """Arrival, pods, GPUs for each pod, and seconds."""
    rng, found, work = random.Random(8), [], 0
    while work < LOAD * NODES * GPUS * DAY:
        [(pods, gpus, minutes)] = rng.choices(list(KINDS), list(KINDS.values()))
        seconds = 60 * max(1, round(minutes * min(rng.expovariate(1), 6)))
        found.append((rng.randrange(DAY), pods, gpus, seconds))
        work += pods * gpus * seconds
    return sorted(found)


def scattered() -> list[tuple[str, int, int, int, str]]:
    """Small pods fill the nodes, and a third of them end in an hour. Whole-node jobs then come."""
    found: list[tuple[str, int, int, int, str]] = []
    rng, free = random.Random(8), NODES * GPUS
    while free:
        [gpus] = rng.choices([1, 2, 4], [70, 14, 8])
        if gpus <= free:
            end = 3600 if rng.random() < 1 / 3 else DAY
            found.append((f"job-{len(found)}", gpus, len(found), end, "research"))
            free -= gpus
    return found + [(f"whole-{n}", GPUS, 7200 + 600 * n, DAY, "training") for n in range(4)]


def write(folder: Path) -> None:
    with (folder / "nodes.csv").open("w", newline="") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(["sn", "cpu_milli", "memory_mib", "gpu", "model"])
        rows.writerows([f"gpu-{n:02}", 64_000, 524_288, GPUS, "A100"] for n in range(NODES))
    with (folder / "pods.csv").open("w", newline="") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(POD_COLUMNS.split())
        for number, (arrival, pods, gpus, seconds) in enumerate(jobs()):
            size = [6_000 * gpus, 49_152 * gpus, gpus, arrival, arrival + seconds]
            group, queue = (f"train-{number}", "training") if pods > 1 else ("", "research")
            limit = -(-seconds * 3 // 2 // 900) * 900  # half as much again, in quarter hours
            for member in range(pods):
                name = f"{group}-{member}" if group else f"job-{number}"
                rows.writerow([name, *size, group, queue, limit])
    with (folder / "scattered.csv").open("w", newline="") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow([*POD_COLUMNS.split()[:6], "queue"])
        for name, gpus, *rest in scattered():
            rows.writerow([name, 6_000 * gpus, 49_152 * gpus, gpus, *rest])


if __name__ == "__main__":
    write(Path(sys.argv[1]))
