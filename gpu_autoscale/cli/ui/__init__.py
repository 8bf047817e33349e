"""The live page: a view of what the commands print, with no logic about GPUs."""
