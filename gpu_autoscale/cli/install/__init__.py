"""Installing and uninstalling."""
