"""A GPU autoscaler and advisor for OpenShift. Its interface is its commands: every module is internal."""

__all__ = ["__version__"]
__version__ = "0.2.0"
