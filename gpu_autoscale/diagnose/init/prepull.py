"""A DaemonSet that pulls images on the pools' nodes while their driver builds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.init import Proposal
from gpu_autoscale.diagnose.wording import listed
from gpu_autoscale.model.base import Labels
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.machines import NodeGroupSpec
from gpu_autoscale.model.nodes import DOMAIN, Taint
from gpu_autoscale.model.pods import Toleration
from gpu_autoscale.model.pools import Pool
from gpu_autoscale.model.quantities import DISK, GIB
from gpu_autoscale.planner.fit.matching import tolerates
from gpu_autoscale.planner.shapes.bring_up import is_bring_up_taint

NAME = "gpu-prepull"
# For each kind of node group, a label that would reach its nodes, and where it goes. Nothing of ours reads it.
# Cluster API copies only labels of a few domains from a Machine to its Node.
_POOL_LABELS = {
    "MachineSet": (f"{DOMAIN}/pool", "spec.template.spec.metadata.labels"),
    "MachineDeployment": ("node.cluster.x-k8s.io/pool", "spec.template.metadata.labels"),
    "NodePool": (f"{DOMAIN}/pool", "spec.nodeLabels"),
}
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ASSUMED_IMAGE_SIZE = 20 * GIB  # of a serving or training image that no node has yet
SYSTEM_IMAGES_SIZE = 30 * GIB  # a guess at the operating system, OpenShift's own images and the GPU Operator's
GARBAGE_COLLECTED_ABOVE = 0.85  # of the disk: the kubelet's default imageGCHighThresholdPercent
_INTERNAL_REGISTRY = "image-registry.openshift-image-registry.svc"
_SHARED_PROJECTS = frozenset(("openshift", "redhat-ods-applications", "opendatahub"))
_ON_EVERY_WORKER = ("node-role.kubernetes.io/worker", "kubernetes.io/os", "kubernetes.io/arch")
_TAINTS_WHILE_JOINING = (
    Taint("node.kubernetes.io/not-ready"),
    Taint("node.cloudprovider.kubernetes.io/uninitialized"),
)
# The DaemonSet controller adds tolerations for taints of this prefix, such as that of a cordon.
_KUBERNETES_TAINTS = "node.kubernetes.io/"
_OPEN = "any pod there could run a private image without credentials"


class PrepullRequest(NamedTuple):
    namespace: str
    images: Sequence[str]
    pull_secrets: Sequence[str] = ()
    pools: Sequence[str] = ()  # when empty, all that may have the images

    @property
    def private(self) -> bool:
        """The internal registry shows a project's images only to that project, unless it is one of the shared ones."""
        projects = (image.split("/")[1:2] for image in self.images if image.startswith(_INTERNAL_REGISTRY))
        return bool(self.pull_secrets) or any(not _SHARED_PROJECTS.issuperset(project) for project in projects)


def prepull_for(request: PrepullRequest, analysis: Analysis, image_sizes: Mapping[str, int]) -> Proposal:
    """`image_sizes` has those of the images that some node holds."""
    pools, shared = _pools(request, analysis)
    pool_of = {name: pool.name for pool in pools for name in pool.node_groups if name in analysis.node_groups}
    if not pool_of:
        if analysis.unreadable_groups:
            raise UserError(analysis.unreadable_groups, "Correct it.")
        raise UserError("There is no GPU MachineSet to pull images for.", "Create one; it may have 0 replicas.")
    selectors = {name: _selector(analysis.node_groups[name]) for name in pool_of}
    unselectable = [name for name, labels in selectors.items() if not labels.keys() - set(_ON_EVERY_WORKER)]
    selectors = {name: labels for name, labels in selectors.items() if name not in unselectable}
    if not selectors:
        cause = f"Nothing tells the new nodes of {listed(unselectable)} from any other before their driver is up."
        raise UserError(cause, _label_advice(unselectable[0], pool_of, analysis))
    tolerations = _tolerations(list(selectors), analysis)
    elsewhere = list(_other_matches(selectors, tolerations, pool_of, analysis))
    if elsewhere and request.private:
        raise UserError(
            f"The images would reach other nodes too, and {_OPEN}.", " ".join(elsewhere).replace("Warning: ", "")
        )
    remarks = [
        f"Pulls {listed(request.images, most=len(request.images))} on each node of "
        f"{listed(dict.fromkeys(pool_of[name] for name in selectors))}, from the moment it joins.",
        "Nothing in an image is run. Each container's command does not exist, and the kubelet finds that out only "
        "after the pull. So these pods show CreateContainerError and are never Ready, which means that it worked. A "
        "pull that fails, as when the GPU Operator restarts CRI-O, is tried again.",
        *(
            f"Warning: {analysis.group_title(name)} is left out, because its template has no label or instance "
            f"type to select its nodes by. {_label_advice(name, pool_of, analysis)}"
            for name in unselectable
        ),
        *([f"Left out, as other teams use them too: {listed(shared)}. Name one with --pool."] if shared else []),
        *elsewhere,
        *_small_disks(request.images, list(selectors), image_sizes, analysis),
        *_about_access(request),
    ]
    if analysis.snapshot.namespaces and request.namespace not in analysis.snapshot.namespaces:
        remarks.append(f"Warning: there is no namespace {request.namespace} yet.")
    return Proposal(_daemon_set(request, list(selectors.values()), tolerations), tuple(remarks))


