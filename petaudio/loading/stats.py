"""The statistics of what a loader has done, where its time went, and what limits it."""

import collections
import dataclasses
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from petaudio.base.display import Lines, as_html, as_text
from petaudio.base.units import format_bytes

_COUNTS = ("batches", "rows", "skipped_rows", "filtered_rows", "repeated_rows", "audio_seconds", "busy_seconds")
# The stages that are not steps.
READ, FUNC, COLLATE, SEND = "read Parquet", "func", "collate", "send"

_MORE_WORKERS = "raise workers_count if there are cores to spare"
_ON_DEVICE = f"pass device='cuda', which makes features there unless the host reads them later; or {_MORE_WORKERS}"
_OWN_CODE = "built-in steps run outside the GIL; do what you can in those, or once before converting"
_TRANSCODE = "convert it once with transcode={'sample_rate': ...}, at the rate that you train on"
_REMEDIES = {
    "LoadAudio": f"decoding; unless the audio is WAV already, {_TRANSCODE}; or {_MORE_WORKERS}",
    "Resample": f"resampling; {_TRANSCODE}; or {_MORE_WORKERS}",
    "Tokenize": "tokenise once, before converting",
    COLLATE: "copying rows into batches; deliver fewer columns, or pad less with max_batch_seconds",
    SEND: "collate_fn, or the copy and features on the device; deliver fewer fields, or try device_features=False",
    **dict.fromkeys(("Spectrogram", "MelSpectrogram", "LogMel", "MFCC", "SynthesizeNote", "SpecAugment"), _ON_DEVICE),
    **dict.fromkeys((FUNC, "Map", "MapAudio", "MapBatches", "Filter", "MapText"), f"your function; {_OWN_CODE}"),
}
_WAITING_STORAGE = (
    "waiting for storage; convert with embed_audio=True, or for a remote store set cache_dir or raise memory_budget"
)
_WAITING_CORES = (
    "workers wait for cores or for the GIL; lower workers_count, or if the trainer runs much Python, pass process=True"
)


@dataclass
class LoaderStats:
    """A loader's counts and timings on this rank, since it was made.

    Get one from `loader.stats`. Printing it gives a table, which ends with what limits the rate.

    Attributes:
        memory_budget: The loader's budget, in bytes.
        workers: The worker threads, which may be fewer than were asked for, to fit the budget.
        batches: The batches delivered.
        rows: The rows delivered, repeated ones included.
        skipped_rows: The rows that failed and were left out, under `on_error="skip"`.
        filtered_rows: The rows that the spec dropped, as a `Filter` does. They never count as errors.
        repeated_rows: The rows delivered again, so that no batch is empty, or short under `drop_last`.
        audio_seconds: The seconds of audio delivered, as stored, before any crop.
        creation_seconds: The seconds that making the loader took, which includes measuring the transform.
        first_batch_seconds: The seconds from the first request to the first batch, or None before that.
        seconds: The seconds from each `iter()`'s first request to its last batch, the caller's own time included.
        wait_seconds: The part of `seconds` in which the caller waited for a batch.
        busy_seconds: The part of `stage_seconds` in which threads were on a core.
        stage_seconds: The seconds in each step, and in `"read Parquet"`, `"collate"` and `"send"`, summed over threads.
        peak_bytes: The most by which resident memory was seen to grow after the first request, in bytes. In a
            trainer, that includes what the trainer took.
        budget_limited: Whether the budget holds fewer batches than the workers could use.

    Examples:
        >>> loader = petaudio.make_torch_dataloader(dataset, petaudio.make_transform_spec("asr"), batch_size=8)
        >>> _ = list(loader)
        >>> stats = loader.stats
        >>> stats.batches, stats.rows, round(stats.audio_seconds)
        (2, 16, 28)
        >>> print(stats)
        Loader...bottleneck...
    """

    memory_budget: int
    workers: int
    batches: int = 0
    rows: int = 0
    skipped_rows: int = 0
    filtered_rows: int = 0
    repeated_rows: int = 0
    audio_seconds: float = 0.0
    creation_seconds: float = 0.0
    first_batch_seconds: float | None = None
    seconds: float = 0.0
    wait_seconds: float = 0.0
    busy_seconds: float = 0.0
    stage_seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: int = 0
    budget_limited: bool = False

    @property
    def rows_per_second(self) -> float:
        """The rows delivered in a second of iterating."""
        return self.rows / self.seconds if self.seconds else 0.0

    @property
    def audio_hours_per_second(self) -> float:
        """The hours of audio delivered in a second, by the stored clips' lengths, before any crop."""
        return self.audio_seconds / 3600 / self.seconds if self.seconds else 0.0

    @property
    def bottleneck(self) -> str:
        """A line on what limits the rate, with the remedy."""
        return _name_bottleneck(self)

    def to_dict(self) -> dict[str, Any]:
        """Give the figures in a form that JSON and experiment trackers take.

        Returns:
            Every attribute and property, by its name.
        """
        derived = ("rows_per_second", "audio_hours_per_second", "bottleneck")
        return vars(self) | {name: getattr(self, name) for name in derived}

    def __str__(self) -> str:
        return as_text("Loader", self._lines())

    def _repr_html_(self) -> str:
        return as_html("Loader", self._lines())

    def _lines(self) -> Lines:
        odd = {"skipped": self.skipped_rows, "filtered": self.filtered_rows, "repeated": self.repeated_rows}
        total, first = sum(self.stage_seconds.values()) or 1, self.first_batch_seconds
        audio = f", {self.audio_hours_per_second:.3g} audio hours/s" if self.audio_seconds else ""
        return [
            (
                "rows",
                f"{self.rows:,} in {self.batches:,} batches" + "".join(f", {n:,} {k}" for k, n in odd.items() if n),
            ),
            ("creation", f"{self.creation_seconds:.2f} s"),
            ("first batch", "not yet" if first is None else f"{first:.2f} s"),
            ("iterating", f"{self.seconds:.2f} s, of which the caller waited {self.wait_seconds:.2f} s"),
            ("rate", f"{self.rows_per_second:,.0f} rows/s{audio}, with {self.workers} worker(s)"),
            ("peak memory", f"{format_bytes(self.peak_bytes)} of a budget of {format_bytes(self.memory_budget)}"),
            *(
                (f"  {stage}", f"{seconds:.2f} s ({seconds / total:.0%})")
                for stage, seconds in sorted(self.stage_seconds.items(), key=lambda item: -item[1])
                if seconds >= total / 200
            ),
            ("bottleneck", self.bottleneck),
        ]


