"""A loader's options, checked."""

from dataclasses import dataclass

from petaudio.checks import require_choice, require_flag, require_frame_rows, require_int
from petaudio.errors import OptionError
from petaudio.loading import host
from petaudio.loading.order import Rank
from petaudio.units import parse_bytes


@dataclass(frozen=True)
class Batching:
    batch_size: int
    shuffle: bool
    seed: int
    drop_last: bool
    even_batches: bool
    num_epochs: int | None
    output: str
    frame_rows: int | str | None

    def __post_init__(self) -> None:
        require_int("batch_size", self.batch_size)
        require_int("seed", self.seed, 0)
        for name in ("shuffle", "drop_last", "even_batches"):
            require_flag(name, getattr(self, name))
        if self.num_epochs is not None:
            require_int("num_epochs", self.num_epochs)
        require_choice("output", self.output, ("dict", "tuple"))
        require_frame_rows(self.frame_rows)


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
        return Rank(self.cur_shard or 0, self.shard_count) if self.shard_count else host.detect_rank()


@dataclass(frozen=True)
class Resources:
    budget_bytes: int
    workers: int

    @classmethod
    def of(cls, memory_budget: int | str | None, workers_count: int | None) -> "Resources":
        if workers_count is not None:
            require_int("workers_count", workers_count)
        budget = host.default_budget() if memory_budget is None else parse_bytes(memory_budget)
        return cls(budget, workers_count or host.default_workers())
