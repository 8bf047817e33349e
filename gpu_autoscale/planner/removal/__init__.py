"""How a node is removed without losing work, once it has been decided that it goes."""
