"""Limits on what a file may hold, checked before the costly work, so that a hostile file fails at once."""

from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.snapshot import Snapshot

DEEPEST = 100
MOST_ALIASED_VALUES = 500_000
MOST_REPLICAS = 50_000
MOST_JSON_VALUES, MOST_YAML_VALUES = 20_000_000, 5_000_000
# Kubernetes objects take 10 characters or more for each value. `[[],[],...]` takes 1.5, and 20 times that in memory.
_FEWEST_CHARACTERS_PER_VALUE = 6
_VALUES_ALWAYS_ALLOWED = 200_000
_MOST_YAML_EVENTS_CUT = 100_000  # the parser's time for each grows with its depth


def check_value_count(text: str, name: str, *, is_json: bool) -> None:
    """Counts punctuation, which is quick and close enough."""
    separators = (",", "[", "{") if is_json else (",", "[", "{", ": ", "- ", "? ", "-\n")
    limit = MOST_JSON_VALUES if is_json else MOST_YAML_VALUES
    limit = min(limit, _VALUES_ALWAYS_ALLOWED + len(text) // _FEWEST_CHARACTERS_PER_VALUE)
    if sum(map(text.count, separators)) > limit:
        cure = "Give only Kubernetes objects, or use `snapshot`, which saves far less."
        raise UserError(f"{name} holds more than {limit:,} values, which is the limit for a file of its size.", cure)


def check_cluster_size(snapshot: Snapshot, name: str) -> None:
    """A plan follows each replica and each spare GPU, so a few large numbers cost as much as a huge file."""
    replicas = sum(node_group.replicas for node_group in snapshot.node_groups)
    spare_gpus = sum(pool.spare_gpus for pool in snapshot.pools)
    spare_gpus += sum(slot.count for pool in snapshot.pools for slot in pool.spare_slots)
    if replicas + spare_gpus > MOST_REPLICAS:
        cause = f"{name} has {replicas:,} replicas of MachineSets and {spare_gpus:,} spare GPUs and slots."
        raise UserError(cause, f"At most {MOST_REPLICAS:,} in all can be planned for: look for a mistyped number.")


def too_deep(name: str) -> UserError:
    return UserError(f"{name} is nested more than {DEEPEST} deep.")


def checked_yaml(text: str, name: str, loader: Any, *, cut_deep_values: bool) -> str:
    """Refuses aliases that expand too far. What nests too deeply is refused, or else replaced by null."""
    pieces = []
    depth = events_cut = copied_to = 0
    for event in _with_aliases_counted(yaml.parse(text, loader), name):
        if depth > DEEPEST:
            events_cut += 1
            if not cut_deep_values or events_cut > _MOST_YAML_EVENTS_CUT:
                raise too_deep(name)
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
            if depth == DEEPEST + 1:
                start: Any = event.start_mark
                pieces.append(text[copied_to : start.index])
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
            if depth == DEEPEST:
                # A block ends where the next line's content starts, so that line's indentation is put back.
                end: Any = event.end_mark
                pieces.append(" null\n" + " " * end.column)
                copied_to = end.index
    return "".join([*pieces, text[copied_to:]])


def _with_aliases_counted(events: Iterable[yaml.Event], name: str) -> Iterator[yaml.Event]:
    sizes: dict[str, int] = {}  # by anchor
    unclosed: list[tuple[str | None, int]] = []  # each open collection's anchor, and the values that came before it
    values = aliased = 0
    for event in events:
        if isinstance(event, yaml.AliasEvent):
            size = sizes.get(event.anchor or "", 1)
            values, aliased = values + size, aliased + size
            if aliased > MOST_ALIASED_VALUES:
                raise UserError(f"The aliases in {name} expand to more than {MOST_ALIASED_VALUES:,} values.")
        elif isinstance(event, yaml.ScalarEvent):
            size = 1 + len(event.value) // 100
            values += size
            if event.anchor:
                sizes[event.anchor] = size
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, values))
            values += 1
            if event.anchor:
                sizes[event.anchor] = MOST_ALIASED_VALUES + 1  # until it is closed, an alias of it never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            if anchor:
                sizes[anchor] = values - before
        yield event
