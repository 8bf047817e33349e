"""Tell which pods are the same workload, so that what happened to one can be held against the next."""

import hashlib
import re

import msgspec

from gpu_autoscale.model.pods import Owner, Pod

# The CronJob controller names each Job after the minute for which it was scheduled, counted from 1970.
_RUN_OF_CRON_JOB = re.compile(r"(.+)-\d{8}")


def workload_digest(pod: Pod) -> str:
    """The same for a recreated pod, whose name and generated claims are new, and for every run of a CronJob.

    Pool status stores it, so the keys are spelled out here: a new field of Needs must not change it.
    """
    needs = pod.needs
    constraints = {
        "requests": dict(sorted(needs.requests.items())),
        "per_container": dict(sorted(needs.per_container.items())),
        "node_selector": dict(sorted(needs.node_selector.items())),
        "node_affinity": needs.node_affinity,
        "tolerations": needs.tolerations,
        "affinity": needs.affinity,
        "anti_affinity": needs.anti_affinity,
        "spread": needs.spread,
        "host_ports": needs.host_ports,
    }
    volumes = [claim.removeprefix(pod.name) for claim in pod.volume_claims]
    devices = [claim.template or claim.claim for claim in pod.device_claims]
    spec = msgspec.json.encode((pod.namespace, _lasting_owner(pod), constraints, volumes, devices))
    return hashlib.sha256(spec).hexdigest()[:16]


def controller_digest(pod: Pod) -> str:
    """Stands for the pod's controller in the pool's status, which other tenants may read."""
    kind, name = (pod.owner.kind, pod.owner.name) if pod.owner else ("Pod", pod.name)
    return hashlib.sha256(f"{pod.namespace}/{kind}/{name}".encode()).hexdigest()[:12]


def _lasting_owner(pod: Pod) -> Owner | None:
    owner = pod.owner
    if owner and owner.kind == "Job" and (run := _RUN_OF_CRON_JOB.fullmatch(owner.name)):
        return Owner("CronJob", run[1])
    return owner
