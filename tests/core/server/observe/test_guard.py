import asyncio
import socket

import pytest

from moorage_api.errors import MoorageError
from moorage_core.server import health
from moorage_core.server.observe import read_token
from tests.core.server.observe.watched import two_teams
from tests.support import eventually

PRIVATE = [
    "/metrics",
    "/api/overview",
    "/api/explain?name=train",
    "/ws/v1/partitions",
    "/ws/v1/config",
    "/ws/v1/events/batch",
    "/ws/v1/scheduler/healthcheck",
]


async def test_the_clusters_state_needs_the_token():
    async with two_teams().serving(token="s3cret") as core:
        for path in PRIVATE:
            for wrong in ("", "Bearer s3cre", "Bearer s3crét", "Basic s3cret"):
                await core.get(path, 401, headers={"Authorization": wrong})
            await core.get(path, headers={"Authorization": "Bearer s3cret"})


async def test_probes_and_the_pages_files_need_no_token():
    async with two_teams().serving(token="s3cret") as core:
        for path in ("/livez", "/readyz", "/healthz", "/", "/page/main.js"):
            assert "train" not in await core.get(path)
        await core.get("/page/missing.js", 404)


async def test_http_takes_no_writes(core):
    for method in ("POST", "PUT", "PATCH", "DELETE"):
        for path in ("/ws/v1/config", "/ws/v1/partition/default/application/train"):
            async with core.http.request(method, path) as response:
                assert (response.status, (await response.json())["status_code"]) == (405, 405)


async def test_readiness_follows_the_server(core):
    await core.get("/readyz")
    core.ready = False
    await core.get("/readyz", 503)


async def test_health_recomputes_the_totals_on_request(core):
    core.used("root.a")["cpu"] += 1
    assert "root.a" not in await core.get("/healthz", 503)
    report = await core.get("/ws/v1/scheduler/healthcheck")
    assert not report["Healthy"]
    assert "root.a" in report["HealthChecks"][0]["DiagnosisMessage"]
    assert "moorage_healthy 0.0" in await core.get("/metrics")
    await core.get("/livez")


async def test_a_port_in_use_is_one_clear_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listening = two_teams().observer.serve_http(*taken.getsockname(), ready=bool)
        with pytest.raises(MoorageError, match=r"cannot serve HTTP on .*: Address already in use"):
            await listening.__aenter__()


@pytest.mark.parametrize(
    "content", [b"abc", b"abc\r\n", b"\xef\xbb\xbfabc\n", "abc".encode("utf-16")]
)
def test_a_token_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "token").write_bytes(content)
    assert read_token(tmp_path / "token") == "abc"


@pytest.mark.parametrize(
    ("content", "cause"), [(b" \n", "empty"), (b"abc\ndef", "one line"), (b"abc" * 2000, "larger")]
)
def test_a_bad_token_file_is_refused_without_showing_it(tmp_path, content, cause):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(MoorageError, match=cause) as refusal:
        read_token(tmp_path / "t")
    assert "abc" not in str(refusal.value).replace(str(tmp_path), "")


async def test_the_totals_are_checked_in_the_background(monkeypatch):
    monkeypatch.setattr(health, "PERIOD_SECONDS", 0)
    rig = two_teams()
    watchdog = health.Health(rig.engine)
    task = asyncio.create_task(watchdog.run())
    rig.used("root.a")["cpu"] += 1
    await eventually(lambda: "root.a" in watchdog.fault)
    task.cancel()
