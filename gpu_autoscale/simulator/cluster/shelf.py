"""The record's objects, in memory."""

from gpu_autoscale.record.keeper import OPEN


class MemoryShelf:
    def __init__(self) -> None:
        self.objects: dict[str, bytes] = {}

    def read_all(self) -> dict[str, bytes]:
        return dict(self.objects)

    def read(self, name: str) -> bytes:
        return self.objects[name]

    def add(self, name: str, data: bytes) -> None:
        self.objects[name] = data

    def remove(self, name: str) -> None:
        self.objects.pop(name, None)

    def write_open(self, data: bytes) -> None:
        self.add(OPEN, data)