def _pools(request: PrepullRequest, analysis: Analysis) -> tuple[list[Pool], list[str]]:
    """Those to pull on, and the names of those that a private image is kept from because other teams use them too."""
    if unknown := [name for name in request.pools if name not in analysis.pools]:
        raise UserError(f"There is no pool {listed(unknown, 'or')}.", "See `oc get gpupools`.")
    pools = [pool for pool in analysis.pools.values() if not request.pools or pool.name in request.pools]
    if not (request.private and pools):
        return pools, []
    team = request.namespace
    closed = [pool.name for pool in pools if pool.namespaces and team not in pool.namespaces]
    if closed and (request.pools or len(closed) == len(pools)):
        cause = f"Pool {listed(closed)} is kept for other teams, and {_OPEN}."
        raise UserError(cause, f"Use a pool whose spec.wakeFor.namespaces has {team}.")
    own = pools if request.pools else [pool for pool in pools if set(pool.namespaces) == {team}]
    shared = [pool.name for pool in pools if pool not in own and pool.name not in closed]
    if not own:
        cause = f"Other teams use pool {listed(shared)} too, and {_OPEN}."
        raise UserError(cause, "If they may all read it, name the pool with --pool.")
    return own, shared


def _selector(node_group: NodeGroupSpec) -> Labels:
    """What a node has as soon as it joins. The labels of NFD and the GPU Operator come minutes later."""
    template = node_group.template
    return {**template.labels, INSTANCE_TYPE: template.instance_type} if template.instance_type else template.labels


def _tolerations(node_groups: Sequence[str], analysis: Analysis) -> list[Toleration]:
    taints = list(_TAINTS_WHILE_JOINING)
    for _, group in analysis.node_group_reports:
        if group.name in node_groups and group.shape:
            taints += group.shape.taints
    for name in node_groups:
        taints += analysis.node_groups[name].template.taints
    for node in analysis.gpu_nodes:
        taints += filter(is_bring_up_taint, node.taints)
    blocking = (taint for taint in taints if taint.effect != "PreferNoSchedule")
    return list(dict.fromkeys(Toleration(taint.key, "Exists", effect=taint.effect) for taint in blocking))


def _other_matches(
    selectors: Mapping[str, Labels], tolerations: Sequence[Toleration], pool_of: Mapping[str, str], analysis: Analysis
) -> Iterator[str]:
    """The nodes outside these pools that would pull the images too, and the MachineSets that could make such nodes."""
    too_wide: set[str] = set()

    def matches(labels: Labels, taints: Sequence[Taint]) -> bool:
        lasting = (taint for taint in taints if not taint.key.startswith(_KUBERNETES_TAINTS) and not taint.ours)
        if not all(tolerates(tolerations, taint) for taint in lasting):
            return False
        selecting = [name for name, wanted in selectors.items() if wanted.items() <= labels.items()]
        too_wide.update(selecting)
        return bool(selecting)

    ours = {each.name for each in analysis.machines if each.node_group.name in pool_of}
    nodes = [
        node.name for node in analysis.nodes.values() if node.name not in ours and matches(node.labels, node.taints)
    ]
    others = (each for each in analysis.node_groups.values() if each.name not in pool_of)
    node_groups = [each.name for each in others if matches(_selector(each), each.template.taints)]
    if nodes:
        yield f"Warning: these nodes are not in those pools, and would pull the images too: {listed(nodes)}."
    if node_groups:
        yield f"Warning: new nodes of {listed(map(analysis.group_title, node_groups))} would pull them too."
    for name in sorted(too_wide):
        yield f"A label would tell {analysis.group_title(name)} from them. {_label_advice(name, pool_of, analysis)}"


