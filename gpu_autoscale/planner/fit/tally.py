"""Running counts of pods by topology domain, so that no check has to walk the cluster."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.selectors import Selector
from gpu_autoscale.planner.fit.hosts import Host

Site = Node | Host


class Tally:
    """How many pods of one sort each domain of a topology key holds."""

    def __init__(self, key: str, counts: Callable[[Pod], bool], admits: Callable[[Site], bool] | None = None) -> None:
        """With `admits`, only the sites that it accepts take part, and the tally knows its emptiest domain."""
        self.key, self.counts, self.admits = key, counts, admits
        self.pods: dict[str, int] = {}  # by domain, without zeros
        self.sites: dict[str, int] = {}
        self._levels: Counter[int] = Counter()  # how many domains hold each number of pods

    @property
    def fewest(self) -> int:
        return min((level for level, domains in self._levels.items() if domains), default=0)

    def add_site(self, site: Site, change: int) -> None:
        """A site joins before its pods, and leaves after them."""
        if self.admits and (domain := self._domain(site)) is not None:
            known = domain in self.sites
            _bump(self.sites, domain, change)
            self._levels[0] += (domain in self.sites) - known

    def add_pod(self, pod: Pod, site: Site, change: int) -> None:
        if self.counts(pod) and (domain := self._domain(site)) is not None:
            level = _bump(self.pods, domain, change)
            self._levels[level - change] -= 1
            self._levels[level] += 1

    def _domain(self, site: Site) -> str | None:
        return site.labels.get(self.key) if self.admits is None or self.admits(site) else None


def _bump(counts: dict[str, int], key: str, change: int) -> int:
    total = counts[key] = counts.get(key, 0) + change
    if not total:
        del counts[key]
    return total


class Census:
    """Keeps every tally true while hosts come and go and pods are placed. It costs nothing until there is one."""

    def __init__(self, nodes: Sequence[Node], pods_by_node: Mapping[str, Sequence[Pod]]) -> None:
        self._node_list, self._pods_by_node = nodes, pods_by_node
        self._hosts: dict[Host, None] = {}
        self._hosts_by_node: dict[str, Host] = {}
        self._tallies: defaultdict[str | None, list[Tally]] = defaultdict(list)  # by namespace; None for any
        self._by_label: dict[tuple[str | None, str], dict[str | None, list[Pod]]] = {}

    def start(self, tally: Tally, namespace: str | None, bound: Iterable[Pod]) -> Tally:
        """Fill in a new tally. `bound` must hold every bound pod that it counts."""
        sites: dict[str, Site] = {**self._nodes, **self._hosts_by_node}
        if tally.admits:
            for site in {id(site): site for site in (*sites.values(), *self._hosts)}.values():
                tally.add_site(site, 1)
        for pod in bound:
            if pod.node in sites:
                tally.add_pod(pod, sites[pod.node], 1)
        for host in self._hosts:
            for pod in host.guests:
                tally.add_pod(pod, host, 1)
        self._tallies[namespace].append(tally)
        return tally

    def join(self, host: Host, replacing: Node | None = None) -> None:
        self._hosts[host] = None
        if replacing:
            self._hosts_by_node[host.name] = host
        if self._tallies:
            bound = self._pods_by_node.get(host.name, ()) if replacing else ()
            if replacing and replacing.labels is host.labels and not host.guests and replacing.taints == host.taints:
                return
            if replacing:
                self._move(replacing, bound, -1)
            self._move(host, (*bound, *host.guests), 1)

    def leave(self, host: Host) -> None:
        del self._hosts[host]
        if self._tallies:
            self._move(host, host.guests, -1)

    def add_pod(self, pod: Pod, site: Site, change: int) -> None:
        for namespace in (pod.namespace, None):
            for tally in self._tallies.get(namespace, ()):
                tally.add_pod(pod, site, change)

    def candidates(self, namespace: str | None, selector: Selector | None) -> Iterable[Pod]:
        """Few bound pods, among which are all that the selector selects."""
        if selector is None:
            return ()
        pods = self.bound if namespace is None else self._by_namespace.get(namespace, [])
        narrow = next((each for each in selector if each.operator == "In"), None)
        if narrow is None:
            return pods
        if (index := self._by_label.get((namespace, narrow.key))) is None:
            index = self._by_label[namespace, narrow.key] = defaultdict(list)
            for pod in pods:
                index[pod.labels.get(narrow.key)].append(pod)
        return [pod for value in set(narrow.values) for pod in index.get(value, ())]

    @cached_property
    def bound(self) -> list[Pod]:
        return [pod for pods in self._pods_by_node.values() for pod in pods]

    @cached_property
    def _nodes(self) -> dict[str, Node]:
        return {node.name: node for node in self._node_list}

    @cached_property
    def _by_namespace(self) -> dict[str, list[Pod]]:
        pods = defaultdict(list)
        for pod in self.bound:
            pods[pod.namespace].append(pod)
        return pods

    def _move(self, site: Site, pods: Sequence[Pod], change: int) -> None:
        tallies = [tally for group in self._tallies.values() for tally in group if tally.admits]
        for tally in tallies if change > 0 else ():
            tally.add_site(site, change)
        for pod in pods:
            self.add_pod(pod, site, change)
        for tally in tallies if change < 0 else ():
            tally.add_site(site, change)
