"""Measures how soon the web page answers a click, on a generated cluster.

    python -m benchmarks.page --blocks 40 --jobs 10000

A block has 128 nodes. The clock runs in Chromium, from the change of the address until the frame
after the answer is in the page. The core and the browser run on the same machine.
"""

import argparse
import asyncio
import shutil
from statistics import median

from playwright.async_api import async_playwright

from scripts.sample_cluster import sample_cluster

ROUNDS = 5
# Each address, and what shows that it has been drawn.
STEPS = {
    "Jobs": ("jobs", "#range"),
    "Search": ("jobs?q=jobset/language/pretrain-70b", "#jobs tr:only-child a"),
    "Open a job": ("jobs?q=jobset/language/pretrain-70b&job=language/pretrain-9", "#panel dl"),
    "Map": ("nodes", "#map i"),
    "Light up a gang": ("nodes?job=language/pretrain-9", "#map .lit"),
    "Open a node": ("nodes?node=gpu-0100", "#panel .meters"),
    "Timeline": ("timeline", "#timeline section"),
    "Queues": ("queues", "#queues td"),
}
WATCH = """() => {
    window.longest = 0;
    new PerformanceObserver((tasks) => {
        longest = Math.max(longest, ...tasks.getEntries().map((task) => task.duration));
    }).observe({ type: "longtask" });
}"""
TIME = """async ([address, drawn]) => {
    const frame = () => new Promise(requestAnimationFrame);
    const began = performance.now();
    longest = 0;
    location.hash = `#/${address}`;
    while (!document.querySelector(drawn)?.checkVisibility()) await frame();
    await frame();
    await frame();
    return [performance.now() - began, longest];
}"""


async def measure(blocks: int, jobs: int) -> None:
    times: dict[str, list[list[float]]] = {name: [] for name in STEPS}
    async with sample_cluster(blocks, jobs) as core, async_playwright() as driver:
        browser = await driver.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(ROUNDS):
            page = await browser.new_page(viewport={"width": 1440, "height": 900})
            await page.goto(f"http://{core.http_address}/#/jobs?state=rejected")
            await page.wait_for_selector("#jobs .empty")
            await page.evaluate(WATCH)
            for name, step in STEPS.items():
                times[name].append(await page.evaluate(TIME, list(step)))
            totals = await page.inner_text("#tiles")
            await page.close()
    print(" ".join(totals.split()))
    for name, samples in times.items():
        shown, blocked = (median(column) for column in zip(*samples, strict=True))
        print(f"{name:16} shown after {shown:5.0f} ms; longest task {blocked:4.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=40)
    parser.add_argument("--jobs", type=int, default=10_000)
    options = parser.parse_args()
    asyncio.run(measure(options.blocks, options.jobs))
