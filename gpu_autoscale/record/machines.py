"""The entries of machines, from one plan to the next."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from gpu_autoscale.model.machines import Instance, Machine, Stage
from gpu_autoscale.model.plan import MachineReport, NodeGroupReport
from gpu_autoscale.model.quantities import CPU, MEMORY, MIB
from gpu_autoscale.model.shapes import Shape
from gpu_autoscale.record.entries import MachineLife, Rate
from gpu_autoscale.record.sighting import Sighting

MOST_STAGES = 40  # in one entry
_MOST_PODS_NAMED = 3


def lives_after(lives: Mapping[str, MachineLife], seen: Sighting) -> Iterator[MachineLife]:
    """Every life that lasts, and those that have just ended. `lives` are by name."""
    left = dict(lives)
    for pool in seen.plan.pools:
        for group in pool.node_groups:
            for report in group.machines:
                if machine := seen.machines.get(report.name):
                    life = left.pop(machine.name) if _is_same(left.get(machine.name), machine, pool.name) else None
                    yield from _advanced(life or _new(machine, report, pool.name, seen), machine, report, group, seen)
    for life in left.values():
        yield life if _is_only_unseen(life, seen) else _ended(life, seen)


def _is_same(life: MachineLife | None, machine: Machine, pool: str) -> bool:
    return life is not None and (life.uid, life.pool) == (machine.uid, pool)


def _is_only_unseen(life: MachineLife, seen: Sighting) -> bool:
    """Its pool is invalid, or its Machine or node group cannot be read. It is paid for all the same."""
    snapshot = seen.snapshot
    if life.name in seen.placed or not any(life.node_group in pool.node_groups for pool in snapshot.pools):
        return False
    return life.name in seen.machines or any(each.name in (life.name, life.node_group) for each in snapshot.unreadable)


def _ended(life: MachineLife, seen: Sighting) -> MachineLife:
    why = "it has left the pool" if life.name in seen.machines else life.went_because
    return replace(life, end=max(seen.gone_at, life.start), went_because=why)


def _new(machine: Machine, report: MachineReport, pool: str, seen: Sighting) -> MachineLife:
    start = seen.start_of(machine.created)
    life = MachineLife(name=machine.name, uid=machine.uid, start=start, pool=pool, node_group=machine.node_group)
    if start > machine.created:
        return replace(life, used=True)  # for all that is known
    pods = [
        each.pod.key for each in seen.plan.verdicts.values() if each.node and each.node in (report.name, report.node)
    ]
    more = f" and {len(pods) - _MOST_PODS_NAMED} more" if len(pods) > _MOST_PODS_NAMED else ""
    writers = (each.replicas_writer for each in seen.snapshot.node_groups if each.name == machine.node_group)
    asked_for = ", ".join(pods[:_MOST_PODS_NAMED]) + more or seen.raised_for.get(machine.node_group, "")
    return replace(life, asked_by=next(writers, "") or "someone", asked_for=asked_for)


def _advanced(
    life: MachineLife, machine: Machine, report: MachineReport, group: NodeGroupReport, seen: Sighting
) -> Iterator[MachineLife]:
    if not life.stages or life.stages[-1][1] != report.stage:
        if len(life.stages) >= MOST_STAGES:
            yield replace(life, end=seen.now, is_last=False)
            life = replace(life, start=seen.now, stages=(), rates=(), is_first=False)
        life = _in_new_stage(life, machine, report, group.shape or Shape(), seen)
    launched = bool(machine.provider_id or life.node)
    running = launched and machine.instance is Instance.UNKNOWN
    if not life.rates or (life.rates[-1].running, life.rates[-1].price) != (running, group.hourly_price):
        # A provider reports an instance some time after it has begun to charge for it.
        earlier = life.rates if life.failure or not life.is_first or any(each.running for each in life.rates) else ()
        rate = Rate(at=seen.now if earlier else life.start, running=running, price=group.hourly_price)
        life = replace(life, rates=(*earlier, rate))
    yield life


def _in_new_stage(
    life: MachineLife, machine: Machine, report: MachineReport, shape: Shape, seen: Sighting
) -> MachineLife:
    life = replace(
        life,
        stages=(*life.stages, (seen.now if life.stages else life.start, report.stage.value)),
        node=report.node or life.node,
        gpus=shape.gpus or life.gpus,
        units=shape.offered_gpus or life.units,
        cpu_milli=shape.allocatable.get(CPU, 0),
        memory_mib=shape.allocatable.get(MEMORY, 0) // MIB,
    )
    if report.stage is Stage.FAILED and report.reason:
        return replace(life, failure=report.reason.words(seen.now))
    if report.stage is Stage.DELETING:
        ours = seen.lowered_for.get(machine.node_group, "the scaler removed it")
        was_ours = machine.marked or any(stage == Stage.FENCED for _, stage in life.stages[-2:-1])
        why = "it had failed" if life.failure else ours if was_ours else "something else deleted it"
        return replace(life, went_because=why)
    return life
