"""What the record holds. This is a stored format: a field may be added, with a default, and none may change."""

import gzip
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from gpu_autoscale.model.errors import UserError

VERSION = 1
HOUR, DAY = 3600, 86_400
_LARGEST_PART = 64 * 2**20  # unpacked


class Stored(msgspec.Struct, rename="camel", omit_defaults=True, kw_only=True, gc=False):
    pass


class Wait(Stored, kw_only=True):
    """One of the reasons for which a pod waited, from `at` until the next."""

    at: float
    reason: str
    message: str
    public: str | None = None  # the message as the pod's team may read it, where that differs
    node_group: str = ""


class Rate(Stored, kw_only=True):
    at: float
    running: bool = True  # there is an instance to pay for
    price: float | None = None


class MachineLife(Stored, kw_only=True):
    """A long life has several entries, one after another."""

    name: str
    uid: str = ""
    start: float
    end: float = 0  # 0 while it lasts
    pool: str
    node_group: str
    node: str = ""
    gpus: int = 0  # physical
    units: int = 0  # as pods ask for them: slices or shares
    cpu_milli: int = 0
    memory_mib: int = 0
    asked_by: str = ""  # empty for a machine that was there before
    asked_for: str = ""
    stages: tuple[tuple[float, str], ...] = ()
    rates: tuple[Rate, ...] = ()
    used: bool = False  # it has run a GPU pod
    failure: str = ""
    went_because: str = ""
    is_first: bool = True
    is_last: bool = True

    @property
    def key(self) -> str:
        return f"{self.name} {self.uid} {self.start}"

    @property
    def namespace(self) -> str:
        return ""


class PodRun(Stored, kw_only=True):
    namespace: str
    namespace_uid: str = ""  # a later namespace of the same name is another team's
    name: str
    uid: str = ""
    owners: tuple[str, ...] = ()  # as Kind/name
    start: float
    unschedulable_at: float = 0
    waits: tuple[Wait, ...] = ()
    scale_up_delay: float | None = None  # from `unschedulable_at` to the first machine that was made for it
    placed_at: float = 0
    end: float = 0
    outcome: str = ""  # Failed or Deleted, where that was seen
    node: str = ""
    pool: str = ""
    gpus: float = 0  # physical: a slice or a share is its part of one
    units: int = 0
    cpu_milli: int = 0
    memory_mib: int = 0
    price: float | None = None  # of what it holds, for an hour
    was_running: bool = False  # already when it was first seen, so its wait is not known

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name} {self.uid} {self.start}"

    @property
    def workload(self) -> str:
        return self.owners[0] if self.owners else f"Pod/{self.name}"


Entry = MachineLife | PodRun


class Total(Stored, kw_only=True):
    """What is left of entries whose detail has gone: one day of a pool's machines or, with a namespace, of pods."""

    day: float = 0
    pool: str = ""
    namespace: str = ""
    namespace_uid: str = ""
    workload: str = ""
    gpu_hours: float = 0
    cost: float = 0
    unpriced_gpu_hours: float = 0
    node_hours: float = 0
    idle_hours: float = 0
    machines: float = 0
    failed: float = 0
    never_used: float = 0
    pods: float = 0
    wait_seconds: float = 0
    scale_ups: float = 0
    scale_up_seconds: float = 0


class Closed(Stored, kw_only=True):
    """An object that is never rewritten."""

    name: str
    size: int
    oldest: float = 0  # the end of its oldest entry
    month: str = ""  # of the totals that it holds in place of entries


class Part(Stored, kw_only=True):
    """One stored object. Of two entries with one key, that in the later part counts."""

    version: int
    machines: Sequence[MachineLife] = ()
    pods: Sequence[PodRun] = ()
    totals: Sequence[Total] = ()
    # Only in the open object:
    since: float = 0
    at: float = 0  # of the last entry
    whole_since: float = 0  # from when no detail has gone
    gaps: Sequence[tuple[float, float]] = ()  # when no leader recorded
    closed: Sequence[Closed] = ()

    def entries(self) -> Iterator[Entry]:
        yield from self.machines
        yield from self.pods


def with_entries(part: Part, entries: Iterable[Entry]) -> Part:
    both = list(entries)
    machines, pods = [e for e in both if isinstance(e, MachineLife)], [e for e in both if isinstance(e, PodRun)]
    return msgspec.structs.replace(part, machines=machines, pods=pods)


class Record(NamedTuple):
    """All parts together, as far as a leader has seen."""

    machines: Sequence[MachineLife]
    pods: Sequence[PodRun]
    totals: Sequence[Total]
    since: float
    until: float  # an entry that lasts counts up to here
    whole_since: float
    gaps: Sequence[tuple[float, float]]


def assemble(head: Part, closed: Iterable[Part], until: float, now: float) -> Record:
    """`until` is when a leader was last known to run."""
    parts, until = [*closed, head], max(until, head.at)
    return Record(
        machines=list({each.key: each for part in parts for each in part.machines}.values()),
        pods=list({each.key: each for part in parts for each in part.pods}.values()),
        totals=[each for part in parts for each in part.totals],
        since=head.since,
        until=until,
        whole_since=max(head.since, head.whole_since),
        gaps=[*head.gaps, *([(until, now)] if until < now else [])],
    )


def encode_part(part: Part, level: int = 1) -> bytes:
    """The lowest level suits what is soon written again."""
    return gzip.compress(msgspec.json.encode(part), compresslevel=level, mtime=0)


def decode_part(data: bytes) -> Part:
    try:
        text = zlib.decompressobj(wbits=31).decompress(data, _LARGEST_PART)
        if (version := msgspec.json.decode(text, type=_Versioned).version) > VERSION:
            raise UserError(f"The record is of version {version}.", "Upgrade gpu-autoscale.")
        return msgspec.json.decode(text, type=Part)
    except (zlib.error, msgspec.DecodeError) as error:
        raise DamagedRecord(f"A part of the record is damaged: {error}.", "The scaler carries on without it.") from None


class DamagedRecord(UserError):
    pass


class _Versioned(msgspec.Struct):
    version: int
