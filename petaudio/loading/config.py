"""A loader's options as one object, and the schedule and the engine that are made from it."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petaudio.base.tolerance import Tolerance
from petaudio.base.units import MIB
from petaudio.dataset.columns import has_stored_audio
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.durations import DURATION, scan_seconds, scan_tokens
from petaudio.dataset.views.filtering import SECONDS
from petaudio.errors import OptionError, PetaudioWarning
from petaudio.loading.execution.engine import Engine
from petaudio.loading.memory.estimate import MemoryEstimate, TaskShape
from petaudio.loading.memory.footprint import Footprint
from petaudio.loading.options import Batching, Resources
from petaudio.loading.sampling.balanced import BALANCE_BYTES_PER_ROW, BalancedSequence, Weighted
from petaudio.loading.sampling.buckets import TICKS_PER_SECOND
from petaudio.loading.sampling.order import SHUFFLED, STORED_ORDER, WHOLE_GROUPS, Blocks, Shuffle
from petaudio.loading.sampling.partitions import PLAN_BYTES_PER_ROW
from petaudio.loading.sampling.position import Layout
from petaudio.loading.sampling.schedule import Schedule
from petaudio.loading.sampling.sequence import RowSequence
from petaudio.loading.source import LoaderInput

_SMALLEST_WINDOW_BYTES = 4 * MIB


@dataclass(frozen=True)
class LoaderConfig:
    """The inputs and options that a loader's engine is made from."""

    inputs: Sequence[LoaderInput]
    weights: Sequence[float] | None
    batching: Batching
    layout: Layout
    resources: Resources
    tolerance: Tolerance
    weighted: Weighted | None = None

    @property
    def stored(self) -> list[Stored]:
        return [each.stored for each in self.inputs]

    @property
    def may_lose_rows(self) -> bool:
        """Whether a batch may come out with fewer rows than were planned."""
        return self.tolerance.on_error == "skip" or self.inputs[0].transform.drops_rows

    def estimate(self) -> MemoryEstimate:
        """Measure the datasets, to estimate the loader's memory."""
        allowed = self.tolerance.allowed(sum(each.rows for each in self.stored))
        budget_bytes = self.resources.budget_bytes
        column = self.layout.length_column
        return MemoryEstimate([Footprint(each, budget_bytes, allowed, column) for each in self.inputs])


def make_schedule(config: LoaderConfig) -> Schedule:
    stored, batching, layout = config.stored, config.batching, config.layout
    resampled = bool(layout.steps_per_epoch or config.weighted)
    if batching.frame_rows == "group" and (resampled or layout.by_length or len(stored) > 1):
        raise OptionError(
            "frame_rows='group' keeps a group's rows together, and max_batch_seconds, max_batch_tokens, "
            "steps_per_epoch, mix and balance part them; give frame_rows as a number"
        )
    if not stored[0].rows and (resampled or layout.by_length):
        raise OptionError(
            f"{stored[0].url} has no rows to make batches of; check any filters, and its conversion's rejects"
        )
    blocks = [Blocks(each.groups, _shuffle(batching, len(stored))) for each in config.inputs]
    sequence = RowSequence(blocks, config.weights, batching.seed, resampled)
    if config.weighted:
        sequence = BalancedSequence(
            blocks[0], config.weighted, batching.seed, None if layout.by_length else layout.batch_size
        )
    schedule = Schedule(sequence, batching.shuffle, functools.partial(_lengths, stored))
    if layout.max_batch_tokens:
        _require_fitting_rows(stored, schedule.lengths(layout), layout.max_batch_tokens, layout)
    return schedule


def make_engine(config: LoaderConfig, estimate: MemoryEstimate, schedule: Schedule) -> Engine:
    shape, shuffle = _shape(estimate, schedule, config), _shuffle(config.batching, len(config.inputs))
    return Engine(estimate, shuffle, shape, config.resources, config.batching.seed)


