import pytest

from tests.core.server.observe.watched import two_teams


@pytest.fixture
async def core():
    async with two_teams().serving() as rig:
        yield rig
