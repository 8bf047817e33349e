import re

from gpu_autoscale import __version__
from tests.interface import crd, reference, surface
from tests.tools import ROOT


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "run `make reference`"


def test_every_metric_is_explained():
    page = (ROOT / "docs/running.md").read_text()
    assert [name for name in surface.metrics() if f"`{name.removeprefix('gpu_autoscale_')}`" not in page] == []


def test_the_crd_is_current():
    assert crd.PATH.read_text() == crd.text(), "run `make reference`"


def test_the_manifests_name_this_versions_image():
    texts = "".join(path.read_text() for path in (ROOT / "manifests").rglob("*.yaml"))
    assert set(re.findall(r"/gpu-autoscale/gpu-autoscale:(\S+)", texts)) == {__version__}
