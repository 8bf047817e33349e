import pytest


@pytest.fixture(autouse=True)
def _no_terminal_width(monkeypatch):
    """Parallel workers, and some shells, set a width that would wrap what the commands print."""
    monkeypatch.delenv("COLUMNS", raising=False)


def pytest_collection_modifyitems(items):
    """The slowest folders start first, so that no worker is left alone with a long file at the end."""
    order = {"properties": 0, "e2e": 1}
    items.sort(key=lambda item: order.get(item.path.parent.name, len(order)))
