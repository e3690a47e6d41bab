"""Following the queue file."""

import asyncio

import pytest

from moorage_core.config import ConfigError, load_config
from moorage_core.server import reload


def text(name):
    return f"partitions: [{{queues: [{{name: {name}}}]}}]"


class Watched:
    def __init__(self, path):
        self.path = path
        self.news = asyncio.Queue()

    def save(self, content):
        """Swaps a symlink, as the kubelet does for a mounted ConfigMap."""
        target = self.path.with_name(f"version-{len(list(self.path.parent.iterdir()))}")
        target.write_text(content)
        link = self.path.with_name("link")
        link.symlink_to(target)
        link.replace(self.path)

    async def next(self):
        news = await asyncio.wait_for(self.news.get(), 30)
        return news if isinstance(news, ConfigError) else news.partitions[0].root.children[0].name


@pytest.fixture
async def watched(tmp_path):
    file = Watched(tmp_path / "queues.yaml")
    file.save(text("first"))
    tell = file.news.put_nowait
    watch = reload.watch_file(
        file.path, tell, loaded=load_config(file.path), refuse=tell, interval=0.005
    )
    task = asyncio.create_task(watch)
    yield file
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


async def test_a_bad_version_is_reported_once_and_the_next_good_one_applies(watched):
    watched.save(text("second"))
    assert await watched.next() == "second"
    watched.save(text("not.a.name"))
    assert "queues.yaml:1: 'not.a.name' is not a queue name" in str(await watched.next())
    watched.save(text("second"))
    assert await watched.next() == "second"


async def test_an_emptied_or_deleted_file_leaves_the_old_one_in_force(watched):
    watched.save("")
    assert "has no partitions" in str(await watched.next())
    watched.path.unlink()
    assert "cannot be read" in str(await watched.next())


async def test_a_half_written_file_is_never_applied(watched, monkeypatch):
    reads = iter([text("half").encode()])
    monkeypatch.setattr(reload, "read_bytes", lambda path: next(reads, text("whole").encode()))
    assert await watched.next() == "whole"
