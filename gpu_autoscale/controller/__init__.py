"""The running scaler: loop, health, metrics, status and events."""
