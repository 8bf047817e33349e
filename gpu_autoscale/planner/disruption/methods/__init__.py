"""The causes for which a node may be removed. Each only proposes."""
