"""Kubernetes JSON to and from the model."""
