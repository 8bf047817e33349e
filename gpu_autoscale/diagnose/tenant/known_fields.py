"""The fields of a user's own pod whose effect depends on nothing that the summary leaves out.

A pod that uses any other field, one that is added later too, makes `fit` say that it cannot tell.
"""

from collections.abc import Container
from functools import cache
from typing import Any

import msgspec

from gpu_autoscale.model.pods import Pod

_OF_POD = frozenset(
    """namespace name uid created labels owner needs volume_claims volume_classes priority scheduler gates gang
    node nominated_node unschedulable started start_times ready waiting finished failure deleting local_data
    safe_to_evict grace_seconds may_use_gpus_unseen as_daemon pinned prefers_spread scale_up_delay
    preferred_nodes gone_by priority_class""".split()
)
_OF_NEEDS = ("requests", "per_container", "node_selector", "node_affinity", "tolerations", "anti_affinity")

_fields = cache(msgspec.structs.fields)


def accounted_for(pod: Pod) -> bool:
    return has_only(pod, _OF_POD) and has_only(pod.needs, _OF_NEEDS)


def has_only(thing: Any, names: Container[str]) -> bool:
    """Whether every other field is empty, or has its default."""
    others = (field for field in _fields(thing.__class__) if field.name not in names)
    return not any((value := getattr(thing, field.name)) and value != field.default for field in others)
