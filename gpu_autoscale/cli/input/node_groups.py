"""Lists the node groups that are not the Machine API's: those that pools name, and those that could be put in one."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from gpu_autoscale.cli.input.reading import Reading
from gpu_autoscale.codec import kinds, node_group_apis
from gpu_autoscale.codec.cluster_api import api as cluster_api
from gpu_autoscale.codec.hypershift.api import NODE_POOLS
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.node_groups.api import Listed
from gpu_autoscale.codec.raw_json import readable_part
from gpu_autoscale.diagnose.analysis import IN_MANAGEMENT_CLUSTER
from gpu_autoscale.model.machines import GroupKind
from gpu_autoscale.model.pools import Pool
from gpu_autoscale.model.snapshot import UnavailableApi

if TYPE_CHECKING:
    from gpu_autoscale.cluster.api import Api

_DEPLOYMENTS = cluster_api.MACHINE_DEPLOYMENTS


def add_node_groups(reading: Reading, api: "Api", management_kubeconfig: str, *, discover: bool) -> None:
    """With `discover`, or where there is no GPUPool, it also finds the groups that no pool names."""
    reading.management_kubeconfig = management_kubeconfig
    lister = _NodeGroupLister(reading, api, management_kubeconfig)
    pools = reading.pools()
    unnamed = lister.discover() if discover or not pools else []
    lister.list_for([*pools, *unnamed])
    if unnamed:
        lister.drop_other_clusters({name for pool in pools for name in pool.node_groups})


class _NodeGroupLister:
    def __init__(self, reading: Reading, api: "Api", management_kubeconfig: str) -> None:
        self._reading, self._api, self._management_kubeconfig = reading, api, management_kubeconfig
        # The Machine API's kinds were listed with everything else.
        self._done = {Listed(kind, kind.namespace) for kind in kinds.KINDS}

    def list_for(self, pools: list[Pool]) -> None:
        """The objects of one round name those of the next, such as a MachineDeployment's template."""
        while wanted := node_group_apis.to_list(pools, self._reading.decoded) - self._done:
            for each in sorted(wanted, key=lambda each: (each.kind.resource, each.namespace, each.name)):
                self._list(each)

    def discover(self) -> list[Pool]:
        """This cluster's node groups, as pools. It may also hold those of other clusters that it manages."""
        for namespace in sorted({_DEPLOYMENTS.default_namespace, *self._machine_namespaces}):
            self._list(Listed(cluster_api.MACHINE_DEPLOYMENT, namespace))
            self._list(Listed(cluster_api.MACHINE_SET, namespace))
        groups = [
            *self._reading.decoded(cluster_api.MACHINE_DEPLOYMENT),
            *self._reading.decoded(cluster_api.MACHINE_SET),
        ]
        found = [_pool(_DEPLOYMENTS.name, groups)]
        if self._management_kubeconfig:
            found.append(_pool(NODE_POOLS.name, self._own_node_pools()))
        return found

    def drop_other_clusters(self, named: set[str]) -> None:
        """One namespace can hold several clusters' objects. Ours are the clusters whose Machines are our nodes."""
        machines = map(readable_part, self._reading.objects.get(cluster_api.MACHINE, ()))
        ours = {_cluster_of(each) for each in machines if _name_of(each) in self._machine_names}
        deployments = map(readable_part, self._reading.objects.get(cluster_api.MACHINE_DEPLOYMENT, ()))
        ours |= {_cluster_of(each) for each in deployments if _name_of(each) in named}

        def is_ours(found: Any) -> bool:
            namespace, _ = cluster = _cluster_of(found)
            return namespace == _DEPLOYMENTS.default_namespace or cluster in ours or _name_of(found) in named

        for kind in (cluster_api.MACHINE_DEPLOYMENT, cluster_api.MACHINE_SET, cluster_api.MACHINE):
            self._keep(kind, is_ours)

    def _own_node_pools(self) -> list[Any]:
        kind = NODE_POOLS.group_kind
        if not self._list(Listed(kind, ""), report=False) and self._management and self._management.namespace:
            self._list(Listed(kind, self._management.namespace), report=False)
        every = self._reading.decoded(kind)
        control_planes = {each.control_plane_namespace for each in every}
        # A hosted cluster with no nodes cannot say which it is, which is no matter if there is only one.
        ours = self._machine_namespaces or (control_planes if len(control_planes) == 1 else set())
        own = [each for each in every if each.control_plane_namespace in ours]
        self._keep(kind, lambda found: _name_of(found) in {each.name for each in own})
        self._done |= {Listed(kind, *each.name.split("/")) for each in own}
        return own

    def _list(self, listed: Listed, *, report: bool = True) -> bool:
        """Whether it could be listed."""
        from gpu_autoscale.cluster.errors import ApiError
        from gpu_autoscale.cluster.listing import Listing

        if listed in self._done:
            return True
        self._done.add(listed)
        kind, reading = listed.kind, self._reading
        way = node_group_apis.api_of_kind(kind)
        elsewhere = way is not None and way.in_management_cluster
        right = f"{kind.resource} in {IN_MANAGEMENT_CLUSTER if elsewhere else listed.namespace}"
        api = self._management if elsewhere else self._api
        try:
            if api is None:
                raise ApiError(403, "There is no kubeconfig for the management cluster.")
            raws = list(Listing(api, msgspec.structs.replace(listed.narrowed, optional=True)))
        except ApiError as error:
            if error.status == 403:
                if report and right not in reading.forbidden and (elsewhere or self._serves(kind.group)):
                    reading.forbidden.append(right)
            elif elsewhere or error.status in (0, 401):
                raise
            else:
                reading.unavailable.append(UnavailableApi(kind.resource, error.cause))
            return False
        reading.objects[kind] += raws
        reading.read.add(kind.resource)
        return True

    def _keep(self, kind: Kind, wanted: Callable[[Any], bool]) -> None:
        if kind in self._reading.objects:
            self._reading.objects[kind] = [raw for raw in self._reading.objects[kind] if wanted(readable_part(raw))]

    def _serves(self, group: str) -> bool:
        """The API server checks rights first, so it also answers 403 for what is not installed."""
        return any(each["name"] == group for each in msgspec.json.decode(self._api.get("/apis")).get("groups", ()))

    @cached_property
    def _management(self) -> "Api | None":
        from gpu_autoscale.cluster.api import ManagementApi

        return ManagementApi(self._management_kubeconfig) if self._management_kubeconfig else None

    @cached_property
    def _machine_names(self) -> set[str]:
        """Cluster API writes each node's Machine on the node. Those are the names that have a namespace."""
        return {node.machine for node in self._reading.decoded(kinds.NODE) if "/" in node.machine}

    @property
    def _machine_namespaces(self) -> set[str]:
        return {name.partition("/")[0] for name in self._machine_names}


def _pool(group_kind: GroupKind, groups: list[Any]) -> Pool:
    return Pool(name="", group_kind=group_kind, node_groups=tuple(each.name for each in groups), max_nodes=0)


def _name_of(found: Any) -> str:
    meta = (found or {}).get("metadata") or {}
    return f"{meta.get('namespace')}/{meta.get('name')}"


def _cluster_of(found: Any) -> tuple[str, str]:
    return _name_of(found).partition("/")[0], str(((found or {}).get("spec") or {}).get("clusterName"))
