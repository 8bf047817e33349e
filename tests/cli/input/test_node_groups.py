"""The plugin on clusters whose machines come from Cluster API or from NodePools, live and from its snapshots."""

import time
from collections import defaultdict

import pytest
import tenacity
import yaml

from gpu_autoscale.cli.input.saved import read_saved
from gpu_autoscale.codec import kinds, node_group_apis
from gpu_autoscale.codec.ours.summary import FRESH_ANNOTATION, SUMMARY_NAME, encode_summary, summary_config_map
from gpu_autoscale.codec.plugin import evidence
from gpu_autoscale.diagnose.tenant.summarise import summarise
from gpu_autoscale.model.text import format_time
from tests.cluster.stub import Reply, Stub, page
from tests.codec.node_groups import documents as capi
from tests.e2e.rig.objects import GPU_TAINT
from tests.world import ALL_KINDS, World, job, run

CONTROL_PLANE = "clusters-team-a"


def serve(stub, objects):
    """Lists of each kind, across the cluster and in each namespace. There is no Machine API."""
    lists = defaultdict(list, {kind.path(): [] for kind in ALL_KINDS if not kind.group.startswith("machine.")})
    for each in objects:
        kind = evidence.kind_of(each)
        # The stub ignores field selectors, so a pod would also be in its namespace's list of ended pods.
        for namespace in {"", each["metadata"].get("namespace", "") if each["kind"] != "Pod" else ""}:
            lists[kind.path(namespace)].append(each)
    stub.on("GET", "/api", {})
    stub.on("GET", "/apis", {"groups": [{"name": capi.GROUP}]})
    for path, items in lists.items():
        stub.on("GET", path, page(*items))
    return stub


@pytest.fixture
def stubs(tmp_path, monkeypatch):
    monkeypatch.setattr(tenacity.wait_random_exponential, "__call__", lambda self, state: 0)
    for name in ("here", "management"):
        (tmp_path / name).mkdir()
    here, management = Stub(tmp_path / "here"), Stub(tmp_path / "management")
    yield here, management
    here.close()
    management.close()


def machine_of(node, namespace, name):
    node["metadata"]["annotations"] = {f"{capi.GROUP}/machine": name, f"{capi.GROUP}/cluster-namespace": namespace}


def deployment(name, cluster, namespace="infra"):
    return capi.capi("MachineDeployment", name, capi.group_spec(replicas=0) | {"clusterName": cluster}, namespace)


@pytest.fixture
def cluster_api(tmp_path):
    """It manages itself, and two other clusters: one in the same namespace, and one in another."""
    world = World(tmp_path)
    machine_of(world.find("Node", "worker"), "infra", "worker")
    world.objects += [capi.capi("Machine", "worker", {"clusterName": "main"}), capi.template()]
    world.objects += [deployment("gpu", "main"), deployment("theirs", "other"), deployment("far", "far", "far")]
    world.pod("tune", 4)
    return world


def node_pool(name, cluster="team.a", **spec):
    found = capi.node_pool(clusterName=cluster, **{"replicas": 0, "taints": [GPU_TAINT], **spec})
    return found | {"metadata": {"name": name, "namespace": "clusters"}}


@pytest.fixture
def hosted(tmp_path, stubs):
    """The hosted cluster's world, and the objects of its management cluster."""
    world = World(tmp_path)
    worker = world.find("Node", "worker")
    machine_of(worker, CONTROL_PLANE, "worker")
    worker["metadata"]["labels"][capi.NODE_POOL] = "workers"
    world.pod("tune", 4)
    return world, [node_pool("gpu"), node_pool("theirs", "team.b")]


def flags(stubs, world, management=None):
    here = ["--kubeconfig", serve(stubs[0], world.objects).kubeconfig]
    return here if management is None else [*here, "--management-kubeconfig", serve(stubs[1], management).kubeconfig]


def live_and_saved(source, tmp_path):
    assert run("snapshot", tmp_path / "saved", "--force", *source).status == 0
    return source, ["--snapshot", tmp_path / "saved"]


def test_with_no_pool_only_this_clusters_machine_deployments_are_found(cluster_api, stubs, tmp_path):
    for source in live_and_saved(flags(stubs, cluster_api), tmp_path):
        text = run("init", *source).out
        assert [each["spec"].get("machineDeployments") for each in yaml.safe_load_all(text)] == [["infra/gpu"]]
        assert "--cluster-api infra" in " ".join(text.replace("#", "").split())
        [command] = run("why", "tune", "-o", "json", *source).json["commands"]
        assert command == "oc scale machinedeployments.cluster.x-k8s.io/gpu -n infra --replicas=1"
        assert run("why", "machinedeployment/infra/gpu", "-o", "json", *source).json["name"] == "infra/gpu"
        assert run("init", "--stock", *source).status == 2


