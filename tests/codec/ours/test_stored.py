import msgspec
import pytest

from gpu_autoscale.codec.ours.stored import from_stored
from gpu_autoscale.model.devices import Device
from gpu_autoscale.model.memory import Memory
from gpu_autoscale.model.shapes import ShapeOverride, digest

DEVICES = (Device(driver="d"),)


def test_a_digest_still_covers_a_devices_default_fields():
    assert digest(ShapeOverride(devices=DEVICES)) == "79496f890fd7e535"


@pytest.mark.parametrize("learned", [{}, {"fingerprint": "f", "labels": []}, {"fingerprint": "f", "labels": {"a": 1}}])
def test_damaged_memory_is_a_validation_error(learned):
    with pytest.raises(msgspec.ValidationError):
        from_stored({"sets": {"a": {"learned": learned}}}, Memory)
