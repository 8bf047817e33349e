"""What the summary leaves out that could change where a user's pods go. Each doubt is a clause after "cannot tell"."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpu_autoscale.diagnose.tenant.avoided import label_words
from gpu_autoscale.diagnose.tenant.cluster import SummarisedCluster
from gpu_autoscale.diagnose.tenant.known_fields import accounted_for
from gpu_autoscale.diagnose.wording import listed
from gpu_autoscale.model.nodes import HOSTNAME, Node
from gpu_autoscale.model.plan import Verdict
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.reasons import pods as reasons
from gpu_autoscale.model.selectors import selects
from gpu_autoscale.model.summary import PublicGroup, PublicMachine
from gpu_autoscale.planner.fit import Fitter, PodRequirements
from gpu_autoscale.planner.fit.matching import node_matches, tolerates
from gpu_autoscale.planner.scale_up.phase import ScaleUp
from gpu_autoscale.planner.state.cluster import ClusterState
from gpu_autoscale.planner.workloads import workload_digest
from gpu_autoscale.privacy.digests import short_digest

NO_GPUS = "it has pods without GPUs, and the summary lists only GPU nodes"
_HIDDEN_PRICES = "which MachineSets are cheapest for it depends on their prices"


class Doubt(NamedTuple):
    why: str
    as_it_is: bool  # it arose in the cluster as it is now, and not in the empty one that says what could ever run
    about_the_verdict: bool = True  # and not only about which nodes are added


def about_pod(pod: Pod, cluster: SummarisedCluster) -> str:
    """What in the pod's own spec the summary cannot answer for. Empty if there is nothing."""
    needs, summary = pod.needs, cluster.summary
    if pod.namespace != cluster.namespace:
        return f"it is for project {pod.namespace}, whose pods were not read; use -n {pod.namespace}"
    if not summary.exact:
        return "something that the summary leaves out bears on every pod"
    if needs.affinity or needs.spread or _has_wide_anti_affinity(pod) or _is_avoided(pod, cluster):
        return "pod affinity or topology spread ties it to pods and nodes that the summary does not list"
    if pod.device_claims:
        return "it claims devices, which the summary does not list"
    if not accounted_for(pod):
        return "its spec asks for something that the summary does not list, such as a host port or part of a GPU"
    keys = [*needs.node_selector, *(each.key for term in needs.node_affinity for each in term.labels)]
    if omitted := [key for key in keys if cluster.omits_label(key)]:
        return f"it selects nodes by {listed(omitted)}, which the summary does not list"
    if unplaced := [name for name in pod.volume_claims if not _volume_is_known(name, pod, cluster)]:
        return f"the summary does not say where its volume {listed(unplaced)} can be used"
    running = (other for other in cluster.own.pods if other.node and not other.finished) if pod.volume_claims else ()
    in_use = {name for other in running for name in other.volume_claims}
    if shared := [name for name in pod.volume_claims if name in in_use and _is_for_one_node(name, cluster)]:
        return f"the summary does not say whether its volume {listed(shared)}, which is in use, can be on a second node"
    if pod.volume_classes and not cluster.own.storage.classes:
        return "this account may not list the StorageClass of its ephemeral volume"
    if workload_digest(pod) in summary.refused_workloads:
        return "the scaler has stopped adding some nodes for pods like it"
    return ""


def _has_wide_anti_affinity(pod: Pod) -> bool:
    return any(term.topology_key != HOSTNAME or term.reaches_beyond(pod.namespace) for term in pod.needs.anti_affinity)


def _is_avoided(pod: Pod, cluster: SummarisedCluster) -> bool:
    """Whether an anti-affinity may hold between it and a pod whose place is not known."""
    if any(short_digest(word) in cluster.summary.avoided_labels for word in label_words(pod.labels)):
        return True
    for other in cluster.own.pods:
        if other.finished or other.key == pod.key:
            continue
        theirs = [term for term in other.needs.anti_affinity if selects(term.selector, pod.labels)]
        if any(term.topology_key != HOSTNAME for term in theirs):
            return True
        ours = [term for term in pod.needs.anti_affinity if selects(term.selector, other.labels)]
        if not other.node and (theirs or ours):
            return True
    return False


