"""What the model's types are built from."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

Labels = Mapping[str, str]
Value = TypeVar("Value")


class Frozen(msgspec.Struct, frozen=True):
    """Plain data. Every time in it is seconds since the epoch, and every duration is seconds."""


class FrozenMap(dict[str, Value]):
    """A mapping that nobody changes, so that what holds it can be a cache key."""

    __slots__ = ()

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


EMPTY: FrozenMap[Any] = FrozenMap()
