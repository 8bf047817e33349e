"""Take each node group one step towards removing the machines that are to go."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpu_autoscale.model.actions import Evict
from gpu_autoscale.model.plan import Resize, Step
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.disruption.phase import Disruption
from gpu_autoscale.planner.removal import protocol
from gpu_autoscale.planner.state.cluster import ClusterState


@dataclass(frozen=True, slots=True, kw_only=True)
class Removals:
    resizes: Sequence[Resize]
    steps: Sequence[Step]
    next_deadline: float | None
    # These are as in Scratch.
    marked_since: Mapping[str, float]
    unmarked_at: Mapping[str, float]
    pods_before_eviction: Mapping[str, frozenset[str]]


def remove(state: ClusterState, down: Disruption) -> Removals:
    """Groups with nothing due take part too, as they may have a removal to undo."""
    deadlines = Deadlines(state.now)
    resizes, steps, marked_since = [], [], {}
    unmarked_at = dict(state.snapshot.memory.scratch.unmarked_at)
    for name, group in state.groups.items():
        removing = down.removing[name]
        if removing:
            resizes.append(group.resize(-len(removing), next(iter(removing.values()))))
        progress = protocol.advance(group, removing if group.writable else {}, down.decisions, state, deadlines)
        if progress.step:
            steps.append(progress.step)
        if group.writable:
            steps += protocol.drain(group, down.decisions, state)
        if progress.marked_since is not None:
            marked_since[name] = progress.marked_since
        if progress.unmarked:
            unmarked_at[name] = state.now
    return Removals(
        resizes=resizes,
        steps=steps,
        next_deadline=deadlines.earliest,
        marked_since=marked_since,
        unmarked_at=unmarked_at,
        pods_before_eviction=_pods_before_eviction(state, steps),
    )


def _pods_before_eviction(state: ClusterState, steps: Sequence[Step]) -> Mapping[str, frozenset[str]]:
    """For each machine that is being emptied, the UIDs of the pods that it had when evictions started."""
    evicted = {action.uid for step in steps for action in step.actions if isinstance(action, Evict)}
    earlier = state.snapshot.memory.scratch.pods_before_eviction
    if not evicted and not earlier:
        return {}
    pods = {}
    for machine in state.machines_by_node.values():
        if machine.name in earlier and machine.has_removal_taint:
            pods[machine.name] = earlier[machine.name]
        elif any(pod.uid in evicted for pod in machine.pods):
            pods[machine.name] = frozenset(pod.uid for pod in machine.pods)
    return pods
