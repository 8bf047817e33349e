"""Cluster API and NodePools are listed only where a pool uses them, and their trouble stays with that pool."""

import threading

import pytest

from gpu_autoscale.cluster import optional_apis
from gpu_autoscale.cluster.api import ManagementApi
from gpu_autoscale.cluster.cache import Cache
from gpu_autoscale.cluster.writer import RecheckFailed, Writer
from gpu_autoscale.codec import kinds
from gpu_autoscale.model.actions import MarkMachine, Recheck, WriteNodeGroup
from gpu_autoscale.model.memory import Backoff, Memory, NodeGroupMemory
from gpu_autoscale.model.pools import Policy
from gpu_autoscale.planner.plan import plan
from tests.builders import NOW
from tests.cluster.stub import HANG_UP, Reply, Stream, Stub, page, raw, thing
from tests.tools import until

CAPI = "/apis/cluster.x-k8s.io/v1beta2/namespaces"
CAPI_KINDS = ("machinedeployments", "machinesets", "machines", "clusters")
TEMPLATES = "/apis/infrastructure.cluster.x-k8s.io/v1beta2/namespaces/capi/awsmachinetemplates"
NODE_POOLS = "/apis/hypershift.openshift.io/v1beta1/namespaces/clusters/nodepools"
HOSTED_MACHINES = f"{CAPI}/clusters-ml/machines"


def serve(stub, path, *items):
    stub.on("GET", path, page(*items))
    stub.on("WATCH", path, Stream())


def deployment(version=1, **annotations):
    template = {"spec": {"infrastructureRef": {"kind": "AWSMachineTemplate", "name": "g5"}}}
    return thing(
        "gpus", version, "capi", spec={"replicas": 0, "template": template}, metadata={"annotations": annotations}
    )


def node_pool(replicas, version=1):
    return thing("gpus", version, "clusters", spec={"clusterName": "ml", "replicas": replicas})


@pytest.fixture
def management(tmp_path):
    (tmp_path / "management").mkdir()
    server = Stub(tmp_path / "management")
    serve(server, NODE_POOLS, node_pool(1))
    serve(server, HOSTED_MACHINES)
    yield server
    server.close()


@pytest.fixture
def start(stub, request, monkeypatch):
    monkeypatch.setattr(optional_apis, "GRACE", 0.05)
    stub.on("GET", "/apis", {})
    for path in [kind.path() for kind in kinds.KINDS if not kind.optional] + [f"{CAPI}/capi/{k}" for k in CAPI_KINDS]:
        serve(stub, path)
    serve(stub, f"{CAPI}/capi/machinedeployments", deployment())
    serve(stub, TEMPLATES, thing("g5", 1, "capi", spec={"template": {"spec": {"instanceType": "g5.12xlarge"}}}))

    def start(management=None, **spec):
        serve(stub, kinds.GPU_POOL.path(), thing("tuning", spec={"maxNodes": 4, **spec}))
        stopping = threading.Event()
        cache = Cache(
            stub.api(), kinds.HOME, lambda *_: None, stopping, management and ManagementApi(str(management.kubeconfig))
        )
        request.addfinalizer(stopping.set)
        request.addfinalizer(cache.node_groups.stop)
        cache.start()
        cache.wait_for_sync()
        return cache

    return start


def snapshot_when(cache, condition, memory=None):
    def found():
        snapshot = cache.fresh and cache.snapshot(Policy(), memory or Memory())
        return snapshot if snapshot and condition(snapshot) else None

    return until("the snapshot", found, 20, every=0.02)


def asked(stub):
    return {each.path for each in stub.seen if "x-k8s.io/v1beta2" in each.path or "hypershift" in each.path}


def test_nothing_is_asked_for_where_no_pool_uses_it(stub, management, start):
    cache = start(management, machineSets=["gpus"])
    snapshot_when(cache, lambda snapshot: snapshot.pools)
    assert (asked(stub), management.seen) == (set(), [])


def test_a_machine_deployment_brings_its_namespace_and_its_own_providers_templates(stub, start):
    cache = start(machineDeployments=["capi/gpus"])
    [group] = snapshot_when(cache, lambda snapshot: snapshot.node_groups).node_groups
    assert (group.name, group.template.instance_type) == ("capi/gpus", "g5.12xlarge")
    assert asked(stub) == {TEMPLATES, *(f"{CAPI}/capi/{each}" for each in CAPI_KINDS)}

    stub.on("PATCH", f"{CAPI}/capi/machines/m", thing("m", 2, "capi", spec={}))
    Writer(stub.api(), cache.node_groups).apply(MarkMachine("capi/m", True, group.kind), lambda: None)
    assert list(stub.requests("PATCH")[0].body["metadata"]["annotations"]) == ["cluster.x-k8s.io/delete-machine"]