def _is_for_one_node(name: str, cluster: SummarisedCluster) -> bool:
    claim = cluster.own.storage.claims.get(f"{cluster.namespace}/{name}")
    return claim is not None and claim.access_modes == {"ReadWriteOnce"}


def _volume_is_known(name: str, pod: Pod, cluster: SummarisedCluster) -> bool:
    storage = cluster.own.storage
    claim = storage.claims.get(f"{pod.namespace}/{name}")
    if claim is None:
        return cluster.saw_claims
    if claim.volume:
        return any(short_digest(claim.volume) in each.names for each in cluster.summary.volumes)
    # The summary has no unbound volumes. They add nothing to a class that can make one on any node.
    storage_class = storage.classes.get(claim.storage_class)
    return storage_class is not None and storage_class.provisions and not storage_class.topologies


def about_plan(up: ScaleUp, state: ClusterState, cluster: SummarisedCluster) -> list[Doubt]:
    """What could make the leader place these pods otherwise than `up` does."""
    as_it_is = cluster.is_as_it_is(state.snapshot)
    found = [Doubt(why, as_it_is) for why in _about_pods(up, state, cluster, as_it_is)]
    fitter = state.new_fitter()
    # The empty cluster is only asked whether a pod fits at all, and not where.
    later = [each for each in up.verdicts.values() if not isinstance(each.reason, reasons.FitsNow)]
    later = [each for each in later if as_it_is or not each.node]
    for priority in {each.pod.priority for each in later}:  # the planner chooses nodes for one priority at a time
        together = [each for each in later if each.pod.priority == priority]
        pods = _one_of_each([each.pod for each in together])
        groups = list({group.name: group for pod in pods for group in _suitable(pod, state, fitter, cluster)}.values())
        found += [Doubt(why, as_it_is) for why in _about_groups(together, groups, cluster)]
        if _prices_decide(together, groups):
            found.append(Doubt(_HIDDEN_PRICES, as_it_is, not _all_get_nodes(later, groups, state, cluster)))
    affordable = cluster.summary.affordable_nodes
    if as_it_is and affordable is not None and sum(up.nodes_to_add.values()) > affordable:
        found.append(Doubt("the nodes that it needs may pass the administrator's cap on cost", as_it_is))
    return found


def _about_pods(up: ScaleUp, state: ClusterState, cluster: SummarisedCluster, as_it_is: bool) -> Iterator[str]:
    all_placed = all(each.node for each in up.verdicts.values())
    for pod in _one_of_each(state.unbound_pods):
        if why := about_pod(pod, cluster):
            yield why
        verdict = up.verdicts.get(pod.key)
        if verdict is None:
            yield NO_GPUS
        elif isinstance(verdict.reason, reasons.Expendable) and any(each.node for each in cluster.summary.verdicts):
            yield "its priority is too low for a scale-up, and the summary does not list the pods ahead of it"
        elif (as_it_is or not all_placed) and (nodes := inexact_nodes(pod, cluster, as_it_is)):
            yield f"the summary does not say all about node {listed(nodes)}, which may have room for it"


def inexact_nodes(pod: Pod, cluster: SummarisedCluster, as_it_is: bool = True) -> list[str]:
    """Those that the leader could count the pod on, and of which the summary does not say enough."""
    found = []
    for name, machine in cluster.machines.items():
        if as_it_is:
            exact = machine.exact and not (machine.few_attachments and pod.volume_claims)
            unclear = machine.supply and (machine.being_freed or (not exact and _has_free_gpus(machine, cluster)))
        else:  # a node that takes no pods now may do so again
            unclear = not (machine.exact and machine.supply)
        if unclear and _could_take(cluster.nodes[name], pod):
            found.append(name)
    return found if as_it_is else [*found, *_broken_outside_pools(pod, cluster)]


def _broken_outside_pools(pod: Pod, cluster: SummarisedCluster) -> Iterator[str]:
    """Once repaired, such a machine is like its group's shape. For a pool's machine the planner tries that shape."""
    in_pools = {name for pool in cluster.summary.pools for name in pool.groups}
    for name, shape in cluster.shapes.items():
        if shape and name not in in_pools:
            repaired = Node(name="", labels=shape.labels, taints=shape.taints, allocatable=shape.allocatable)
            if _could_take(repaired, pod):
                yield from (each.node_name or each.name for each in cluster.groups[name].machines if not each.supply)


