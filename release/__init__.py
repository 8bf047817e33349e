"""What `make release` builds."""
