"""The record: the lives of machines, and the waits and runs of GPU pods. It never feeds a decision."""
