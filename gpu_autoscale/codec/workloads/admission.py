"""What admission does to a pod: the project, LimitRanges and RuntimeClasses change or reject it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from gpu_autoscale.codec.core.pods import pod_from_template
from gpu_autoscale.codec.meta import Json, LabelSelector, Quantities, Wire, object_decoder, selector_of
from gpu_autoscale.codec.workloads.manifest import Object, Related, WorkloadManifest, at, merged
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.quantities import CPU, MEMORY, format_amount, parse_amount, parse_quantity
from gpu_autoscale.model.selectors import Requirement, selects
from gpu_autoscale.model.workloads import ResourceQuota

NODE_SELECTOR, DEFAULT_TOLERATIONS = "openshift.io/node-selector", "scheduler.alpha.kubernetes.io/defaultTolerations"
_CONTAINER_LISTS = ("initContainers", "containers")


def admitted(spec: Object, manifest: WorkloadManifest) -> tuple[Object, str]:
    """The pod spec as it would be stored, and a clause on why it would be rejected, if it would."""
    ranges = [
        (f"LimitRange {at(each, 'metadata.name')}", item)
        for each in manifest.related.all("LimitRange", manifest.namespace)
        for item in at(each, "spec.limits") or ()
    ]
    for_containers = [item for _, item in ranges if item.get("type") == "Container"]
    spec = spec | {
        key: [_with_defaults(each, for_containers) for each in spec.get(key) or ()] for key in _CONTAINER_LISTS
    }
    spec, by_project = _with_project(spec, manifest)
    spec, rejected = _with_runtime_class(spec, manifest)
    violations = (f"{name} rejects its pods: {why}" for name, item in ranges for why in _violations(spec, item))
    return spec, by_project or rejected or next(violations, "")


def limits_of(spec: Object) -> FrozenMap[int]:
    """The pod's limits, which add up by the same rules as its requests."""
    only_limits = {
        key: [each | {"resources": {"limits": at(each, "resources.limits")}} for each in spec.get(key) or ()]
        for key in _CONTAINER_LISTS
    }
    pod_level = {"resources": {"limits": at(spec, "resources.limits")}}
    return pod_from_template({"spec": spec | only_limits | pod_level}, "", "").needs.requests


def unset_in(spec: Object) -> frozenset[str]:
    """A ResourceQuota on CPU or memory rejects a pod in which any container leaves that out."""
    if at(spec, "resources"):  # pod-level resources lift that rule
        return frozenset()
    return frozenset(
        f"{side}.{name}"
        for each in _containers(spec)
        for side in ("requests", "limits")
        for name in (CPU, MEMORY)
        if name not in each["resources"][side]
    )


def is_best_effort(spec: Object) -> bool:
    """A RuntimeClass's overhead does not count."""
    return not pod_from_template({"spec": spec | {"overhead": None}}, "", "").needs.requests.keys() & {CPU, MEMORY}


def _containers(spec: Object) -> list[Object]:
    return [each for key in _CONTAINER_LISTS for each in spec[key]]


def _with_defaults(container: Object, ranges: list[Object]) -> Object:
    """A container's own limit stands in for its request before any default does."""
    limits = merged(at(container, "resources.limits"))
    requests = merged(limits, at(container, "resources.requests"))
    for item in ranges:
        default_limits = merged(item.get("max"), item.get("default"))
        limits = merged(default_limits, limits)
        requests = merged(item.get("min"), default_limits, item.get("defaultRequest"), requests)
    return container | {"resources": {"requests": requests, "limits": limits}}


def _violations(spec: Object, item: Object) -> Iterator[str]:
    if item.get("type") == "Container":
        for each in _containers(spec):
            requests, limits = (_amounts(each["resources"][side]) for side in ("requests", "limits"))
            yield from _out_of_range(f"container {each.get('name')}", requests, limits, item)
    elif item.get("type") == "Pod":
        requests = pod_from_template({"spec": spec | {"overhead": None}}, "", "").needs.requests
        named = {name: 0 for each in _containers(spec) for name in each["resources"]["limits"]}  # a limit can be zero
        yield from _out_of_range("a pod", requests, named | limits_of(spec | {"overhead": None}), item)


def _out_of_range(who: str, requests: Mapping[str, int], limits: Mapping[str, int], item: Object) -> Iterator[str]:
    for name, least in _amounts(item.get("min")).items():
        if requests.get(name, 0) < least:
            yield f"{who} requests less than the minimum {name}, {format_amount(name, least)}"
    for name, most in _amounts(item.get("max")).items():
        if name not in limits:
            yield f"{who} has no {name} limit, and the maximum is {format_amount(name, most)}"
        elif (asked := max(limits.get(name, 0), requests.get(name, 0))) > most:
            yield f"{who} asks for {format_amount(name, asked)} {name}, and the maximum is {format_amount(name, most)}"
    for name, ratio in (item.get("maxLimitRequestRatio") or {}).items():
        if not limits.get(name) or limits[name] > requests.get(name, 0) * parse_quantity(ratio):
            yield f"{who} needs a {name} limit of at most {ratio} times its request"
    for name, default in _amounts(item.get("default")).items():
        if limits.get(name) == default < requests.get(name, 0):
            yield f"{who} requests more {name} than the default limit, {format_amount(name, default)}"


