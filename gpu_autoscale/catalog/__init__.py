"""Instance types, accelerators and MIG layouts, shipped as data."""
