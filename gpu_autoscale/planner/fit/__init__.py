"""Whether a pod fits a node, real or yet to be bought, as kube-scheduler would judge it."""

from gpu_autoscale.planner.fit.matching import node_matches, tolerates

__all__ = ["node_matches", "tolerates"]
