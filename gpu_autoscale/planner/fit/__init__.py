"""Whether a pod fits a node, real or yet to be bought, as kube-scheduler would judge it."""

from gpu_autoscale.planner.fit.fitter import Ask, Fitter
from gpu_autoscale.planner.fit.hosts import Host
from gpu_autoscale.planner.fit.matching import node_matches, tolerates

__all__ = ["Ask", "Fitter", "Host", "node_matches", "tolerates"]