@pytest.mark.parametrize(
    ("path", "failure", "said"),
    [
        (f"{CAPI}/capi/machines", Reply(403), "manifests --cluster-api capi"),
        (TEMPLATES, Reply(500, {"message": "conversion webhook failed"}), "conversion webhook failed"),
    ],
)
def test_a_group_that_is_seen_only_in_part_is_set_aside_and_keeps_its_memory(stub, start, path, failure, said):
    stub.on("GET", path, failure)
    backoff = Backoff(failures=2, failed_at=NOW, until=NOW + 600, cause="Quota", message="")
    memory = Memory(groups={"capi/gpus": NodeGroupMemory(backoff=backoff)})
    snapshot = snapshot_when(start(machineDeployments=["capi/gpus"]), lambda each: said in str(each.unreadable), memory)
    decided = plan(snapshot, NOW)
    assert (snapshot.node_groups, decided.memory.groups) == ([], memory.groups)
    assert said in decided.pools[0].problems[0].words(NOW)


def test_a_group_that_leaves_its_pool_is_watched_until_our_annotations_are_off_it(stub, start):
    serve(
        stub,
        f"{CAPI}/capi/machinedeployments",
        deployment(**{"gpu-autoscale.io/resized": '{"before":1,"after":0,"at":1}'}),
    )
    cache = start(machineDeployments=["capi/gpus"])
    snapshot_when(cache, lambda snapshot: snapshot.node_groups)
    cache.stores[kinds.GPU_POOL].observe("DELETED", raw("tuning", 2))
    [step] = plan(snapshot_when(cache, lambda snapshot: snapshot.node_groups), NOW).steps
    stub.on("PATCH", f"{CAPI}/capi/machinedeployments/gpus", deployment(version=2))
    Writer(stub.api(), cache.node_groups).apply(step.actions[0], lambda: None)
    assert cache.node_groups.watches() == ([], [])


def test_a_node_pool_is_read_by_name_and_rechecked_on_the_management_cluster(stub, management, start):
    cache = start(management, nodePools=["clusters/gpus"])
    snapshot_when(cache, lambda snapshot: snapshot.node_groups)
    assert (asked(stub), asked(management)) == (set(), {NODE_POOLS, HOSTED_MACHINES})
    assert {each.query["fieldSelector"] for each in management.seen if each.path == NODE_POOLS} == {
        "metadata.name=gpus"
    }

    writer, recheck = Writer(stub.api(), cache.node_groups), Recheck(machines=(), nodes=())
    to_zero = WriteNodeGroup(
        name="clusters/gpus", resource_version="1", replicas=0, removal=None, resized=None, recheck=recheck
    )
    management.on("PATCH", f"{NODE_POOLS}/gpus", node_pool(0, version=2))
    unseen = thing(
        "new",
        2,
        "clusters-ml",
        spec={},
        metadata={"annotations": {"hypershift.openshift.io/nodePool": "clusters/gpus"}},
    )
    management.on("GET", HOSTED_MACHINES, page(unseen), page())
    with pytest.raises(RecheckFailed):
        writer.apply(to_zero, lambda: None)
    writer.apply(to_zero, lambda: None)
    assert cache.node_groups.group("clusters/gpus").replicas == 0


@pytest.mark.parametrize("failure", [HANG_UP, Reply(401), Reply(503)])
def test_a_management_cluster_that_is_out_of_reach_stops_every_plan_and_is_named(management, start, failure):
    management.on("GET", NODE_POOLS, failure)
    cache = start(management, nodePools=["clusters/gpus"])
    until("the cause", lambda: "The management cluster" in cache.stale_reason(), 20, every=0.02)
    assert (cache.fresh, cache.unavailable()) == (False, [])
    serve(management, NODE_POOLS, node_pool(1))
    snapshot_when(cache, lambda snapshot: snapshot.node_groups)


def test_a_node_pool_that_we_may_not_read_stops_only_its_pool(management, start):
    management.on("GET", NODE_POOLS, Reply(403))
    snapshot_when(start(management, nodePools=["clusters/gpus"]), lambda each: "--node-pool" in str(each.unreadable))


def test_without_a_management_kubeconfig_the_pool_says_so(start):
    snapshot_when(start(nodePools=["clusters/gpus"]), lambda each: "--management-kubeconfig" in str(each.unreadable))
