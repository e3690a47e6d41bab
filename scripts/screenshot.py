"""Takes the manual's pictures of the web page: a real core, given a generated cluster and jobs.

Usage: python -m scripts.screenshot docs/images
"""

import asyncio
import shutil
import sys
from pathlib import Path

from playwright.async_api import async_playwright

from scripts.sample_cluster import sample_cluster

PICTURES = {
    "page.png": ("nodes?job=language/pretrain-9", "#map .lit"),
    "timeline.png": ("timeline", ".lane .reserved"),
}


async def main(folder: Path) -> None:
    # The pauses give the charts of recent totals something to show.
    async with sample_cluster(blocks=9, pause=6) as core, async_playwright() as driver:
        browser = await driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page(viewport={"width": 1600, "height": 900})
        for name, (address, drawn) in PICTURES.items():
            await page.goto(f"http://{core.http_address}/#/{address}")
            await page.wait_for_selector(drawn)
            await page.screenshot(path=folder / name)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
