"""The ways in which a pod gets a GPU that do not show in its requests or claims."""

from collections.abc import Mapping

from gpu_autoscale.codec.core.pod_spec import PodSpec
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.pods import GpuFraction
from gpu_autoscale.model.quantities import MIB, parse_quantity

# A vendor's container runtime gives a container the devices that this variable lists, whatever the pod requests.
VISIBLE_DEVICES = {"NVIDIA_VISIBLE_DEVICES": "nvidia", "AMD_VISIBLE_DEVICES": "amd", "HABANA_VISIBLE_DEVICES": "gaudi"}
NO_DEVICES = ("", "void", "none")
CDI_ANNOTATIONS = "cdi.k8s.io/"  # CRI-O adds the devices that such an annotation lists
# The KAI scheduler's annotations, which Run:ai's scheduler reads too.
FRACTION, FRACTION_MEMORY, FRACTION_DEVICES = "gpu-fraction", "gpu-memory", "gpu-fraction-num-devices"
MAX_FRACTION_DEVICES = 1024


def devices_by_variable(spec: PodSpec) -> str:
    """The vendor whose GPUs one of the pod's containers is given directly, or nothing."""
    for container in (*spec.containers, *spec.init_containers, *spec.ephemeral_containers):
        # If a variable is set twice, the later one counts.
        variables = {variable.name: variable for variable in container.env if variable.name in VISIBLE_DEVICES}
        for name, variable in variables.items():
            # A value from a ConfigMap or Secret cannot be seen, so it may list devices.
            if variable.value_from or variable.value not in NO_DEVICES:
                return VISIBLE_DEVICES[name]
    return ""


def devices_by_cdi(annotations: Mapping[str, str]) -> str:
    listed = any(key.startswith(CDI_ANNOTATIONS) and "nvidia.com/gpu=" in value for key, value in annotations.items())
    return "nvidia" if listed else ""


def may_use_gpus_unseen(spec: PodSpec) -> bool:
    """A CUDA image sets NVIDIA_VISIBLE_DEVICES itself, and a privileged container has all of the node's devices."""
    containers = (*spec.containers, *spec.init_containers, *spec.ephemeral_containers)
    privileged = any(each.security_context and each.security_context.privileged for each in containers)
    return privileged or "nvidia" in spec.runtime_class_name


def gpu_fraction(annotations: Mapping[str, str]) -> GpuFraction | None:
    """A value that cannot be read counts as a whole GPU, and zero as none."""
    if FRACTION not in annotations and FRACTION_MEMORY not in annotations:
        return None
    portion = _number(annotations.get(FRACTION, "0"))
    memory = _number(annotations.get(FRACTION_MEMORY, "0"))
    if portion == 0 and memory == 0:
        return None
    devices = int(min(_number(annotations.get(FRACTION_DEVICES, "1")) or 1, MAX_FRACTION_DEVICES)) or 1
    if portion:
        return GpuFraction(portion=min(portion, 1), devices=devices)
    if memory:
        has_unit = annotations[FRACTION_MEMORY].strip()[-1].isalpha()  # Run:ai takes `4G`; a bare number is MiB
        return GpuFraction(memory_mib=memory / MIB if has_unit else memory, devices=devices)
    return GpuFraction(portion=1, devices=devices)


def _number(text: str) -> float | None:
    try:
        number = float(parse_quantity(text))
    except UserError:
        return None
    return number if number >= 0 else None
