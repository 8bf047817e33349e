"""Frozen plain data that every other layer speaks."""
