import re

from tests.tools import ROOT


def test_every_test_that_the_guarantees_cite_exists():
    cited = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/contributing/guarantees.md").read_text()))
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert cited
    assert cited - set(re.findall(r"^def (test_\w+)", sources, re.MULTILINE)) == set()
