"""The Bound volumes that live on a node's own disks, and so would be lost with it."""

from collections import defaultdict
from collections.abc import Iterator

from gpu_autoscale.model.base import Labels
from gpu_autoscale.model.nodes import HOSTNAME
from gpu_autoscale.model.storage import NODE_KEYS, Storage, Volume
from gpu_autoscale.planner.fit.matching import any_term_matches


class LocalVolumes:
    def __init__(self, storage: Storage) -> None:
        self._by_node: dict[str, list[Volume]] = defaultdict(list)  # by whatever their driver calls the node
        self._by_other_labels: list[Volume] = []
        for volume in storage.volumes.values():
            if not (volume.node_local and volume.bound):
                continue
            claim = storage.claims.get(volume.reserved_for)
            # An ephemeral volume matters only while its pod runs, and that pod then holds the node itself.
            if claim and (claim.safe_to_lose or claim.ephemeral):
                continue
            wanted = [each for term in volume.node_affinity for each in (*term.labels, *term.fields)]
            names = [name for each in wanted if each.key.endswith(NODE_KEYS) for name in each.values]
            if volume.node_affinity and not names:
                self._by_other_labels.append(volume)
            for name in names or ([claim.selected_node] if claim and claim.selected_node else []):
                self._by_node[name].append(volume)

    def on(self, node: str, labels: Labels) -> Iterator[Volume]:
        """The Node object may be missing for the moment, and `labels` empty."""
        if self._by_node:
            aliases = [value for key, value in labels.items() if key.endswith(NODE_KEYS)]
            for name in (node, labels.get(HOSTNAME, node.partition(".")[0]), *aliases):
                yield from self._by_node.get(name, ())
        yield from (each for each in self._by_other_labels if any_term_matches(each.node_affinity, labels, node))
