"""A loader's schedule and producer, fitted to each other and to its options."""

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
from petaudio.loading.execution.producer import Producer
from petaudio.loading.feed import Feed, groups_of
from petaudio.loading.memory.estimate import Demand, Shape
from petaudio.loading.options import Batching, Resources
from petaudio.loading.sampling.buckets import TICKS_PER_SECOND
from petaudio.loading.sampling.order import SHUFFLED, STORED_ORDER, WHOLE_GROUPS, Blocks, Shuffle
from petaudio.loading.sampling.partitions import PLAN_BYTES_PER_ROW
from petaudio.loading.sampling.position import Layout
from petaudio.loading.sampling.schedule import Schedule
from petaudio.loading.sampling.sequence import RowSequence
from petaudio.transforms.transform import Transform

_SMALLEST_WINDOW_BYTES = 4 * MIB


@dataclass(frozen=True)
class LoaderConfig:
    """All that a loader's engine is made from. `inputs` has the arguments of each dataset's Feed."""

    inputs: Sequence[tuple[Stored, Transform, bool]]
    weights: Sequence[float] | None
    batching: Batching
    layout: Layout
    resources: Resources
    tolerance: Tolerance

    @property
    def stored(self) -> list[Stored]:
        return [stored for stored, _, _ in self.inputs]

    def feeds(self) -> list[Feed]:
        return [Feed(stored, transform, remote_audio=remote) for stored, transform, remote in self.inputs]


def make_schedule(config: LoaderConfig) -> Schedule:
    stored, batching, layout = config.stored, config.batching, config.layout
    resampled = bool(layout.steps_per_epoch)
    if batching.frame_rows == "group" and (resampled or layout.max_batch_seconds or len(stored) > 1):
        raise OptionError(
            "frame_rows='group' keeps a group's rows together, and max_batch_seconds, steps_per_epoch and mix part "
            "them; give frame_rows as a number"
        )
    if not stored[0].rows and (resampled or layout.max_batch_seconds):
        raise OptionError(f"{stored[0].url} has no rows to make batches of; check its conversion's rejects")
    blocks = [Blocks(groups_of(each), _shuffle(batching, len(stored))) for each in stored]
    sequence = RowSequence(blocks, config.weights, batching.seed, resampled)
    return Schedule(sequence, batching.shuffle, lambda: list(map(_lengths, stored)))


def make_producer(config: LoaderConfig, feeds: Sequence[Feed], schedule: Schedule) -> Producer:
    demand, batching = Demand(feeds), config.batching
    shape = _shape(demand, schedule, batching, config.layout)
    return Producer(demand, _shuffle(batching, len(feeds)), shape, config.resources, batching.seed)


def _shuffle(batching: Batching, datasets: int) -> Shuffle:
    """The datasets of a mix share the shuffle's window."""
    if not batching.shuffle:
        return STORED_ORDER
    if batching.frame_rows == "group":
        return WHOLE_GROUPS
    return dataclasses.replace(SHUFFLED, window_bytes=max(_SMALLEST_WINDOW_BYTES, SHUFFLED.window_bytes // datasets))


def _shape(demand: Demand, schedule: Schedule, batching: Batching, layout: Layout) -> Shape:
    rows, seconds, plan_bytes = layout.batch_size or 1, layout.max_batch_seconds or 0.0, 0
    if seconds:
        limit = schedule.limit(seconds, layout.batch_size)
        longest = max(int(lengths.max()) for lengths in schedule.lengths()) / TICKS_PER_SECOND
        if over := sum(np.count_nonzero(lengths > limit.ticks) for lengths in schedule.lengths()):
            column = (
                SECONDS if all(has_stored_audio(feed.stored.index.schema.names) for feed in demand.feeds) else DURATION
            )
            warnings.warn(
                f"{over:,} clip(s) are longer than max_batch_seconds={seconds:g}, up to {longest:g} s, and each gets "
                f"a batch to itself; to leave them out, pass filters=('{column}', '<=', {seconds:g})",
                PetaudioWarning,
                stacklevel=2,
            )
        rows, seconds = limit.rows, max(seconds, longest)
        plan_bytes = PLAN_BYTES_PER_ROW * schedule.epoch_rows(layout) + 4 * demand.rows
    elif not (layout.drop_last or layout.steps_per_epoch):
        rows = max(1, min(rows, demand.rows))
    if batching.frame_rows == "group":
        shape = Shape.of_groups(demand.feeds[0].groups, rows)
    else:
        shape = Shape(rows, min(rows, int(batching.frame_rows or demand.piece_rows(rows))))
    return dataclasses.replace(shape, padded_seconds=seconds, plan_bytes=plan_bytes, copies=bool(batching.collate_fn))


def _lengths(stored: Stored) -> np.ndarray:
    ticks = (np.clip(np.rint(each * TICKS_PER_SECOND), 1, 2**31 - 1) for each in scan_seconds(stored))
    return np.concatenate([each.astype(np.int32) for each in ticks])
