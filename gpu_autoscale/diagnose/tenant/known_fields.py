"""The fields of the planner's input that the summary accounts for: it carries them, or no scale-up depends on them.

An object in which any other field is set makes its part of the summary inexact, and a user is then told "cannot tell".
So a feature that adds a field cannot make a user's answer wrong. To make the answer exact again, carry the field in the
summary or, if no scale-up depends on it, just list it here.
"""

import dataclasses
from collections.abc import Container
from functools import cache
from typing import Any

import msgspec

from gpu_autoscale.model.machines import NodeGroupSpec, ScalingRules
from gpu_autoscale.model.memory import Memory
from gpu_autoscale.model.pods import Needs, Pod
from gpu_autoscale.model.pools import Policy, Pool
from gpu_autoscale.model.shapes import Shape
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState, NodeGroup, PoolState

_ACCOUNTED_FOR = {
    ClusterState: """snapshot now nodes pods_by_node unbound_pods is_accelerator gpus_of pools groups
        machines_by_node expected_shapes finished_pods_by_node starting_outside_groups
        unhealthy_nodes health_memory stage_times totals
        spend next_deadline""",
    PoolState: "spec groups problems replicas min_nodes window next_window too_many_unhealthy",
    Pool: """name machine_sets group_kind max_nodes min_nodes idle_timeout ready_timeout mode paused replicas_exempt
        node namespaces pod_selector steer consolidate_after hourly_price hourly_prices schedule reservations
        spare_gpus spare_slots uid generation invalid""",
    NodeGroup: """spec pool previous mode ready_timeout hourly_price live_machines machines shape
        shape_problem learned usual_seconds backoff health_backoff in_backoff contest template
        advice_only_reason""",
    NodeGroupSpec: """name kind uid resource_version replicas template rules rolling_out paused autoscaler managed_by
        machine_pool replicas_writer removal resized""",
    ScalingRules: """can_pick_machine deleting_count_as_replicas nodeless_go_first newcomers_go_first
        ties_with_mark_after delete_policy""",
    MachineState: """name group_name resource node previous pods gpu_pods gpus gpus_used stage stage_since
        requested_at usable_at just_became_usable bought_for failure remade furthest_stage progress_at
        updating_since failed_because health health_memory""",
    Shape: """fingerprint allocatable accelerators devices gpus labels taints daemons mig_profiles slices_as_gpus
        shared one_per_container device_memory sources""",
    Policy: "max_gpus max_hourly_cost max_monthly_cost min_pod_priority",
    Memory: "sets refusals spend health evictions scratch",
    # For a pod of the user's own, these are the fields whose effect depends on nothing that the summary leaves out.
    Pod: """namespace name uid created labels owner needs volume_claims volume_classes priority scheduler gates gang
        node nominated_node unschedulable started start_times ready waiting finished failure deleting local_data
        safe_to_evict grace_seconds""",
    Needs: "requests per_container node_selector node_affinity tolerations anti_affinity",
}
_NAMES = {kind: frozenset(names.split()) for kind, names in _ACCOUNTED_FOR.items()}


def accounted_for(*things: object) -> bool:
    return all(has_only(thing, _known_names(type(thing))) for thing in things)


def _known_names(kind: type) -> frozenset[str]:
    """A codec may subclass a class of the model. The planner cannot see the fields that it adds."""
    if kind in _NAMES:
        return _NAMES[kind]
    model = next(base for base in kind.__mro__ if base in _NAMES)
    added = {name for name, _ in _defaults(kind)} - {name for name, _ in _defaults(model)}
    return _NAMES[model] | added


def has_only(thing: Any, names: Container[str]) -> bool:
    """Whether every other field is empty, or has its default."""
    for name, default in _defaults(thing.__class__):
        if name not in names and (value := getattr(thing, name)) and value != default:
            return False
    return True


@cache
def _defaults(kind: Any) -> list[tuple[str, Any]]:
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else msgspec.structs.fields(kind)
    return [(field.name, field.default) for field in fields]
