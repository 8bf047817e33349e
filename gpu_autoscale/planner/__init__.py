"""The decision: a pure function from a snapshot to a plan."""
