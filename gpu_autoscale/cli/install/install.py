"""`install`: every step can be repeated, so a run that was cut short is mended by the next."""

import difflib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpu_autoscale.cli.input.cluster import cluster_time, connect, read_cluster
from gpu_autoscale.cli.install import image
from gpu_autoscale.cli.install.manifests import NAME, Document, pod_of
from gpu_autoscale.cli.install.wanted import DEPLOYMENT, DRY_RUN, Flags, Wanted
from gpu_autoscale.cli.options import ReadOptions
from gpu_autoscale.cli.output import Styled, as_yaml, command, item, note, say, verbatim
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.cluster.objects import Objects, manager_of, reference, title, wait_until
from gpu_autoscale.cluster.oc import Oc
from gpu_autoscale.cluster.permissions import may
from gpu_autoscale.cluster.record_shelf import ConfigMapShelf
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.plugin.evidence import CLUSTER_AUTOSCALER
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.init.pools import pools_for
from gpu_autoscale.diagnose.wording import PLUGIN, listed
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.text import count

MADE_BY = {"app.kubernetes.io/managed-by": "gpu-autoscale-install"}  # a label, on the namespace only if we made it
LEAD_SECONDS = 300
# The policies come before the rights that they confine, and what runs comes last.
_FIRST = ("Namespace", "CustomResourceDefinition", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")
_NEED_ADMIN = "Log in as a cluster administrator."


class Change(NamedTuple):
    document: Document
    live: Document | None


def install(source: ReadOptions, flags: Flags, *, dry_run: bool, wait: bool) -> None:
    objects = Objects(connect(source))
    analysis = read_cluster(objects.api, source, (CLUSTER_AUTOSCALER,), discover=True).analyse()
    if not may(objects.api, "create", kinds.Kind("", "rbac.authorization.k8s.io", ("v1",), "clusterroles")):
        raise UserError("This account may not create cluster roles.", _NEED_ADMIN)
    wanted = Wanted(objects, analysis, flags)
    changes, remarks = _changes(objects, wanted)
    _require_rights(objects, changes)
    pools = [each.manifest for each in pools_for(analysis)] if analysis.implied else []
    if dry_run:
        _preview(objects, [*changes, *(Change(each, None) for each in pools)])
        if wanted.builds:
            say(f"It would build {wanted.image}, unless that exists.")
    else:
        _apply(objects, [each for each in changes if not pod_of(each.document)])
        if wanted.builds:
            image.build(objects, Oc(source.kubeconfig, source.context))
        _apply(objects, [each for each in changes if pod_of(each.document)])
        wait_until(lambda: not pools or objects.kind_of(pools[0]), 30)
        _apply(objects, [Change(each, None) for each in pools])
    for remark in (*remarks, *_cautions(wanted, analysis)):
        note(remark)
    if not dry_run:
        if wait and not manager_of(wanted.running):
            _wait_for_leader(objects)
        _say_what_is_next(wanted, analysis, [each["metadata"]["name"] for each in pools], flags)


def _changes(objects: Objects, wanted: Wanted) -> tuple[list[Change], list[str]]:
    changes, left = [], defaultdict(list)
    for document in sorted(wanted.documents(), key=lambda each: [*_FIRST, each["kind"]].index(each["kind"])):
        namespace = document["metadata"].get("namespace", NAME)
        if not objects.kind_of(document):
            left["this cluster has no API for"].append(document["kind"])
        elif namespace != NAME and not objects.get(reference("v1", "Namespace", namespace)):
            left["this cluster has no namespace for"].append(title(document))
        elif manager := manager_of(live := objects.get(document)):
            left[f"{manager} manages"].append(title(document))
        elif not (live and document["kind"] == "Namespace"):
            if live:
                wanted.keep_settings(document, live)
            document["metadata"]["labels"] = document["metadata"].get("labels", {}) | MADE_BY
            changes.append(Change(document, live))
    return changes, [f"Left out what {why}: {listed(dict.fromkeys(names))}." for why, names in left.items()]


def _require_rights(objects: Objects, changes: Sequence[Change]) -> None:
    """Before the first write, so that nothing is half installed."""
    needed = {
        (kind, each.document["metadata"].get("namespace", ""), "patch" if each.live else "create")
        for each in changes
        if (kind := objects.kind_of(each.document))
    }
    if refused := {f"{verb} {kind.plural}" for kind, where, verb in needed if not may(objects.api, verb, kind, where)}:
        raise UserError(f"This account may not {listed(sorted(refused), 'or')}.", _NEED_ADMIN)


def _apply(objects: Objects, changes: Sequence[Change]) -> None:
    unchanged = 0
    for document, live in changes:
        try:
            applied = objects.apply(document)
        except ApiError as error:
            raise UserError(f"{title(document)}: {error.cause}", f"{error.cure} Then run this again.".strip()) from None
        if live and not _difference(live, applied):
            unchanged += 1
        else:
            item(Styled("changed" if live else "created", "good"), title(document))
    if unchanged:
        say(f"{count(unchanged, 'object')} needed no change.", "dim")


def _preview(objects: Objects, changes: Sequence[Change]) -> None:
    for document, live in changes:
        lines = _difference(live, objects.apply(document, dry_run=True)) if live else []
        if lines or not live:
            item(Styled("would change" if live else "would create", "busy"), title(document))
        if lines and document["kind"] not in ("Secret", "OAuthClient"):
            verbatim("\n".join(f"    {line}" for line in lines[2:]))
    say("This was a dry run: nothing has changed.")


def _difference(before: Document, after: Document) -> list[str]:
    old, new = (
        as_yaml([{k: v for k, v in each.items() if k not in ("metadata", "status")}]) for each in (before, after)
    )
    return list(difflib.unified_diff(old.splitlines(), new.splitlines(), n=2, lineterm=""))


def _cautions(wanted: Wanted, analysis: Analysis) -> Iterator[str]:
    if wanted.scaler and not wanted.policies:
        yield "No admission policy confines the scaler's account. From OpenShift 4.17, `install --scaler` adds them."
    if analysis.hosted and not wanted.hosted:
        yield "This is a hosted cluster. Give the scaler an account for its NodePools: see docs/install.md."
    if wanted.running and not wanted.builds and not wanted.image.endswith(f":{image.tag().partition('-')[0]}"):
        yield f"The image is {wanted.image}. It must be of this command's version: --image changes it."


def _wait_for_leader(objects: Objects) -> None:
    """Until the pods of this version are all that run, and one of them holds the Lease."""
    say("Waiting for it to lead.")
    pods = reference("v1", "Pod", namespace=NAME)

    def leads() -> bool:
        deployment, now = objects.get(DEPLOYMENT) or {}, cluster_time(objects.api)
        status = deployment.get("status", {})
        is_current = status.get("observedGeneration") == deployment.get("metadata", {}).get("generation")
        if not is_current or status.get("updatedReplicas") != status.get("replicas"):
            return False
        return any(each.holder and each.expires > now for each in ConfigMapShelf(objects.api, NAME).leases())

    if not wait_until(leads, LEAD_SECONDS):
        found = objects.find(pods, labelSelector=f"app.kubernetes.io/name={NAME}")
        states = (each["state"] for pod in found for each in pod.get("status", {}).get("containerStatuses", ()))
        why = listed({each["waiting"].get("reason", "") for each in states if "waiting" in each})
        cause = f"It is installed, but does not lead after {LEAD_SECONDS // 60} minutes{f': {why}' if why else ''}."
        raise UserError(cause, f"Look at `oc describe pods -n {NAME}`, and then run this again.")


def _say_what_is_next(wanted: Wanted, analysis: Analysis, new_pools: list[str], flags: Flags) -> None:
    manager = manager_of(wanted.running)
    advising = new_pools or [name for name, pool in analysis.pools.items() if pool.mode is Mode.ADVISE]
    say()
    if not manager:
        say(f"The {'scaler' if wanted.scaler else 'advisor'} is installed.", "bold")
    if wanted.page:
        say(f"The page is at {wanted.page}")
    if manager == "OLM" and flags.scaler:
        setting = '{"spec":{"config":{"env":[{"name":"GPU_AUTOSCALE_DRY_RUN","value":"false"}]}}}'
        patch = f"oc patch subscriptions.operators.coreos.com {NAME} -n {NAME} --type merge -p '{setting}'"
        _next("Set GPU_AUTOSCALE_DRY_RUN to false in the Subscription. If it sets no other variable:", patch)
    elif manager and flags.scaler:
        _next(f"{manager} manages the rights and the Deployment, which has {DRY_RUN}. Point it at manifests/scaler.")
    elif analysis.implied and not new_pools:
        _next("There is no GPU node group yet. Print one, read it, and apply it:", f"{PLUGIN} init --gpu-memory 24GB")
    elif not wanted.scaler:
        _next(
            "Read its advice. When that looks right, run this again with --scaler.",
            f"{PLUGIN} status",
            f"{PLUGIN} doctor",
        )
    elif advising:
        patch = f"""oc patch gpupool {advising[0]} --type merge -p '{{"spec":{{"mode":"Scale"}}}}'"""
        _next("Let a pool act, and prove it:", patch, f"{PLUGIN} drill {advising[0]}")


def _next(text: str, *commands: str) -> None:
    item(Styled("Next:", "good"), text)
    for line in commands:
        command(line, indent=6)
