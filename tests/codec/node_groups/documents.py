"""Cluster API's and HyperShift's objects, and the Snapshot that they make."""

import json
from collections import defaultdict

from gpu_autoscale.codec import kinds, node_group_apis
from gpu_autoscale.codec.ours.snapshot_file import encode_saved
from gpu_autoscale.codec.snapshot import decode_object, decode_snapshot

GROUP = "cluster.x-k8s.io"
NODE_POOL = "hypershift.openshift.io/nodePool"
AWS = {"instanceType": "g5.12xlarge", "rootVolume": {"size": 200}}


def capi(kind, name, spec, namespace="infra", version="v1beta2", status=None, **metadata):
    metadata = {"name": name, "namespace": namespace, **metadata}
    return {
        "apiVersion": f"{GROUP}/{version}",
        "kind": kind,
        "metadata": metadata,
        "spec": spec,
        "status": status or {},
    }


def group_spec(replicas=1, template="gpu-1", kind="AWSMachineTemplate", zone="us-east-1a", labels=None, **machine):
    machine = {"failureDomain": zone, "infrastructureRef": {"kind": kind, "name": template}, **machine}
    return {"clusterName": "main", "replicas": replicas, "template": {"metadata": {"labels": labels}, "spec": machine}}


def deployment(spec=None, **more):
    return capi("MachineDeployment", "gpu", spec or group_spec(), **more)


def machine_set(name="gpu-a", spec=None, owner="gpu", **more):
    owners = [{"kind": "MachineDeployment", "name": owner}] if owner else []
    return capi("MachineSet", name, spec or group_spec(), ownerReferences=owners, **more)


def machine(name="m", owner="gpu-a", group="gpu", **more):
    labels = {f"{GROUP}/set-name": owner, f"{GROUP}/deployment-name": group}
    return capi("Machine", name, {}, labels=labels, ownerReferences=[{"kind": "MachineSet", "name": owner}], **more)


def template(spec=AWS, kind="AWSMachineTemplate", **more):
    return capi(kind, "gpu-1", {"template": {"spec": spec}}, **more) | {"apiVersion": f"infrastructure.{GROUP}/v1beta2"}


def node_pool(platform=None, conditions=(), **spec):
    spec = {"clusterName": "team.a", "replicas": 1, "platform": platform or {"type": "AWS", "aws": AWS}, **spec}
    made = capi("NodePool", "gpu", spec, "clusters", status={"conditions": list(conditions)})
    return made | {"apiVersion": "hypershift.openshift.io/v1beta1"}


def gpu_pool(**spec):
    metadata, spec = {"name": "tuning"}, {"maxNodes": 4, **spec}
    return {"apiVersion": "gpu-autoscale.io/v1alpha1", "kind": "GPUPool", "metadata": metadata, "spec": spec}


def condition(kind, holds=True, **more):
    return {"type": kind, "status": str(holds), **more}


def by_kind(documents):
    found = defaultdict(list)
    for each in documents:
        kind = node_group_apis.kind_of(each) or kinds.kind_of(each["apiVersion"], each["kind"])
        found[kind].append(json.dumps(each).encode())
    return found


def snapshot_of(*documents):
    """It also checks that a snapshot file keeps all that is read of them."""
    snapshot = decode_snapshot(by_kind(documents))
    saved = decode_snapshot(by_kind(encode_saved(by_kind(documents), 0, frozenset(), ())["items"]))
    assert (saved.node_groups, saved.machines) == (snapshot.node_groups, snapshot.machines)
    return snapshot


def group_of(*documents):
    [group] = snapshot_of(*documents).node_groups
    return group


def lists_for(*documents):
    decoded = {kind: [decode_object(kind, raw) for raw in raws] for kind, raws in by_kind(documents).items()}
    pools = [record.pool for record in decoded.get(kinds.GPU_POOL, ())]
    listed = node_group_apis.to_list(pools, lambda kind: decoded.get(kind, ()))
    return {(each.kind.resource, each.namespace, each.name) for each in listed}
