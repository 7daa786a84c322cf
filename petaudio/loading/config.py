"""A loader's options as one object, and the schedule and the engine that are made from it."""

import dataclasses
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petaudio.base.tolerance import Tolerance
from petaudio.base.units import MIB
from petaudio.dataset.columns import has_stored_audio
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.durations import DURATION, scan_seconds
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

    def estimate(self) -> MemoryEstimate:
        """Measure the datasets, to estimate the loader's memory."""
        allowed = self.tolerance.allowed(sum(each.rows for each in self.stored))
        return MemoryEstimate([Footprint(each, self.resources.budget_bytes, allowed) for each in self.inputs])


def make_schedule(config: LoaderConfig) -> Schedule:
    stored, batching, layout = config.stored, config.batching, config.layout
    resampled = bool(layout.steps_per_epoch or config.weighted)
    if batching.frame_rows == "group" and (resampled or layout.max_batch_seconds or len(stored) > 1):
        raise OptionError(
            "frame_rows='group' keeps a group's rows together, and max_batch_seconds, steps_per_epoch, mix and "
            "balance part them; give frame_rows as a number"
        )
    if not stored[0].rows and (resampled or layout.max_batch_seconds):
        raise OptionError(
            f"{stored[0].url} has no rows to make batches of; check any filters, and its conversion's rejects"
        )
    blocks = [Blocks(each.groups, _shuffle(batching, len(stored))) for each in config.inputs]
    sequence = RowSequence(blocks, config.weights, batching.seed, resampled)
    if config.weighted:
        sequence = BalancedSequence(
            blocks[0], config.weighted, batching.seed, None if layout.max_batch_seconds else layout.batch_size
        )
    return Schedule(sequence, batching.shuffle, lambda: list(map(_lengths, stored)))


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
    rows, seconds, plan_bytes = layout.batch_size or 1, layout.max_batch_seconds or 0.0, 0
    if seconds:
        limit = schedule.limit(seconds, layout.batch_size)
        longest = max(int(lengths.max()) for lengths in schedule.lengths()) / TICKS_PER_SECOND
        if over := sum(np.count_nonzero(lengths > limit.ticks) for lengths in schedule.lengths()):
            column = SECONDS if all(has_stored_audio(each.index.schema.names) for each in config.stored) else DURATION
            warnings.warn(
                f"{over:,} clip(s) are longer than max_batch_seconds={seconds:g}, up to {longest:g} s, and each gets "
                f"a batch to itself; to leave them out, pass filters=('{column}', '<=', {seconds:g})",
                PetaudioWarning,
                stacklevel=2,
            )
        rows, seconds = limit.rows, max(seconds, longest)
        plan_bytes = PLAN_BYTES_PER_ROW * schedule.epoch_rows(layout) + 4 * estimate.rows
    elif not (layout.drop_last or layout.steps_per_epoch or config.weighted):
        rows = max(1, min(rows, estimate.rows))
    if batching.frame_rows == "group":
        shape = TaskShape.of_groups(config.inputs[0].groups, rows)
    else:
        shape = TaskShape(
            rows, min(rows, int(batching.frame_rows or estimate.piece_rows(rows, config.resources.workers)))
        )
    copies, repeats = bool(batching.collate_fn), bool(layout.steps_per_epoch) or len(config.inputs) > 1
    plan_bytes += BALANCE_BYTES_PER_ROW * estimate.rows * bool(config.weighted)
    shape = dataclasses.replace(shape, padded_seconds=seconds, plan_bytes=plan_bytes, copies=copies, repeats=repeats)
    return dataclasses.replace(shape, repeats=True, drawn=True) if config.weighted else shape


def _lengths(stored: Stored) -> np.ndarray:
    ticks = (np.clip(np.rint(each * TICKS_PER_SECOND), 1, 2**31 - 1) for each in scan_seconds(stored))
    return np.concatenate([each.astype(np.int32) for each in ticks])