def test_a_pool_of_machine_deployments(cluster_api, stubs, tmp_path):
    cluster_api.add(capi.gpu_pool(machineDeployments=["infra/gpu"]))
    for source in live_and_saved(flags(stubs, cluster_api), tmp_path):
        assert run("status", "-o", "json", *source).json["pools"][0]["machineSets"] == ["infra/gpu"]
        assert "from MachineDeployment infra/gpu" in run("fit", "-f", "-", *source, stdin=yaml.dump(job("x"))).out
        [finding] = run("doctor", "-o", "json", *source).json["findings"]
        assert (finding["id"], finding["object"]) == ("PoolNotTainted", "MachineDeployment/infra/gpu")
        assert "bootstrap configuration" in finding["fix"]


def test_cluster_api_that_may_not_be_listed_stops_only_the_answers_that_need_it(cluster_api, stubs):
    forbidden = node_group_apis.api_named("MachineDeployment").group_kind.path("infra")
    source = flags(stubs, cluster_api)
    stubs[0].on("GET", forbidden, Reply(403))
    assert "machinedeployments.cluster.x-k8s.io in infra" in run("plan", *source).err
    assert run("plan", *source).status == 0
    cluster_api.add(capi.gpu_pool(machineDeployments=["infra/gpu"]))
    source = flags(stubs, cluster_api)
    stubs[0].on("GET", forbidden, Reply(403))
    assert run("plan", *source).status == 2


def test_init_finds_this_hosted_clusters_node_pools_and_advises_several(hosted, stubs, tmp_path):
    for source in live_and_saved(flags(stubs, *hosted), tmp_path):
        text = run("init", *source).out
        assert [each["spec"].get("nodePools") for each in yaml.safe_load_all(text)] == [["clusters/gpu"]]
        assert "several small NodePools" in text


def test_a_command_for_the_management_cluster_carries_its_kubeconfig(hosted, stubs):
    [command] = run("why", "tune", "-o", "json", *flags(stubs, *hosted)).json["commands"]
    scale = "oc scale nodepools.hypershift.openshift.io/gpu -n clusters --replicas=1"
    assert command == f"{scale} --kubeconfig={stubs[1].kubeconfig}"


def test_a_pool_of_node_pools_with_a_machine_on_its_way(hosted, stubs, tmp_path):
    world, management = hosted
    world.add(capi.gpu_pool(nodePools=["clusters/gpu"]))
    machine = capi.capi("Machine", "gpu-1", {}, CONTROL_PLANE, annotations={capi.NODE_POOL: "clusters/gpu"})
    machine["metadata"]["creationTimestamp"] = format_time(time.time())
    management[:] = [node_pool("gpu", replicas=1), machine]
    for source in live_and_saved(flags(stubs, world, management), tmp_path):
        assert run("why", "tune", "-o", "json", *source).json["reason"] == "NodeOnItsWay"
        assert "of NodePool clusters/gpu" in run("why", f"machine/{CONTROL_PLANE}/gpu-1", *source).out
        assert [each["id"] for each in run("doctor", "-o", "json", *source).json["findings"]] == [
            "PoolShrinksOnlyWhole"
        ]


def test_without_the_management_kubeconfig_it_says_so_and_does_not_guess(hosted, stubs):
    world, _ = hosted
    assert "--management-kubeconfig" in run("init", *flags(stubs, world)).err
    world.add(capi.gpu_pool(nodePools=["clusters/gpu"]))
    refused = run("plan", *flags(stubs, world))
    assert (refused.status, "--management-kubeconfig" in refused.err) == (2, True)
    assert run("why", "tune", "-o", "json", *flags(stubs, world)).json["reason"] == "Unknown"


def test_without_the_management_kubeconfig_the_scalers_summary_answers(hosted, stubs, tmp_path):
    world, management = hosted
    world.add(capi.gpu_pool(nodePools=["clusters/gpu"]))
    live_and_saved(flags(stubs, world, management), tmp_path)
    seen = read_saved(str(tmp_path / "saved")).analyse()
    summary = summary_config_map(encode_summary(summarise(seen.snapshot, seen.plan, seen.now)))
    lease = world.find("Lease", kinds.SCALER_LEASE)
    lease["metadata"]["annotations"] = {FRESH_ANNOTATION: lease["spec"]["holderIdentity"]}
    lease["spec"] |= {"renewTime": format_time(time.time()), "leaseDurationSeconds": 600}
    stubs[0].on("GET", kinds.STATE.path(name=SUMMARY_NAME), summary)
    stubs[0].on("GET", kinds.LEASE.path(name=kinds.SCALER_LEASE), lease)
    assert run("why", "tune", "-o", "json", *flags(stubs, world)).json["reason"] == "NeedsNewNode"


def test_a_management_cluster_that_is_out_of_reach_is_named(hosted, stubs):
    source = flags(stubs, *hosted)
    stubs[1].close()
    result = run("status", *source)
    assert (result.status, "management cluster" in result.err) == (2, True)
