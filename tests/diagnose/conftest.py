import pytest

from tests.world import World


@pytest.fixture
def fixed(tmp_path):
    """A cluster with no Machine API."""
    return World(tmp_path)


@pytest.fixture
def world(fixed):
    """One sleeping pool of nodes with four GPUs."""
    fixed.machine_set()
    fixed.pool()
    return fixed
