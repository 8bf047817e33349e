import msgspec
import pytest

from gpu_autoscale.cli.input.reading import Reading
from gpu_autoscale.cli.input.summary import add_summary
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.ours.summary import FRESH_ANNOTATION, SUMMARY_NAME, encode_summary, summary_config_map
from gpu_autoscale.model.summary import Summary
from gpu_autoscale.model.text import format_time
from tests.builders import NOW

SUMMARY = Summary(gpus=8)


class OneSummary:
    """An API server on which a user may read the summary and the scaler's Lease, and nothing else."""

    def __init__(self, text, kept_by, renewed):
        spec = {"holderIdentity": "leader", "leaseDurationSeconds": 13, "renewTime": format_time(renewed)}
        lease = {"metadata": {"name": kinds.SCALER_LEASE, "annotations": {FRESH_ANNOTATION: kept_by}}, "spec": spec}
        self._objects = {SUMMARY_NAME: summary_config_map(text), kinds.SCALER_LEASE: lease}

    def get(self, path):
        if (name := path.rpartition("/")[2]) not in self._objects:
            raise ApiError(403, "Forbidden.")
        return msgspec.json.encode(self._objects[name])


@pytest.mark.parametrize(
    ("text", "kept_by", "renewed", "trouble"),
    [
        (encode_summary(SUMMARY), "leader", NOW, ""),
        (encode_summary(SUMMARY), "leader", NOW - 60, "no scaler is leading"),
        (encode_summary(SUMMARY), "the leader before a rollback", NOW, "is not keeping its summary up to date"),
        ('{"summary": "of a later version"}', "leader", NOW, "cannot read the scaler's summary"),
        ("not JSON", "leader", NOW, "cannot read the scaler's summary"),
    ],
)
def test_the_summary_is_used_only_while_the_leaders_lease_vouches_for_it(text, kept_by, renewed, trouble):
    reading = Reading(NOW, namespace="team")
    add_summary(reading, OneSummary(text, kept_by, renewed), kinds.HOME)
    assert reading.summary == (None if trouble else SUMMARY)
    assert trouble in reading.summary_trouble and bool(trouble) == bool(reading.summary_trouble)
