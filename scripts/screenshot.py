"""Takes the README's picture of the web page: a real core, given a generated cluster and jobs.

Usage: python scripts/screenshot.py docs/images/page.png
"""

import asyncio
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.async_api import async_playwright

from moorage_core.engine import INSTANCE_TYPE_LABEL
from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec, ShapeSpec, amounts_of
from moorage_core.server.core import Core, Settings, serve

GPU, GIB = "nvidia.com/gpu", 1 << 30
QUEUES = """
partitions:
- name: default
  nodesortpolicy: {type: binpacking}
  preemption: {enabled: false}
  queues:
  - name: root
    submitacl: "*"
    queues:
    - name: research
      resources: {guaranteed: {nvidia.com/gpu: 800}}
      queues:
      - {name: language, resources: {guaranteed: {nvidia.com/gpu: 480}}}
      - {name: vision, resources: {guaranteed: {nvidia.com/gpu: 200}, max: {nvidia.com/gpu: 400}}}
      - {name: robotics, resources: {guaranteed: {nvidia.com/gpu: 120}, max: {nvidia.com/gpu: 256}}}
    - name: product
      resources: {guaranteed: {nvidia.com/gpu: 400}, max: {nvidia.com/gpu: 640}}
      queues:
      - {name: ranking, resources: {guaranteed: {nvidia.com/gpu: 240}}}
      - {name: speech, resources: {guaranteed: {nvidia.com/gpu: 96}, max: {nvidia.com/gpu: 128}}}
    - {name: etl, resources: {max: {vcore: 12000}}}
"""
# A queue, a job's name, its pods, and the GPUs of each.
JOBS = [
    *[("etl", "spark-ingest", 70, 0)] * 12,
    *[("research.language", "pretrain", 20, 8)] * 4,
    *[("research.vision", "segment", 22, 4)] * 3,
    *[("product.ranking", "sweep", 37, 2)] * 2,
    ("research.robotics", "rollouts", 75, 1),
    ("product.speech", "transcribe", 116, 1),
    ("product.speech", "distil", 8, 4),
    ("research.language", "pretrain-70b", 64, 8),
    ("etl", "spark-daily", 40, 0),
    ("research.vision", "eval", 6, 1),
]


async def populate(core: Core) -> None:
    chance, now = random.Random(1), time.time()
    for number in range(480):
        gpus = 8 * (number >= 300)
        kind = "p5.48xlarge" if gpus else "m7i.16xlarge"
        capacity = {"cpu": 64_000 + 4_000 * gpus, "memory": (256 + 96 * gpus) * GIB, GPU: gpus}
        capacity["pods"] = 110
        name = f"{'gpu' if gpus else 'cpu'}-{number:03}"
        labels = {INSTANCE_TYPE_LABEL: kind}
        core.loop.apply(
            cmd.AddNode(name, dict(capacity), labels=labels, unschedulable=number % 190 == 77)
        )
        daemons = ShapeSpec(amounts_of({"cpu": 0 if gpus else chance.randrange(1, 30) * 1000}))
        core.loop.apply(cmd.PutAsk(f"system-{name}", "", daemons, node=name))
    for number, (queue, name, pods, gpus) in enumerate(JOBS):
        app = f"{queue.rpartition('.')[2]}/{name}-{number}"
        created, gang = now - 190 * (len(JOBS) - number), GangSpec(min_members=pods)
        core.loop.apply(cmd.AddApplication(app, f"root.{queue}", created=created, gang=gang))
        cores = 6 * gpus or chance.choice((8, 12, 14))
        shape = ShapeSpec(amounts_of({"cpu": cores * 1000, "memory": cores * 4 * GIB, GPU: gpus}))
        limit = chance.randrange(20, 200) * 60
        for pod in range(pods):
            core.loop.apply(cmd.PutAsk(f"{app}-{pod}", app, shape, max_runtime=limit))
        await asyncio.sleep(3)  # So that the charts of recent totals have something to show.


async def main(target: str) -> None:
    with tempfile.NamedTemporaryFile("w") as config:
        config.write(QUEUES)
        config.flush()
        async with serve(Settings(config=Path(config.name))) as core, async_playwright() as driver:
            await populate(core)
            browser = await driver.chromium.launch(executable_path=shutil.which("chromium"))
            page = await browser.new_page(viewport={"width": 1400, "height": 900})
            await page.goto(f"http://{core.http_address}/")
            await page.wait_for_selector("#status[data-state=live]")
            await page.screenshot(path=target)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
