import pytest
import tenacity

from tests.cluster.stub import Stub


@pytest.fixture
def stub(tmp_path):
    server = Stub(tmp_path)
    yield server
    server.close()


@pytest.fixture(autouse=True)
def no_jitter(monkeypatch):
    monkeypatch.setattr(tenacity.wait_random_exponential, "__call__", lambda self, state: 0.01)
