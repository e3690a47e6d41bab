"""A real Prometheus that scrapes the given addresses, with the project's alerting rules."""

import asyncio
import json
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from moorage_cli.cluster.binaries import binary
from moorage_cli.cluster.process import Process, free_ports

MONITORING = Path(__file__).parents[2] / "deploy" / "monitoring"


class Prometheus:
    def __init__(self, http):
        self._http = http

    async def get(self, route, **parameters):
        """The `data` of a route under /api/v1."""
        async with self._http.get(f"/api/v1/{route}", params=parameters) as response:
            body = await response.json()
            assert body["status"] == "success", (parameters, body)
            return body["data"]

    async def query(self, expression):
        """Each series of an instant query, as its labels and its value."""
        series = (await self.get("query", query=expression))["result"]
        return [(each["metric"], float(each["value"][1])) for each in series]


@asynccontextmanager
async def prometheus(folder, *targets, interval="200ms"):
    """`targets` are `host:port`. Prometheus takes up to 5 s to begin scraping them."""
    config = {
        "global": {"scrape_interval": interval, "evaluation_interval": interval},
        "rule_files": [str(MONITORING / "alerts.yaml")],
        "scrape_configs": [{"job_name": "moorage", "static_configs": [{"targets": targets}]}],
    }
    (folder / "prometheus.json").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    command = [
        binary("prometheus"),
        f"--config.file={folder / 'prometheus.json'}",
        f"--storage.tsdb.path={folder / 'tsdb'}",
        f"--web.listen-address={address}",
    ]
    process = Process("prometheus", command, folder / "prometheus.log")
    try:
        await asyncio.to_thread(process.wait_for, lambda: "Server is ready" in process.output())
        async with aiohttp.ClientSession(f"http://{address}") as http:
            yield Prometheus(http)
    finally:
        process.kill()
