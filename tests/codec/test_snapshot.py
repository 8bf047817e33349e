import json

import pytest

from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.ours.state import STATE_NAME, State, encode_state
from gpu_autoscale.codec.ours.stored import to_stored
from gpu_autoscale.codec.snapshot import decode_snapshot
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.devices import Device
from gpu_autoscale.model.machines import Resized, Stage
from gpu_autoscale.model.memory import Backoff, Contest, MachineMemory, Memory, NodeGroupMemory, Spend
from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.model.pools import Policy
from gpu_autoscale.model.shapes import LearnedShape
from tests.cluster.stub import raw

LEARNED = LearnedShape(
    fingerprint="f",
    allocatable=FrozenMap({"snake_case": 4}),
    labels=FrozenMap({"a": "b"}),
    taints=(Taint("gpu", "present"),),
    devices=(
        Device(driver="d", attributes=FrozenMap({"new": True, "cores": 1}), capacity=FrozenMap({"memory": "1Gi"})),
    ),
)
MEMORY = Memory(
    groups={
        "whole": NodeGroupMemory(
            machines={"m": MachineMemory(stage=Stage.IDLE, since=3.5, requested_at=1, usable_at=2, idle_since=0)},
            learned=LEARNED,
            usual_seconds={"Driver": 200},
            backoff=Backoff(failures=2, failed_at=5, until=6, cause="Quota", message="no", revision="r"),
            contest=Contest(reversals=1, by="argocd", undone_at=4, pool_generation=2),
            resized=Resized(0, 1, 4),
        )
    },
    refusals=(Backoff(workload="w", node_group="whole", revision="r", message="no", failures=1, failed_at=1, until=9),),
)
# Clusters hold this format. A renamed field of the model would silently lose what they remember.
STORED = {
    "sets": {
        "whole": {
            "machines": {"m": {"stage": "Idle", "since": 3.5, "requestedAt": 1, "usableAt": 2, "idleSince": 0}},
            "learned": {
                "fingerprint": "f",
                "allocatable": {"snake_case": 4},
                "labels": {"a": "b"},
                "taints": [{"key": "gpu", "value": "present"}],
                "devices": [{"driver": "d", "attributes": {"new": True, "cores": 1}, "capacity": {"memory": "1Gi"}}],
            },
            "usualSeconds": {"Driver": 200},
            "backoff": {"failures": 2, "failedAt": 5, "until": 6, "cause": "Quota", "message": "no", "revision": "r"},
            "contest": {"reversals": 1, "by": "argocd", "undoneAt": 4, "poolGeneration": 2},
            "resized": {"before": 0, "after": 1, "at": 4},
        }
    },
    "refusals": [
        {
            "workload": "w",
            "nodeGroup": "whole",
            "revision": "r",
            "message": "no",
            "failures": 1,
            "failedAt": 1,
            "until": 9,
        }
    ],
}


def pool(memory, name="tuning"):
    return raw(name, spec={"machineSets": ["whole"], "maxNodes": 1}, status={"memory": memory})


def test_memory_is_stored_and_restored_in_a_fixed_format():
    restored = decode_snapshot({kinds.GPU_POOL: [pool(STORED | {"fromALaterRelease": 1})]}).memory
    assert (to_stored(MEMORY), restored) == (STORED, MEMORY)
    assert restored.groups["whole"].learned in {LEARNED}


@pytest.mark.parametrize("damaged", ["text", {"sets": []}, {"sets": {"a": {"backoff": {}}}}, {"refusals": [None]}])
def test_damaged_memory_is_lost_for_its_pool_alone(damaged):
    snapshot = decode_snapshot({kinds.GPU_POOL: [pool(damaged, "other"), pool(STORED)]})
    assert (len(snapshot.pools), snapshot.memory) == (2, MEMORY)


def test_the_leaders_settings_and_spend_come_from_the_state():
    state = State(policy=Policy(max_gpus=0, max_monthly_cost=9.5), spend=Spend(amount=1, hourly=2, at=3))
    published = encode_state(state)
    snapshot = decode_snapshot({kinds.STATE: [json.dumps(published).encode()]})
    assert (snapshot.policy, snapshot.memory.spend) == (state.policy, state.spend)
    assert json.loads(published["data"]["state.json"])["policy"] == {"maxGpus": 0, "maxMonthlyCost": 9.5}


def test_a_malformed_object_is_set_aside_with_what_it_may_affect():
    bad_pod = raw("bad", namespace="team", spec={"nodeName": "n", "priority": "high"})
    bad_machine = raw("m", 1, kinds.MACHINE_API, metadata={"ownerReferences": [{"name": "whole"}]}, status=7)
    snapshot = decode_snapshot({kinds.POD: [bad_pod, raw("good", spec={})], kinds.MACHINE: [bad_machine]})
    assert [pod.name for pod in snapshot.pods] == ["good"]
    found = {(each.kind, each.name, each.parent) for each in snapshot.unreadable}
    assert found == {("Pod", "team/bad", "n"), ("Machine", "m", "whole")}


@pytest.mark.parametrize("garbage", [b"[]", b"{"])
def test_no_kind_lets_garbage_through_as_an_error(garbage):
    unreadable = decode_snapshot({kind: [garbage] for kind in kinds.KINDS}).unreadable
    assert {each.kind for each in unreadable} == {kind.name for kind in kinds.KINDS}


def test_objects_in_files_find_their_kind():
    assert kinds.kind_of("scheduling.volcano.sh/v1beta1", "PodGroup") is kinds.GANGS[1]
    assert kinds.kind_of("v1", "ConfigMap", STATE_NAME) is kinds.STATE
    assert kinds.kind_of("v1", "ConfigMap", "sharing") is kinds.OPERATOR_CONFIG
    assert kinds.kind_of("cluster.x-k8s.io/v1beta1", "MachineSet") is None


def test_a_name_stays_one_part_of_a_path():
    assert kinds.POD.path("team", "a/b?c") == "/api/v1/namespaces/team/pods/a%2Fb%3Fc"
