"""A real Prometheus on loopback, and a way to load the past into it."""

import struct
import subprocess
from contextlib import contextmanager

import cramjam
import numpy as np
import urllib3

from tests.tools import binary, free_port, until

_HTTP = urllib3.PoolManager(retries=False, timeout=300)


class Server:
    def __init__(self, url, pid):
        self.url, self.pid = url, pid

    def get(self, path, **fields):
        answer = _HTTP.request("GET", f"{self.url}/api/v1/{path}", fields=fields).json()
        assert answer["status"] == "success", (fields, answer)
        return answer["data"]

    def write(self, series):
        """Remote-writes (labels, seconds, values). Within one series, time must not go back."""
        body = b"".join(_field(1, _labels(labels) + _samples(times, values)) for labels, times, values in series)
        answer = _HTTP.request("POST", f"{self.url}/api/v1/write", body=bytes(cramjam.snappy.compress_raw(body)))
        assert answer.status == 204, answer.data

    def is_ready(self):
        try:
            return _HTTP.request("GET", f"{self.url}/-/ready").status == 200
        except urllib3.exceptions.HTTPError:
            return False


@contextmanager
def prometheus(folder, *flags, config="{}"):
    """Its one block spans years, so that it accepts samples of any age."""
    (folder / "prometheus.yaml").write_text(config)
    address = f"127.0.0.1:{free_port()}"
    command = [
        binary("prometheus"),
        f"--config.file={folder / 'prometheus.yaml'}",
        f"--web.listen-address={address}",
        f"--storage.tsdb.path={folder / 'data'}",
        *(f"--storage.tsdb.{flag}=20y" for flag in ("min-block-duration", "max-block-duration", "retention.time")),
        "--web.enable-remote-write-receiver",
        *flags,
    ]
    with (folder / "prometheus.log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            server = Server(f"http://{address}", process.pid)
            until(f"Prometheus (see {log.name})", server.is_ready, every=0.05)
            yield server
        finally:
            process.kill()


def _field(number, payload):
    size, head = len(payload), bytearray([number << 3 | 2])
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes(head) + struct.pack("B", size) + payload


def _labels(labels):
    pairs = sorted((name.encode(), str(value).encode()) for name, value in labels.items() if value != "")
    return b"".join(_field(1, _field(1, name) + _field(2, value)) for name, value in pairs)


def _samples(times, values):
    """Protobuf's Sample messages, all at once: a double, then milliseconds as a varint of six bytes."""
    milliseconds = (np.asarray(times) * 1000).astype(np.int64)
    rows = np.empty((len(milliseconds), 18), dtype=np.uint8)
    rows[:, :3], rows[:, 11] = (0x12, 16, 0x09), 0x10
    rows[:, 3:11] = np.full(len(milliseconds), values, dtype="<f8").view(np.uint8).reshape(-1, 8)
    for place in range(6):
        rows[:, 12 + place] = milliseconds >> 7 * place & 127 | (128 if place < 5 else 0)
    return rows.tobytes()
