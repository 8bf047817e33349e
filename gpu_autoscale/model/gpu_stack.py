"""How the GPU Operator is configured."""

from gpu_autoscale.model.base import Frozen


class GpuStack(Frozen, frozen=True, kw_only=True):
    mig_strategy: str = "single"