def _label_advice(name: str, pool_of: Mapping[str, str], analysis: Analysis) -> str:
    kind = analysis.node_groups[name].kind
    key, field = _POOL_LABELS[kind]
    value = pool_of[name][:63].rstrip("-.")
    return f"Add {key}: {value} to the {kind}'s {field}, and run this again."


def _small_disks(
    images: Sequence[str], node_groups: Sequence[str], sizes: Mapping[str, int], analysis: Analysis
) -> Iterator[str]:
    needed = sum(sizes.get(image, ASSUMED_IMAGE_SIZE) for image in images)
    guess = ""
    if any(image not in sizes for image in images):
        guess = f", at an assumed {ASSUMED_IMAGE_SIZE // GIB} GiB for each that no node has yet"
    for _, group in analysis.node_group_reports:
        if group.name not in node_groups or group.shape is None:
            continue
        disk = analysis.node_groups[group.name].template.capacity.get(DISK) or group.shape.allocatable.get(DISK, 0)
        room = max(disk * GARBAGE_COLLECTED_ABOVE - SYSTEM_IMAGES_SIZE, 0)
        if disk and needed > room:
            yield (
                f"Warning: the disk of {analysis.group_title(group.name)} may be too small. "
                f"Of its {disk / GIB:.0f} GiB, about {room / GIB:.0f} GiB are left for images before the kubelet "
                "deletes some, and these take "
                f"{needed / GIB:.0f} GiB{guess}. Enlarge the root volume, or pull fewer."
            )


def _about_access(request: PrepullRequest) -> Iterator[str]:
    if request.pull_secrets:
        yield f"It uses pull secret {listed(request.pull_secrets)}, which must be in namespace {request.namespace}."
    else:
        yield (
            f"It names no pull secret, so it has the cluster's and those of service account default in "
            f"{request.namespace}. Name others with --pull-secret."
        )
    exposure = (
        "any pod on the node can run it without credentials once it is there. The kubelet checks them again only from "
        "Kubernetes 1.35. Pre-pull it only on pools whose users may all read it."
    )
    if request.private:
        yield f"Warning: a private image is open to other pods: {exposure}"
    else:
        yield f"If an image is private, {exposure}"


def _daemon_set(
    request: PrepullRequest, selectors: Sequence[Labels], tolerations: Sequence[Toleration]
) -> dict[str, Any]:
    name = "-".join((NAME, *sorted(request.pools)))[:63].rstrip("-.")
    labels = {"app.kubernetes.io/name": NAME, "app.kubernetes.io/instance": name}
    terms = [
        {"matchExpressions": [{"key": key, "operator": "In", "values": [value]} for key, value in wanted]}
        for wanted in dict.fromkeys(tuple(sorted(each.items())) for each in selectors)
    ]
    spec: dict[str, Any] = {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
        "tolerations": [{"key": each.key, "operator": "Exists", "effect": each.effect} for each in tolerations],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [_container(number, image) for number, image in enumerate(request.images, 1)],
    }
    if request.pull_secrets:
        spec["imagePullSecrets"] = [{"name": secret} for secret in request.pull_secrets]
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": request.namespace, "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            # Its pods are never Ready, so an update must not wait for them.
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "100%"}},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        },
    }


def _container(number: int, image: str) -> dict[str, Any]:
    resources = {"cpu": "10m", "memory": "16Mi"}  # a ResourceQuota may demand both requests and limits
    return {
        "name": f"image-{number}",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["/gpu-prepull/pulled-and-not-meant-to-run"],
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],  # CUDA images set it to all
        "resources": {"requests": resources, "limits": resources},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