def _has_free_gpus(machine: PublicMachine, cluster: SummarisedCluster) -> bool:
    room = machine.node.room
    return any(machine.used.get(name, 0) < room[name] for name in room if cluster.is_accelerator(name))


def _could_take(node: Node, pod: Pod) -> bool:
    lasting = [taint for taint in node.taints if not taint.reports_node_state]
    return (
        all(amount <= node.allocatable.get(resource, 0) for resource, amount in pod.needs.requests.items())
        and node_matches(pod.needs, node.labels, node.name)
        and all(tolerates(pod.needs.tolerations, taint) for taint in lasting)
    )


def _one_of_each(pods: Sequence[Pod]) -> list[Pod]:
    return list(
        {(pod.namespace, pod.needs, pod.volume_claims, pod.priority, *pod.labels.items()): pod for pod in pods}.values()
    )


def _suitable(pod: Pod, state: ClusterState, fitter: Fitter, cluster: SummarisedCluster) -> Iterator[PublicGroup]:
    """The groups whose new node could take the pod."""
    requirements = fitter.requirements_of(pod)
    if not isinstance(requirements, PodRequirements):
        return
    for name, group in state.groups.items():
        if group.shape is None or group.pool is None:
            continue
        node = fitter.new_node("a new node", group.shape)
        if fitter.check_scale_up(requirements, node, group.shape) is None:
            yield cluster.groups[name]
        fitter.remove_node(node)


def _about_groups(
    verdicts: Sequence[Verdict], groups: Sequence[PublicGroup], cluster: SummarisedCluster
) -> Iterator[str]:
    if inexact := [group.name for group in groups if not group.exact]:
        yield f"the summary does not say all about MachineSet {listed(inexact)}, which may be changing just now"
    names = {group.name for group in groups}
    limited = [pool.name for pool in cluster.summary.pools if pool.namespaces is not None and names & set(pool.groups)]
    if limited and cluster.namespace not in cluster.own.namespace_uids:
        yield f"pool {listed(limited)} scales up only for some projects, and this one could not be read"
    machines = [machine for group in groups for machine in group.machines]
    if any(not each.node for each in verdicts) and any(each.outdated or not each.exact for each in machines):
        yield "a node that is in its way may be about to be replaced"
    troubled = any(group.failed_at for group in groups) or any(not each.supply for each in machines)
    if troubled and any(each.pod.gang for each in verdicts):
        yield "where a gang goes after machines have failed depends on more than the summary says"


def _prices_decide(verdicts: Sequence[Verdict], groups: Sequence[PublicGroup]) -> bool:
    """The order of the prices settles where one node comes from, or many of one size, and no more than that."""
    needing_nodes = [each for each in verdicts if not isinstance(each.reason, reasons.NodeOnItsWay)]
    if len(needing_nodes) < 2 or not any(group.price_rank for group in groups):
        return False
    sizes = {group.shape.node.room for group in groups if group.shape}
    kinds_of_pod = len(_one_of_each([each.pod for each in needing_nodes]))
    in_a_gang = any(each.pod.gang for each in needing_nodes)
    return len(sizes) > 1 or (len(groups) > 2 and (in_a_gang or kinds_of_pod > 1))


def _all_get_nodes(
    verdicts: Sequence[Verdict], groups: Sequence[PublicGroup], state: ClusterState, cluster: SummarisedCluster
) -> bool:
    """Whichever groups are chosen: no limit is near enough to matter, even if each pod took a node of its own."""
    if any(not each.node for each in verdicts) or any(group.advice_only_reason for group in groups):
        return False
    nodes, summary = len(verdicts), cluster.summary
    pools = [state.pools[state.groups[group.name].pool_name] for group in groups]
    gpus = nodes * max(group.shape.gpus for group in groups if group.shape)
    return (
        all(pool.replicas + nodes <= pool.spec.max_nodes for pool in pools)
        and all(group.max_nodes is None or group.replicas + nodes <= group.max_nodes for group in groups)
        and (summary.max_gpus is None or summary.gpus + gpus <= summary.max_gpus)
        and (summary.affordable_nodes is None or nodes <= summary.affordable_nodes)
    )