def _shuffle(batching: Batching, datasets: int) -> Shuffle:
    """Choose how rows are shuffled. The datasets of a mix share the window."""
    if not batching.shuffle:
        return STORED_ORDER
    if batching.frame_rows == "group":
        return WHOLE_GROUPS
    window_bytes = max(_SMALLEST_WINDOW_BYTES, SHUFFLED.window_bytes // datasets)
    audio_bytes = SHUFFLED.audio_bytes * window_bytes // SHUFFLED.window_bytes
    return dataclasses.replace(SHUFFLED, window_bytes=window_bytes, audio_bytes=audio_bytes)


def _shape(estimate: MemoryEstimate, schedule: Schedule, config: LoaderConfig) -> TaskShape:
    batching, layout = config.batching, config.layout
    rows = layout.batch_size or 1
    seconds = 0.0
    plan_bytes = 0
    if layout.by_length:
        rows = schedule.limit(layout).rows
        plan_bytes = PLAN_BYTES_PER_ROW * schedule.epoch_rows(layout) + 4 * estimate.rows
        seconds = _padded_seconds(config, schedule) if layout.max_batch_seconds else 0.0
    elif not (layout.drop_last or layout.steps_per_epoch or config.weighted):
        rows = max(1, min(rows, estimate.rows))
    if batching.frame_rows == "group":
        shape = TaskShape.of_groups(config.inputs[0].groups, rows)
    else:
        shape = TaskShape(rows, min(rows, int(batching.frame_rows or estimate.piece_rows(rows))))
    copies, repeats = bool(batching.collate_fn), bool(layout.steps_per_epoch) or len(config.inputs) > 1
    plan_bytes += BALANCE_BYTES_PER_ROW * estimate.rows * bool(config.weighted)
    shape = dataclasses.replace(
        shape,
        padded_seconds=seconds,
        tokens=layout.max_batch_tokens or 0,
        plan_bytes=plan_bytes,
        copies=copies,
        repeats=repeats,
    )
    return dataclasses.replace(shape, repeats=True, drawn=True) if config.weighted else shape


def _padded_seconds(config: LoaderConfig, schedule: Schedule) -> float:
    """Find the most seconds in a batch. A clip that is longer than the limit has one to itself."""
    seconds = config.layout.max_batch_seconds or 0.0
    lengths = schedule.lengths(config.layout)
    longest = max(int(each.max()) for each in lengths) / TICKS_PER_SECOND
    over = sum(np.count_nonzero(each > schedule.limit(config.layout).ticks) for each in lengths)
    if over:
        column = SECONDS if all(has_stored_audio(each.index.schema.names) for each in config.stored) else DURATION
        warnings.warn(
            f"{over:,} clip(s) are longer than max_batch_seconds={seconds:g}, up to {longest:g} s, and each gets "
            f"a batch to itself; to leave them out, pass filters=('{column}', '<=', {seconds:g})",
            PetaudioWarning,
            stacklevel=2,
        )
    return max(seconds, longest)


def _require_fitting_rows(
    datasets: Sequence[Stored], lengths: Sequence[np.ndarray], tokens: int, layout: Layout
) -> None:
    for stored, own in zip(datasets, lengths, strict=True):
        row = int(own.argmax())
        if own[row] > tokens:
            most = tokens // layout.multiple * layout.multiple
            raise OptionError(
                f"{stored.where(row)} takes {own[row]:,} tokens, more than max_batch_tokens={tokens}; raise that, or "
                f"leave such rows out with filters=({layout.length_column!r}, '<=', {most})"
            )


def _lengths(datasets: Sequence[Stored], column: str | None, multiple: int) -> list[np.ndarray]:
    """Give each row's length: its clip's in ticks, or else that in a column, rounded up to a multiple."""
    found = []
    for stored in datasets:
        if column:
            parts = (-(-each // multiple) * multiple for each in scan_tokens(stored, column))
        else:
            parts = (np.rint(each * TICKS_PER_SECOND) for each in scan_seconds(stored))
        found.append(np.concatenate([np.clip(each, 1, 2**31 - 1).astype(np.int32) for each in parts]))
    return found
