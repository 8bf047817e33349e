"""MachineDeployments, Cluster API's MachineSets and Clusters, each as far as it can be read alone."""

from collections.abc import Mapping

import msgspec

from gpu_autoscale.codec.cluster_api.machines import GROUP, NODE_POOL, PAUSED, ClusterApiStatus
from gpu_autoscale.codec.core.nodes import WireTaint
from gpu_autoscale.codec.meta import Json, ObjectMeta, Reference, Wire, decoder, labels_of, object_decoder
from gpu_autoscale.codec.node_groups.annotations import Replicas, annotated_autoscaler, removal_of, resized_of
from gpu_autoscale.codec.node_groups.capacity_annotations import hints_of
from gpu_autoscale.codec.node_groups.managers import ManagedMeta, replicas_manager, replicas_writer
from gpu_autoscale.model.base import Frozen, FrozenMap
from gpu_autoscale.model.machines import GroupKind, NodeGroupSpec, ScalingRules, Template, platform_of
from gpu_autoscale.model.shapes import digest

OPENSHIFT_NAMESPACE = "openshift-cluster-api"
CLUSTER_CLASS = "ClusterClass"  # as the model's `managed_by`

# A marked Machine goes before all but those that are being deleted already, under every delete policy.
RULES = ScalingRules(
    can_pick_machine=True, deleting_count_as_replicas=True, nodeless_go_first=False, newcomers_go_first=False
)
_TOPOLOGY = f"topology.{GROUP}/"
_SYNCED_DOMAINS = ("node-restriction.kubernetes.io", f"node.{GROUP}")  # with their subdomains


class _Bootstrap(Wire):
    config_ref: Reference = msgspec.field(default_factory=Reference)
    data_secret_name: str = ""


class _TemplatedMachineSpec(Wire):
    infrastructure_ref: Reference = msgspec.field(default_factory=Reference)
    bootstrap: _Bootstrap = msgspec.field(default_factory=_Bootstrap)
    version: str = ""
    failure_domain: str | int = ""  # a bare number in YAML, on Azure
    taints: list[WireTaint] = []


class _TemplatedMachine(Wire):
    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)
    spec: _TemplatedMachineSpec = msgspec.field(default_factory=_TemplatedMachineSpec)


class _GroupSpec(Wire):
    cluster_name: str = ""
    replicas: Replicas = 1
    template: _TemplatedMachine = msgspec.field(default_factory=_TemplatedMachine)


class _Group(Wire):
    metadata: ManagedMeta
    spec: _GroupSpec
    status: ClusterApiStatus = msgspec.field(default_factory=ClusterApiStatus)


class _TopologyDeployment(Wire):
    name: str = ""
    replicas: int | None = None


class _TopologyWorkers(Wire):
    machine_deployments: list[_TopologyDeployment] = []


class _ClusterTopology(Wire):
    workers: _TopologyWorkers = msgspec.field(default_factory=_TopologyWorkers)


class _ClusterSpec(Wire):
    paused: bool = False
    topology: _ClusterTopology = msgspec.field(default_factory=_ClusterTopology)


class MachineSource(Frozen, frozen=True):
    """What decides a Machine's hardware. An infrastructure template cannot be edited, so its name stands for it."""

    template_kind: str
    template_name: str
    failure_domain: str


class ClusterApiGroup(NodeGroupSpec, frozen=True, kw_only=True):
    """A MachineDeployment or a MachineSet. Its `template` lacks what the infrastructure template says."""

    namespace: str
    cluster: str  # as namespace/name
    source: MachineSource
    revision: str  # a digest of every field whose change starts a rollout
    deployment: str = ""  # of a MachineSet, as namespace/name
    topology_name: str | None = None  # its name in the Cluster's topology, if a ClusterClass made it


class ClusterApiCluster(Frozen, frozen=True):
    name: str  # as namespace/name
    paused: bool
    without_replicas: frozenset[str]  # the MachineDeployments of its topology whose replicas it leaves alone


_group, _cluster = decoder(_Group), object_decoder(_ClusterSpec, Wire)


def decode_deployment(raw: Json) -> ClusterApiGroup:
    return _decode_group(raw, GroupKind.MACHINE_DEPLOYMENT)


def decode_set(raw: Json) -> ClusterApiGroup:
    return _decode_group(raw, GroupKind.CLUSTER_API_MACHINE_SET)


def decode_cluster(raw: Json) -> ClusterApiCluster:
    wire = _cluster(raw)
    meta, deployments = wire.metadata, wire.spec.topology.workers.machine_deployments
    unset = frozenset(each.name for each in deployments if each.replicas is None)
    return ClusterApiCluster(f"{meta.namespace}/{meta.name}", wire.spec.paused, unset)


def _decode_group(raw: Json, kind: GroupKind) -> ClusterApiGroup:
    wire = _group(raw)
    meta, machine = wire.metadata, wire.spec.template.spec
    infrastructure, bootstrap = machine.infrastructure_ref, machine.bootstrap
    source = MachineSource(infrastructure.kind, infrastructure.name, str(machine.failure_domain))
    labels = _node_labels(wire.spec.template.metadata.labels, meta.namespace)
    taints = tuple(taint.to_model() for taint in machine.taints)
    deployment = next((each.name for each in meta.owner_references if each.kind == "MachineDeployment"), "")
    from_cluster_class = f"{_TOPOLOGY}owned" in meta.labels
    return ClusterApiGroup(
        kind=kind,
        name=f"{meta.namespace}/{meta.name}",
        uid=meta.uid,
        resource_version=meta.resource_version,
        replicas=wire.spec.replicas,
        rules=RULES,
        template=Template(
            fingerprint=digest(
                (source.template_kind, source.template_name, source.failure_domain),
                labels,
                sorted((taint.key, taint.value, taint.effect) for taint in taints),
            ),
            platform=platform_of(source.template_kind),
            labels=labels,
            taints=taints,
            hints=hints_of(meta.annotations),
        ),
        # Not `spec.paused`, which stops rollouts and lets scaling go on.
        paused=PAUSED in meta.annotations or wire.status.holds("Paused") or bool(meta.deletion_timestamp),
        rolling_out=wire.status.holds("RollingOut"),
        autoscaler=annotated_autoscaler(meta.annotations, GROUP),
        managed_by="HyperShift" if NODE_POOL in meta.annotations else replicas_manager(meta),
        replicas_writer=replicas_writer(meta),
        removal=removal_of(meta.annotations),
        resized=resized_of(meta.annotations),
        namespace=meta.namespace,
        cluster=f"{meta.namespace}/{wire.spec.cluster_name}",
        source=source,
        revision=digest(source, machine.version, bootstrap.config_ref.name or bootstrap.data_secret_name),
        deployment=f"{meta.namespace}/{deployment}" if deployment else "",
        topology_name=meta.labels.get(f"{_TOPOLOGY}deployment-name", "") if from_cluster_class else None,
    )


def _node_labels(labels: Mapping[str, str], namespace: str) -> FrozenMap[str]:
    """The Machine's labels that Cluster API copies to its node. OpenShift's build of it copies all."""
    if namespace == OPENSHIFT_NAMESPACE:
        return labels_of(labels)
    return labels_of({key: value for key, value in labels.items() if _is_synced(key.partition("/")[0])})


def _is_synced(domain: str) -> bool:
    return domain == "node-role.kubernetes.io" or f".{domain}".endswith(tuple(f".{each}" for each in _SYNCED_DOMAINS))
