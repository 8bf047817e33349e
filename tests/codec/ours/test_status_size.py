import msgspec
import pytest
from msgspec.structs import replace

from gpu_autoscale.codec.ours.pools import PoolRecord
from gpu_autoscale.codec.ours.status import encode_status, restore_memory
from gpu_autoscale.codec.ours.status_size import MAX_STATUS_BYTES, MOST_REFUSALS
from gpu_autoscale.model.memory import Backoff, Spend
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.plan import plan
from tests.builders import NOW, machine, machine_set, node, pod, pool

BACKOFF = Backoff(failures=3, failed_at=NOW, until=NOW + 600, cause="Quota", message="no\nmore " * 100_000)


def stored(nodes=0, gpus=1, refusals=0):
    """A pool's status, and the memory that the next leader gets from it."""
    names = [f"a-machine-with-a-long-generated-name-in-us-east-1a-{number}" for number in range(nodes)]
    snapshot = Snapshot(
        pools=[pool(max_nodes=nodes, idle_timeout=0)],
        node_groups=[machine_set(replicas=nodes)],
        machines=[machine(name, node=name, usable_at=NOW - 3600) for name in names],
        nodes=[node(name) for name in names],
        pods=[pod(name.ljust(253, "x"), gpus, node=name) for name in names],
    )
    decided = plan(snapshot, NOW)
    refused = tuple(
        Backoff(workload=str(n), node_group="whole", message="no " * 1000, failures=1, failed_at=NOW, until=NOW + n)
        for n in range(refusals)
    )
    sets = {"whole": replace(decided.memory.groups["whole"], backoff=BACKOFF)}
    decided = replace(decided, memory=replace(decided.memory, groups=sets, refusals=refused))
    record = PoolRecord(snapshot.pools[0])
    status = encode_status(record, decided.pools[0], decided, NOW, dry_run=False)
    read_back = PoolRecord(record.pool, msgspec.json.decode(msgspec.json.encode(status)))
    assert encode_status(read_back, decided.pools[0], decided, NOW, dry_run=False) == read_back.status
    return status, restore_memory([read_back], Spend())


def test_the_refusals_that_last_longest_are_kept():
    status, memory = stored(refusals=3000)
    assert len(msgspec.json.encode(status)) < 100_000
    assert sorted(int(each.workload) for each in memory.refusals) == list(range(3000 - MOST_REFUSALS, 3000))


@pytest.mark.parametrize(("nodes", "gpus", "remembered"), [(200, 0, 200), (1500, 1, 0), (1500, 0, 0)])
def test_a_status_is_bounded_and_keeps_its_counts_and_backoff(nodes, gpus, remembered):
    status, memory = stored(nodes, gpus, refusals=3000)
    assert len(msgspec.json.encode(status)) <= MAX_STATUS_BYTES
    assert (status["nodes"], len(memory.groups["whole"].machines)) == (nodes, remembered)
    assert memory.groups["whole"].backoff.until == BACKOFF.until
