import msgspec
import pytest

from gpu_autoscale.codec.ours.stored import from_stored
from gpu_autoscale.model.memory import Memory


@pytest.mark.parametrize("learned", [{}, {"fingerprint": "f", "labels": []}, {"fingerprint": "f", "labels": {"a": 1}}])
def test_damaged_memory_is_a_validation_error(learned):
    with pytest.raises(msgspec.ValidationError):
        from_stored({"sets": {"a": {"learned": learned}}}, Memory)
