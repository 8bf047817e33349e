"""Topology-aware flavors. Kueue admits to one only what fits on nodes that exist, so no pod is ever Pending for it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import Answer, by_admin, wait
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.machines import ON_ITS_WAY
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.queues import ClusterQueue, Flavor, Queues
from gpu_autoscale.model.workloads import Part
from gpu_autoscale.planner.fit import Fitter, PodRequirements, SimulatedNode

PROVISIONING = "kueue.x-k8s.io/provisioning-request"
MULTI_KUEUE = "kueue.x-k8s.io/multikueue"


def checks_on(flavor: Flavor, queue: ClusterQueue) -> list[str]:
    return [name for name, flavors in queue.checks.items() if not flavors or flavor.name in flavors]


def needs_existing_nodes(flavor: Flavor, queue: ClusterQueue, queues: Queues) -> bool:
    """A ProvisioningRequest check lifts that. A check whose object was not seen may be one."""
    checks = map(queues.checks.get, checks_on(flavor, queue))
    return bool(flavor.topology) and all(each and each.controller not in (PROVISIONING, MULTI_KUEUE) for each in checks)


def with_flavor(pod: Pod, flavor: Flavor) -> Pod:
    """The pod as Kueue changes it on admission."""
    selector = FrozenMap({**pod.needs.node_selector, **flavor.node_labels})
    tolerations = pod.needs.tolerations + flavor.tolerations
    return replace(pod, needs=replace(pod.needs, node_selector=selector, tolerations=tolerations))


def nodes_can_hold(parts: Sequence[Part], analysis: Analysis, *, emptied: bool) -> bool:
    """Whether the pods all fit on the nodes that exist or are on their way: as they are, or with their work gone."""
    pods_by_node = analysis.pods_by_node
    if emptied:
        pods_by_node = {node: [pod for pod in pods if pod.part_of_node] for node, pods in pods_by_node.items()}
    fitter = Fitter(analysis.snapshot, pods_by_node, analysis.is_accelerator)
    nodes = list(_nodes(fitter, analysis))
    widest_first = sorted(parts, key=lambda part: -fitter.gpus_of(part.pod))
    return all(_place_in_one_domain(part, nodes, fitter) for part in widest_first)


def _place_in_one_domain(part: Part, nodes: Sequence[SimulatedNode], fitter: Fitter) -> bool:
    requirements = fitter.requirements_of(replace(part.pod, volume_claims=(), volume_classes=()))
    if not isinstance(requirements, PodRequirements):
        return True  # something else is wrong with it, which is reported elsewhere
    domains = defaultdict(list)  # with no required topology, all nodes are in one
    for node in nodes:
        domains[node.labels.get(part.pod.required_topology)].append(node)
    if part.pod.required_topology:
        domains.pop(None, None)
    for domain in domains.values():
        used: list[SimulatedNode] = []  # once for each pod
        for node in domain:
            while len(used) < part.count and fitter.check(requirements, node) is None:
                fitter.place(requirements, node)
                used.append(node)
        if len(used) == part.count:
            return True
        for node in used:
            fitter.unplace(requirements, node)
    return False


def _nodes(fitter: Fitter, analysis: Analysis) -> Iterator[SimulatedNode]:
    starting = {each.name: each.node_group.shape for each in analysis.machines if each.machine.stage in ON_ITS_WAY}
    shapes = {each.name: each.shape for _, each in analysis.node_group_reports}
    for resize in analysis.plan.resizes:
        if resize.advised_because is None:
            starting |= {
                f"{resize.node_group.name}#{n}": shapes[resize.node_group.name]
                for n in range(resize.before, resize.after)
            }
    yield from (fitter.existing_node(node) for node in analysis.snapshot.nodes if node.name not in starting)
    yield from (fitter.new_node(name, shape) for name, shape in starting.items() if shape)


def no_room(flavor: Flavor, queue: ClusterQueue, *, emptied: bool) -> Answer:
    rule = f"Flavor {flavor.name} is topology-aware, so Kueue admits only onto nodes that exist"
    if emptied:
        message = f"{rule}, and those cannot hold it. No pod becomes Pending, so no node is ever added for it."
        return Answer("NoNodesForTopology", message, by_admin(cure(queue)))
    advice = wait(f"It starts when other work ends. To get new nodes instead: {cure(queue)}")
    return Answer("WaitsForTopology", f"{rule}, and those are in use. No node is added for it.", advice)


def cure(queue: ClusterQueue) -> str:
    return (
        f"Add a ProvisioningRequest admission check to ClusterQueue {queue.name}, so that Kueue asks for nodes, "
        "or keep enough nodes up with the pool's minNodes."
    )
