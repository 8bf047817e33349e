from tests.interface import reference, surface
from tests.tools import ROOT

RELEASED = set(reference.RELEASED.read_text().splitlines())


def test_nothing_that_was_released_is_removed_or_renamed():
    assert sorted(RELEASED - surface.names()) == []


def test_every_public_name_is_on_record():
    assert sorted(surface.names() - RELEASED) == [], "run `make reference`"


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "run `make reference`"


def test_every_metric_is_explained():
    page = (ROOT / "docs/running.md").read_text()
    assert [name for name in surface.metrics() if f"`{name.removeprefix('gpu_autoscale_')}`" not in page] == []
