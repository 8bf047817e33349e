import signal

import pytest

from tests.e2e.rig.plane import Plane


@pytest.fixture(scope="session")
def shared_plane(tmp_path_factory):
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # so that a timeout cleans up too
    plane = Plane(tmp_path_factory.mktemp("plane"))
    try:
        plane.start()
        yield plane
    finally:
        plane.stop()


@pytest.fixture
def plane(shared_plane):
    """A real control plane with nothing in it."""
    shared_plane.wipe()
    return shared_plane
