import pytest


@pytest.fixture(autouse=True)
def _no_terminal_width(monkeypatch):
    """Parallel workers, and some shells, set a width that would wrap what the commands print."""
    monkeypatch.delenv("COLUMNS", raising=False)
