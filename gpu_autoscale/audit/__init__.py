"""Where the GPU money went, from Prometheus."""
