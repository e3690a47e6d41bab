import pytest

from tests.core.actions.admission.owner import Owner


@pytest.fixture
def bare():
    """No nodes and no queues."""
    return Owner()


@pytest.fixture
def rig(bare):
    """One ample node."""
    bare.machine("ample", 1000)
    return bare
