"""The objects of Dynamic Resource Allocation, in resource.k8s.io/v1, v1beta2 and v1beta1."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import msgspec

from gpu_autoscale.codec.core.nodes import WireTaint
from gpu_autoscale.codec.core.pod_spec import NodeSelector, WireToleration, node_terms, tolerations
from gpu_autoscale.codec.meta import Json, ObjectMeta, Wire, decoder, object_decoder, shared, shared_text
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.devices import (
    AllocatedDevice,
    Device,
    DeviceChoice,
    DeviceClaim,
    DeviceClass,
    Devices,
    DeviceSlice,
    SameAttribute,
    names_accelerator,
)


class _Cel(Wire):
    expression: str


class _DeviceSelector(Wire):
    cel: _Cel | None = None


class _DeviceClassSpec(Wire):
    selectors: list[_DeviceSelector] = []
    extended_resource_name: str = ""


class _ExactRequest(Wire):
    name: str = ""
    device_class_name: str = ""
    selectors: list[_DeviceSelector] = []
    allocation_mode: str = ""
    count: int = 1
    admin_access: bool = False
    tolerations: list[WireToleration] = []


class _DeviceRequest(_ExactRequest):
    """In v1beta1, the fields of `exactly` are on the request itself."""

    exactly: _ExactRequest | None = None
    first_available: list[_ExactRequest] = []


class _DeviceConstraint(Wire):
    requests: list[str] = []
    match_attribute: str = ""


class _AllocationResult(Wire):
    driver: str
    pool: str = ""
    device: str = ""
    admin_access: bool = False


class _ClaimDevices(Wire):
    requests: list[_DeviceRequest] = []
    constraints: list[_DeviceConstraint] = []
    results: list[_AllocationResult] = []  # in an allocation


class _ResourceClaimSpec(Wire):
    devices: _ClaimDevices = msgspec.field(default_factory=_ClaimDevices)


class _Allocation(_ResourceClaimSpec):
    node_selector: NodeSelector | None = None


class _ResourceClaimStatus(Wire):
    allocation: _Allocation | None = None


class _ResourceClaim(Wire):
    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)
    spec: _ResourceClaimSpec = msgspec.field(default_factory=_ResourceClaimSpec)
    status: _ResourceClaimStatus = msgspec.field(default_factory=_ResourceClaimStatus)


class _ResourceClaimTemplate(Wire):
    metadata: ObjectMeta
    spec: _ResourceClaim


class _DeviceCapacity(Wire):
    value: str | int = 0


class _BasicDevice(Wire):
    attributes: dict[str, dict[str, object]] = {}  # one of int, bool, string and version
    capacity: dict[str, _DeviceCapacity] = {}
    taints: list[WireTaint] = []


class _Device(_BasicDevice):
    name: str = ""
    basic: _BasicDevice | None = None  # where v1beta1 has the attributes and capacity


class _ResourcePool(Wire):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class _ResourceSliceSpec(Wire):
    driver: str
    pool: _ResourcePool = msgspec.field(default_factory=_ResourcePool)
    node_name: str = ""
    devices: list[_Device] = []


class _ResourceSlice(Wire):
    spec: _ResourceSliceSpec


_class, _claim, _template, _slice = (
    object_decoder(_DeviceClassSpec, Wire),
    decoder(_ResourceClaim),
    decoder(_ResourceClaimTemplate),
    decoder(_ResourceSlice),
)


def decode_device_class(raw: Json) -> DeviceClass:
    wire = _class(raw)
    return DeviceClass(
        name=wire.metadata.name,
        selectors=_expressions(wire.spec.selectors),
        extended_resource=wire.spec.extended_resource_name,
    )


def decode_resource_claim(raw: Json) -> DeviceClaim:
    wire = _claim(raw)
    return _to_claim(wire.metadata, wire.spec.devices, wire.status.allocation)


def decode_resource_claim_template(raw: Json) -> DeviceClaim:
    wire = _template(raw)
    return _to_claim(wire.metadata, wire.spec.spec.devices, None)


def decode_resource_slice(raw: Json) -> DeviceSlice:
    spec = _slice(raw).spec
    return DeviceSlice(
        driver=spec.driver,
        pool=spec.pool.name,
        node=spec.node_name,
        generation=spec.pool.generation,
        slices_in_pool=spec.pool.resource_slice_count,
        devices=tuple(_to_device(device, spec) for device in spec.devices),
    )


def assemble_devices(
    slices: Iterable[DeviceSlice],
    classes: Iterable[DeviceClass],
    claims: Iterable[DeviceClaim],
    templates: Iterable[DeviceClaim],
    declared_drivers: Collection[str] = (),
) -> Devices:
    """`declared_drivers` are those that GPUPools name: their devices are accelerators whatever they are called."""
    pools: defaultdict[tuple[str, str], list[DeviceSlice]] = defaultdict(list)
    for each in slices:
        if each.node and (each.driver in declared_drivers or names_accelerator(each.driver)):
            pools[each.driver, each.pool].append(each)
    by_node: dict[str, tuple[Device, ...]] = {}
    for pool in pools.values():
        for each in _published(pool):
            by_node[each.node] = by_node.get(each.node, ()) + each.devices
    return Devices(
        by_node=by_node,
        classes={each.name: each for each in classes},
        claims={f"{each.namespace}/{each.name}": each for each in claims},
        templates={f"{each.namespace}/{each.name}": each for each in templates},
    )


def _published(pool: list[DeviceSlice]) -> list[DeviceSlice]:
    """A pool's newest generation, once all of it is there: half of a node's GPUs must not be learned as its shape."""
    generation = max(each.generation for each in pool)
    newest = [each for each in pool if each.generation == generation]
    return [each for each in newest if each.devices] if len(newest) >= newest[0].slices_in_pool else []


def _expressions(selectors: list[_DeviceSelector]) -> tuple[str, ...]:
    return tuple(selector.cel.expression for selector in selectors if selector.cel)


def _to_claim(meta: ObjectMeta, wanted: _ClaimDevices, allocation: _Allocation | None) -> DeviceClaim:
    results = allocation.devices.results if allocation else []
    allocated = tuple(AllocatedDevice(each.driver, each.pool, each.device, not each.admin_access) for each in results)
    return DeviceClaim(
        namespace=meta.namespace,
        name=meta.name,
        requests=shared(tuple(choices for request in wanted.requests if (choices := _choices(request)))),
        constraints=tuple(
            SameAttribute(each.match_attribute, tuple(each.requests))
            for each in wanted.constraints
            if each.match_attribute
        ),
        allocation=allocated if allocation else None,
        node_affinity=node_terms(allocation.node_selector) if allocation else (),
        deleting=bool(meta.deletion_timestamp),
    )


def _choices(request: _DeviceRequest) -> tuple[DeviceChoice, ...]:
    """Empty for admin access: a monitor looks at devices that others use, and must not cause a scale-up."""
    if request.first_available:
        named = {f"{request.name}/{each.name}": each for each in request.first_available}
    else:
        exact = request.exactly or request
        named = {request.name: exact} if exact.device_class_name and not exact.admin_access else {}
    return tuple(
        DeviceChoice(
            name=name,
            device_class=each.device_class_name,
            count=None if each.allocation_mode == "All" else max(each.count, 1),
            selectors=_expressions(each.selectors),
            tolerations=tolerations(each.tolerations),
        )
        for name, each in named.items()
    )


def _to_device(wire: _Device, spec: _ResourceSliceSpec) -> Device:
    attributes = {
        shared_text(name): shared_text(value) if isinstance(value, str) else value
        for name, typed in (wire.basic or wire).attributes.items()
        for value in typed.values()
        if isinstance(value, str | int)
    }
    return Device(
        driver=shared_text(spec.driver),
        name=shared_text(wire.name),
        pool=spec.pool.name,
        attributes=FrozenMap(attributes),
        taints=tuple(
            each.to_model() for each in (wire.basic or wire).taints if each.effect in ("NoSchedule", "NoExecute")
        ),
        capacity=shared(FrozenMap({name: str(each.value) for name, each in (wire.basic or wire).capacity.items()})),
    )
