"""A GPU autoscaler and advisor for OpenShift."""
