"""Model values as the JSON that we store in the cluster.

Each stored struct names its JSON fields with msgspec's `rename`. Defaults are left out and unknown fields are skipped.
"""

from functools import cache
from typing import Any, TypeVar, get_args

import msgspec

from gpu_autoscale.model.base import FrozenMap

Stored = TypeVar("Stored", bound=msgspec.Struct)

_fields = cache(msgspec.structs.fields)


def to_stored(value: Any) -> Any:
    # Not msgspec's `omit_defaults`: that compares by identity, so it would write 0.0 or a new empty map. It would also
    # change the digests that hash a Device.
    if isinstance(value, msgspec.Struct):
        items = ((field, getattr(value, field.name)) for field in _fields(type(value)))
        return {field.encode_name: to_stored(item) for field, item in items if item != field.default}
    if isinstance(value, dict):
        return {key: to_stored(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [to_stored(item) for item in value]
    return msgspec.to_builtins(value)


def from_stored(data: Any, struct: type[Stored]) -> Stored:
    """Raises msgspec.ValidationError where the data does not have the struct's form."""
    return msgspec.convert(data, struct, dec_hook=_frozen_map)


def _frozen_map(map_type: Any, data: Any) -> FrozenMap[Any]:
    [value_type] = get_args(map_type)
    return FrozenMap(msgspec.convert(data, dict[str, value_type], dec_hook=_frozen_map))  # type: ignore[valid-type]
