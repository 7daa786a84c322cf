"""A loader's schedule and producer, fitted to each other and to its options."""

import dataclasses
import warnings
from collections.abc import Sequence

import numpy as np

from petaudio.dataset.durations import scan_seconds
from petaudio.errors import OptionError, PetaudioWarning
from petaudio.loading.blend import Blend
from petaudio.loading.buckets import TICKS_PER_SECOND
from petaudio.loading.demand import Demand, Shape
from petaudio.loading.feed import Feed
from petaudio.loading.options import Batching, Resources
from petaudio.loading.order import SHUFFLED, STORED_ORDER, WHOLE_GROUPS, Blocks, Mixing
from petaudio.loading.plans import PLAN_BYTES_PER_ROW
from petaudio.loading.position import Layout
from petaudio.loading.producer import Producer
from petaudio.loading.schedule import Schedule
from petaudio.units import MIB

_SMALLEST_WINDOW_BYTES = 4 * MIB


def set_up(
    feeds: Sequence[Feed], weights: Sequence[float] | None, batching: Batching, layout: Layout, resources: Resources
) -> tuple[Schedule, Producer]:
    demand, resampled = Demand(feeds), bool(layout.steps_per_epoch)
    if batching.frame_rows == "group" and (resampled or layout.max_batch_seconds or len(feeds) > 1):
        raise OptionError(
            "frame_rows='group' keeps a group's rows together, and max_batch_seconds, steps_per_epoch and mix part "
            "them; give frame_rows as a number"
        )
    if not demand.rows and (resampled or layout.max_batch_seconds):
        raise OptionError(f"{feeds[0].stored.url} has no rows to make batches of; check its conversion's rejects")
    mixing = _mixing(batching, len(feeds))
    blend = Blend([Blocks(feed.groups, mixing) for feed in feeds], weights, batching.seed, resampled)
    schedule = Schedule(blend, batching.shuffle, lambda: [_lengths(feed) for feed in feeds])
    shape = _shape(demand, schedule, batching, layout)
    return schedule, Producer(demand, mixing, shape, resources, batching.seed)


def _mixing(batching: Batching, datasets: int) -> Mixing:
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
            warnings.warn(
                f"{over:,} clip(s) are longer than max_batch_seconds={seconds:g}, up to {longest:g} s, and each gets "
                f"a batch to itself; to leave them out, pass filters=('audio_seconds', '<=', {seconds:g})",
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


def _lengths(feed: Feed) -> np.ndarray:
    ticks = (np.clip(np.rint(each * TICKS_PER_SECOND), 1, 2**31 - 1) for each in scan_seconds(feed.stored))
    return np.concatenate([each.astype(np.int32) for each in ticks])
