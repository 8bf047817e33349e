"""Answers for people, worked out from a snapshot and its plan."""
