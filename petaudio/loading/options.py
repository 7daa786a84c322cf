"""A loader's options, checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from petaudio.base.checks import require_choice, require_flag, require_frame_rows, require_int
from petaudio.base.units import parse_bytes
from petaudio.errors import OptionError
from petaudio.loading import host
from petaudio.loading.devices.budget import DeviceUse
from petaudio.loading.ranks import Detection, detect_rank
from petaudio.loading.sampling.order import Rank
from petaudio.loading.sampling.position import Layout

Collate = Callable[[list[dict[str, Any]]], Any]


@dataclass(frozen=True)
class Batching:
    """The options that decide a loader's batches. `layout` is that of a single rank, and `even_batches` as given."""

    layout: Layout
    shuffle: bool
    seed: int
    num_epochs: int | None
    output: str
    collate_fn: Collate | None
    frame_rows: int | str | None
    even_batches: bool | None

    def __post_init__(self) -> None:
        require_int("seed", self.seed, 0)
        require_flag("shuffle", self.shuffle)
        if self.num_epochs is not None:
            require_int("num_epochs", self.num_epochs)
        require_choice("output", self.output, ("dict", "tuple", "numpy"))
        require_frame_rows(self.frame_rows)
        if self.collate_fn is not None and not callable(self.collate_fn):
            raise OptionError(f"collate_fn={self.collate_fn!r:.60} must be a function of a list of rows")
        if self.collate_fn and self.output != "dict":
            raise OptionError("collate_fn decides the form of a batch, so output cannot go with it; drop either")


@dataclass(frozen=True)
class Sharding:
    cur_shard: int | None
    shard_count: int | None

    def __post_init__(self) -> None:
        if self.shard_count is not None:
            require_int("shard_count", self.shard_count)
        if self.cur_shard is not None:
            require_int("cur_shard", self.cur_shard, 0)
        if (self.cur_shard is None) != (self.shard_count is None) and self.shard_count != 1:
            raise OptionError("cur_shard and shard_count go together; give both, or neither")
        if self.shard_count and (self.cur_shard or 0) >= self.shard_count:
            raise OptionError(f"cur_shard={self.cur_shard} must be below shard_count={self.shard_count}")

    def rank(self) -> Rank:
        return self.detection().rank

    def detection(self) -> Detection:
        return Detection(Rank(self.cur_shard or 0, self.shard_count)) if self.shard_count else detect_rank()


@dataclass(frozen=True)
class Resources:
    """A loader's memory, workers and device. `process_bytes` is what its own process, if any, takes when idle."""

    budget_bytes: int
    workers: int
    device: DeviceUse | None = None
    process_bytes: int = 0

    @classmethod
    def of(cls, memory_budget: int | str | None, workers_count: int | None) -> "Resources":
        if workers_count is not None:
            require_int("workers_count", workers_count)
        budget = host.default_budget() if memory_budget is None else parse_bytes(memory_budget)
        return cls(budget, workers_count or host.default_workers())