def add_counts(stats: LoaderStats, more: LoaderStats) -> None:
    for name in _COUNTS:
        setattr(stats, name, getattr(stats, name) + getattr(more, name))
    _add_stages(stats.stage_seconds, more.stage_seconds)


def _add_stages(stages: dict[str, float], more: Mapping[str, float]) -> None:
    for stage, seconds in more.items():
        stages[stage] = stages.get(stage, 0.0) + seconds


def drain_counts(stats: LoaderStats) -> LoaderStats:
    """Copy `stats`, and let them count from nothing again."""
    drained = dataclasses.replace(stats)
    vars(stats).update(dict.fromkeys(_COUNTS, 0), stage_seconds={})
    return drained


class Timings:
    """The time that was spent on a batch, by stage, and how much of it on a core. Several threads add to it."""

    def __init__(self) -> None:
        self.stages: dict[str, float] = collections.defaultdict(float)
        self.busy_seconds = self.audio_seconds = 0.0

    def add(self, other: "Timings") -> None:
        self.busy_seconds += other.busy_seconds
        self.audio_seconds += other.audio_seconds
        _add_stages(self.stages, other.stages)

    def add_to(self, stats: LoaderStats) -> None:
        stats.audio_seconds += self.audio_seconds
        stats.busy_seconds += self.busy_seconds
        _add_stages(stats.stage_seconds, self.stages)


class ThreadClock:
    """The time on a core of the thread that makes it.

    Reading that is a system call, at which the thread often loses its core while it holds the GIL. So it is read
    only now and then, and lags by at most a sixteenth of the thread's life.
    """

    def __init__(self) -> None:
        self._born = self._due = time.perf_counter()
        self._counted = time.thread_time()

    def add_to(self, timings: Timings) -> None:
        if (now := time.perf_counter()) >= self._due:
            before, self._counted, self._due = self._counted, time.thread_time(), now + (now - self._born) / 16
            timings.busy_seconds += self._counted - before


def _name_bottleneck(stats: LoaderStats) -> str:
    if not (stats.seconds and stats.stage_seconds):
        return "not known until batches have been delivered"
    first = stats.first_batch_seconds or 0.0
    if stats.batches > 1 and stats.wait_seconds - first < 0.1 * (stats.seconds - first):
        return "the caller: the loader is ahead of it, so there is nothing to tune here"
    stages = dict(stats.stage_seconds)
    read = stages.pop(READ, 0.0)
    work = sum(stages.values())
    if read > work / stats.workers or not stages:
        return f"{READ}: one thread does it; read fewer columns, use larger row groups, or if remote set cache_dir"
    stage = max(stages, key=stages.__getitem__)
    if stats.budget_limited and work < 0.7 * stats.workers * stats.seconds:
        return "memory_budget: workers are idle for want of room; raise it, or lower batch_size"
    kind = stage.partition("(")[0]  # A function's name follows its step's.
    remedy = _REMEDIES.get(kind, _MORE_WORKERS)
    if stats.busy_seconds < 0.5 * (read + work) and kind not in (FUNC, "Map", "MapAudio", SEND):
        remedy = _WAITING_STORAGE if stage == "LoadAudio" and stages[stage] > 0.8 * work else _WAITING_CORES
    return f"{stage} ({stages[stage] / work:.0%} of the workers' time): {remedy}"
