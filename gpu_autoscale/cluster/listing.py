"""Reading every object of a kind, a page at a time."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec

from gpu_autoscale.cluster.api import Api
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.codec import kinds, node_group_apis
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.meta import Json
from gpu_autoscale.codec.node_groups.api import NodeGroupApi
from gpu_autoscale.codec.raw_json import UNDECODABLE, fields_of, items_of
from gpu_autoscale.codec.snapshot import decode_object, operator_namespace

PAGE_SIZE = 500


class _PageMeta(msgspec.Struct, rename={"version": "resourceVersion", "next": "continue"}):
    version: str = ""
    next: str = ""


class _Page(msgspec.Struct):
    metadata: _PageMeta
    items: list[msgspec.Raw] | None = None


def decode_page(data: bytes) -> _Page:
    try:
        return msgspec.json.decode(data, type=_Page)
    except UNDECODABLE:  # one item may be at fault, and whoever decodes it sets it aside
        fields = fields_of(data)
        metadata = msgspec.json.decode(fields.get("metadata", b""), type=_PageMeta)
        return _Page(metadata, [msgspec.Raw(item) for item in items_of(fields.get("items", b""))])


class Listing:
    """Iterates over raw objects, holding one page in memory. An optional kind that is not installed has none.

    `namespace` and `field_selector` replace the kind's own.
    """

    def __init__(
        self,
        api: Api,
        kind: Kind,
        namespace: str | None = None,
        field_selector: str | None = None,
        label_selector: str = "",
    ) -> None:
        self._api, self._kind, self._namespace = api, kind, namespace
        fields = kind.field_selector if field_selector is None else field_selector
        self.selectors = {k: v for k, v in (("fieldSelector", fields), ("labelSelector", label_selector)) if v}
        self.version = ""  # the API version that the cluster serves; empty if it serves none
        self.resource_version = ""

    def __iter__(self) -> Iterator[msgspec.Raw]:
        page = self._first_page()
        while page:
            self.resource_version = page.metadata.version
            yield from page.items or ()
            page = self._page(self.version, page.metadata.next) if page.metadata.next else None

    def _first_page(self) -> _Page | None:
        for version in self._kind.versions:
            try:
                page = self._page(version)
            except ApiError as error:
                if error.status != 404:
                    raise
            else:
                self.version = version
                return page
        if self._kind.optional:
            return None
        raise _not_installed(self._kind)

    def _page(self, version: str, position: str = "") -> _Page:
        path = self._kind.path(self._namespace, version=version)
        query: dict[str, str | int] = {"limit": PAGE_SIZE, **self.selectors}
        try:
            return decode_page(self._api.get(path, query | {"continue": position} if position else query))
        except ApiError as error:
            if error.status == 403:
                raise forbidden("list", self._kind, self._namespace) from None
            raise
        except msgspec.DecodeError:
            cause = f"{self._api.server} did not answer like a Kubernetes API server."
            raise ApiError(0, cause, "Check `oc whoami --show-server`.") from None


def _optional_way(kind: Kind) -> NodeGroupApi | None:
    """The API of node groups that the kind belongs to, unless that is the Machine API."""
    return None if kind in kinds.KINDS else node_group_apis.api_of_kind(kind)


def forbidden(verb: str, kind: Kind, namespace: str | None = None) -> ApiError:
    namespace = kind.namespace if namespace is None else namespace
    where = f"in namespace {namespace}" if namespace else "across the cluster"
    cure = "Apply manifests/scaler or manifests/advisor, or ask an administrator for a role that allows it."
    if kind is kinds.OPERATOR_CONFIG:
        cure = f"Run `oc gpu-autoscale install`, or apply `manifests --gpu-operator-namespace {namespace}`."
    way = _optional_way(kind)
    if way and way.in_management_cluster:
        where += " of the management cluster"
        cure = "Grant it there with `gpu-autoscale manifests --management NAMESPACE/NAME --node-pool NAME`."
    elif way:
        cure = f"Grant it with `gpu-autoscale manifests --cluster-api {namespace} | oc apply -f -`."
    return ApiError(403, f"This account may not {verb} {kind.resource} {where}.", cure)


def _not_installed(kind: Kind) -> ApiError:
    if kind.group == kinds.GPU_POOL.group:
        cure = "Run `oc gpu-autoscale install`, or apply manifests/advisor."
        return ApiError(404, "The GPUPool CRD is not installed in this cluster.", cure)
    if kind.group == kinds.MACHINE_SET.group:
        cure = "Use an OpenShift cluster that has MachineSets: hosted control planes and plain Kubernetes have none."
        return ApiError(404, "This cluster has no Machine API.", cure)
    if way := _optional_way(kind):
        cluster = "The management cluster" if way.in_management_cluster else "This cluster"
        return ApiError(404, f"{cluster} does not serve {kind.resource}.", f"Check spec.{way.pool_field} of the pool.")
    return ApiError(404, f"This cluster does not serve {kind.resource}.", "Check `oc whoami --show-server`.")


def list_all(
    api: Api, wanted: Sequence[Kind] = kinds.KINDS, home: str = kinds.HOME
) -> tuple[dict[Kind, list[Json]], dict[Kind, ApiError]]:
    """One round of lists: what was read, and the error of each kind that is forbidden, missing, or optional and broken.

    `home` is the scaler's namespace.
    """
    found: dict[Kind, list[Json]] = {}
    refused: dict[Kind, ApiError] = {}

    def read(kind: Kind, namespace: str | None = None) -> None:
        try:
            found[kind] = list(Listing(api, kind, home if kind is kinds.STATE else namespace))
        except ApiError as error:
            if error.status == 401 or not (error.status in (403, 404) or kind.optional):
                raise
            refused[kind] = error

    api.get("/api")  # so that an unreachable cluster times out once, not once per kind
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(read, (kind for kind in wanted if kind is not kinds.OPERATOR_CONFIG)))
    if kinds.OPERATOR_CONFIG in wanted:
        policies = [decode_object(kinds.CLUSTER_POLICY, raw) for raw in found.get(kinds.CLUSTER_POLICY, ())]
        if namespace := operator_namespace(policies):
            read(kinds.OPERATOR_CONFIG, namespace)
    return found, refused
