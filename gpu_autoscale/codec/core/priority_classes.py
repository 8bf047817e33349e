"""PriorityClasses, which give a pod template the priority that its pods will have."""

from gpu_autoscale.codec.meta import Json, ObjectMeta, Wire, decoder


class _PriorityClass(Wire):
    metadata: ObjectMeta
    value: int = 0


_priority_class = decoder(_PriorityClass)


def decode_priority_class(raw: Json) -> tuple[str, int]:
    wire = _priority_class(raw)
    return wire.metadata.name, wire.value