def _amounts(quantities: Object | None) -> Mapping[str, int]:
    return {name: parse_amount(name, str(text)) for name, text in (quantities or {}).items()}


def _with_runtime_class(spec: Object, manifest: WorkloadManifest) -> tuple[Object, str]:
    name = spec.get("runtimeClassName")
    if not name:
        return spec, ""
    found = manifest.related.find("RuntimeClass", name)
    if found is None:
        manifest.not_found(["RuntimeClass"], name, may_hold_gpus=False)
        return spec, ""
    spec = merged(spec, {"overhead": at(found, "overhead.podFixed")})
    selector, tolerations = (at(found, f"scheduling.{key}") for key in ("nodeSelector", "tolerations"))
    return _with_placement(spec, f"RuntimeClass {name}", selector or {}, tolerations or [])


def _with_project(spec: Object, manifest: WorkloadManifest) -> tuple[Object, str]:
    """A project's node selector replaces the cluster's default one, even where it is empty."""
    annotations = at(manifest.related.find("Namespace", manifest.namespace), "metadata.annotations") or {}
    default = at(manifest.related.find("Scheduler", "cluster"), "spec.defaultNodeSelector")
    written = str(annotations.get(NODE_SELECTOR, default) or "")
    pairs = (each.partition("=") for each in written.split(",") if each.strip())
    selector = {key.strip(): value.strip() for key, _, value in pairs}
    tolerations = []
    with suppress(msgspec.DecodeError):
        tolerations = msgspec.json.decode(annotations.get(DEFAULT_TOLERATIONS) or "[]", type=list[Object])
    if selector:
        manifest.caveats.append(f"Project {manifest.namespace} adds the node selector {written} to its pods.")
    return _with_placement(spec, f"project {manifest.namespace}", selector, tolerations)


def _with_placement(spec: Object, by: str, selector: Object, tolerations: list[Object]) -> tuple[Object, str]:
    own = spec.get("nodeSelector") or {}
    for key, value in selector.items():
        if own.get(key, value) != value:
            return spec, f"{by} rejects its pods: it selects {key}={value}, and they select {own[key]}"
    added = {"nodeSelector": selector or None, "tolerations": [*(spec.get("tolerations") or ()), *tolerations] or None}
    return merged(spec, added), ""


class _Scope(Wire):
    scope_name: str
    operator: str = "Exists"
    values: list[str] = []


class _ScopeSelector(Wire):
    match_expressions: list[_Scope] = []


class _QuotaSpec(Wire):
    hard: Quantities = {}
    scopes: list[str] = []
    scope_selector: _ScopeSelector = msgspec.field(default_factory=_ScopeSelector)


class _QuotaStatus(Wire):
    used: Quantities | None = None


_resource_quota = object_decoder(_QuotaSpec, _QuotaStatus)


def decode_resource_quota(raw: Json) -> ResourceQuota:
    wire = _resource_quota(raw)
    scopes = [*map(_Scope, wire.spec.scopes), *wire.spec.scope_selector.match_expressions]
    return ResourceQuota(
        namespace=wire.metadata.namespace,
        name=wire.metadata.name,
        hard=_quota_amounts(wire.spec.hard),
        used=None if wire.status.used is None else _quota_amounts(wire.status.used),
        scopes=tuple(Requirement(each.scope_name, each.operator, tuple(each.values)) for each in scopes),
    )


def shared_quotas(found: Object, related: Related) -> Iterator[ResourceQuota]:
    """A ClusterResourceQuota, or its copy in a project, once for each namespace that it covers."""
    body = {"metadata": found["metadata"], "spec": at(found, "spec.quota"), "status": at(found, "status.total")}
    quota = replace(decode_resource_quota(msgspec.json.encode(body)), kind="ClusterResourceQuota")
    names = {quota.namespace, *(each["namespace"] for each in at(found, "status.namespaces") or ())}
    labels, annotations = at(found, "spec.selector.labels"), at(found, "spec.selector.annotations") or {}
    wanted = selector_of(msgspec.convert(labels, LabelSelector)) if labels else ()
    for each in related.all("Namespace") if wanted or annotations else ():
        annotated = annotations.items() <= (at(each, "metadata.annotations") or {}).items()
        if annotated and selects(wanted or (), at(each, "metadata.labels") or {}):
            names.add(at(each, "metadata.name"))
    return (replace(quota, namespace=name) for name in sorted(names - {""}))


def _quota_amounts(quantities: Quantities) -> FrozenMap[int]:
    return FrozenMap(
        {
            key: parse_amount(key.removeprefix("requests.").removeprefix("limits."), text)
            for key, text in quantities.items()
        }
    )
