"""The memory that a loader's largest batch and its workers take, over all of its datasets."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petaudio.base.units import MIB
from petaudio.dataset.columns import ENCODED, URI, row_label
from petaudio.dataset.parquet.reader import RowReader
from petaudio.dataset.views.filtering import SECONDS
from petaudio.errors import OptionError
from petaudio.loading.memory.budget import MOST_SCRATCH_BYTES, SCRATCH_BYTES, MemoryNeeds
from petaudio.loading.memory.buffers import KEPT_TEMPORARY_BYTES
from petaudio.loading.memory.footprint import FRAME_BYTES, Footprint, largest_sum
from petaudio.loading.sampling.order import Groups, Shuffle
from petaudio.storage.waiting import MAX_REQUESTS
from petaudio.transforms.plan import Plan
from petaudio.transforms.sizes.measure import ArrayKind
from petaudio.transforms.sizes.model import RowSizes

_FUNCTION_PIECE_ROWS = 8
_MAX_PIECE_ROWS = 256
_MAX_FRAME_ROWS = 1024
# Where columns are only picked, passing a frame between threads costs more than making it.
_PICKED_FRAME_BYTES = MIB
_MAX_FRAMES_AHEAD = 64
_WAITING_THREAD_BYTES = MIB
_MOST_PLANNED_TASKS = 16
_MOST_PLANNED_BYTES = MIB // 2


@dataclass(frozen=True)
class TaskShape:
    """The rows of a task and of a piece of it; and where tasks are frames that are cut into batches, of a batch.

    Bucketed batches hold up to `padded_seconds` of audio or so many `tokens`, and their plan takes `plan_bytes`. A
    `collate_fn` makes `copies` of a batch. With `repeats`, one batch may hold a row more than once; if rows are `drawn`
    by weight, any number of times.
    """

    task_rows: int
    piece_rows: int
    rebatch_rows: int = 0
    padded_seconds: float = 0
    tokens: int = 0
    plan_bytes: int = 0
    copies: int = 0
    repeats: bool = False
    drawn: bool = False

    @classmethod
    def of_groups(cls, groups: Groups, batch_size: int) -> "TaskShape":
        rows = int(groups.rows.max(initial=1))
        return cls(rows, rows, batch_size)

    @property
    def remedy(self) -> str:
        """The way to make tasks smaller, or nothing if each has one row."""
        if self.rebatch_rows:
            return "lower batch_size, or give frame_rows as a smaller number"
        if self.padded_seconds:
            return "lower max_batch_seconds"
        if self.tokens:
            return "lower max_batch_tokens"
        return "lower batch_size" if self.task_rows > 1 else ""


class MemoryEstimate:
    """The bounds on the memory of any batch. Each array here has an entry for each bin of each dataset's lengths.

    The datasets share one spec, so the first one's `transform` shows what kind of work they all do.
    """

    def __init__(self, footprints: Sequence[Footprint]) -> None:
        self.footprints, self.transform = footprints, footprints[0].source.transform
        self.models = models = [each.model for each in footprints]
        self.rows = sum(each.source.stored.rows for each in footprints)
        self.remote_audio = any(each.waits_for_audio for each in footprints)
        first, *others = [model for model in models if model.fields] or models
        if odd := {name for model in others for name in {*model.fields} ^ {*first.fields}}:
            raise OptionError(
                f"only some datasets of the mix give {', '.join(map(repr, sorted(odd)))}; choose the fields that all "
                "have, with the recipe's keep= or a TransformSpec's selected_fields="
            )
        self.measured = bool(first.fields)
        unlike = {
            name
            for model in others
            for name in model.fixed
            if first.fixed.get(name, model.fixed[name]) != model.fixed[name]
        }
        self.varying = frozenset(unlike.union(*(model.varying for model in models)))
        placed = [model.exact.union(model.fixed) for model in models]
        for model, own in zip(models, placed, strict=True):
            model.unplaced = own - frozenset.intersection(*placed)
        sizes = [each.model.sizes(each.columns, each.seconds) for each in footprints]
        _require_one_frame_rate(self.transform, sizes)
        self._bins = [(each, one) for each in footprints for one in each.bins]
        self.padded = {
            name: np.concatenate([each.padded.get(name, 0 * each.staged) for each in sizes])
            for name in self.transform.collation.padded
        }
        self._unpadded = np.concatenate(
            [
                sum((size for name, size in each.fields.items() if name not in self.padded), 0 * each.staged)
                for each in sizes
            ]
        )
        self._fields = {
            name: np.concatenate([each.fields.get(name, 0 * each.staged) for each in sizes]) for name in first.fields
        }
        self._staged, self._scratch, self._temporary = (
            np.concatenate(each) for each in list(zip(*sizes, strict=True))[3:]
        )
        self._output = sum(self.padded.values(), self._unpadded)
        self._clips = np.array([one.clips for _, one in self._bins])

    @property
    def bins(self) -> int:
        return len(self._bins)

    def fixed_kinds(self) -> dict[str, ArrayKind]:
        """Give the shape and dtype of the first dataset's arrays that are the same in every row."""
        footprint = self.footprints[0]
        shapes = footprint.model.sizes(footprint.columns, footprint.seconds).shapes
        fixed = {name: each for name, each in shapes.items() if name not in self.varying}
        return {name: ((*each.leading[0], int(each.lengths[0])), each.dtype) for name, each in fixed.items()}

    def piece_rows(self, batch_rows: int) -> int:
        """Choose the most rows of a piece. What a user's function sees never depends on workers or budget."""
        transform = self.transform
        if not transform.steps:
            return batch_rows
        if transform.whole_frames:
            return max(1, min(_FUNCTION_PIECE_ROWS, batch_rows, FRAME_BYTES // max(1, self._typical(self._output))))
        if transform.batch_rows:
            return min(batch_rows, transform.batch_rows)
        if self.remote_audio:  # So that each row waits in a thread of its own.
            return 1
        most = _MAX_PIECE_ROWS
        if transform.calls_user_code:
            most = max(_FUNCTION_PIECE_ROWS, min(64, batch_rows // 4))
        return -(-batch_rows // -(-batch_rows // most))

    def planned_together(self, shape: TaskShape) -> int:
        """Count the tasks whose stored rows are so small that the reader may hold them all."""
        stored_bytes = max(each.stored_bytes(shape.task_rows, shape.tokens) for each in self.footprints)
        return max(1, min(_MOST_PLANNED_TASKS, _MOST_PLANNED_BYTES // max(1, stored_bytes)))

    def frame_rows(self) -> int:
        """Choose the rows of a frame that is to be cut into batches."""
        each_row = (max(each.stored_bytes(1), each.frame_row_bytes) for each in self.footprints)
        row_bytes = max(1, self._typical(self._output), *each_row)
        most = _MAX_FRAME_ROWS if self.transform.steps else max(_MAX_FRAME_ROWS, _PICKED_FRAME_BYTES // row_bytes)
        return max(1, min(most, self.rows, FRAME_BYTES // row_bytes))

    def delivered_bytes(self, rows: int, shape: TaskShape) -> int:
        """Bound the fields of a batch of so many rows."""
        padded = sum(self.most(sizes, rows, shape, padded=True) for sizes in self.padded.values())
        return self._within_tokens(padded + self.most(self._unpadded, rows, shape), shape)

    def field_bytes(self, rows: int, shape: TaskShape) -> dict[str, int]:
        """Bound each field of a batch of so many rows."""
        fields = self._fields | self.padded
        bounds = {name: self.most(sizes, rows, shape, padded=name in self.padded) for name, sizes in fields.items()}
        all_bytes = self.delivered_bytes(rows, shape)
        share = min(1.0, all_bytes / max(1, sum(bounds.values())))  # They may never all be at their largest together.
        return {name: math.ceil(share * size_bytes) for name, size_bytes in bounds.items()}

    def most(self, sizes: np.ndarray, rows: int, shape: TaskShape, *, padded: bool = False) -> int:
        """Bound a batch's bytes, given those of a row in each bin. If `padded`, all are as large as the largest."""
        clips = self._clips
        if shape.repeats:  # A row comes again in each pass over its dataset, and a bucket gathers from many passes.
            passes = [
                rows
                if shape.padded_seconds or shape.tokens or shape.drawn
                else 2 + rows // max(1, each.source.stored.rows)
                for each, _ in self._bins
            ]
            clips = clips * passes
        most = rows * int(sizes.max()) if padded or clips.sum() < rows else largest_sum(sizes, clips, rows)
        if not (shape.padded_seconds and all(one.rate for _, one in self._bins)):
            return most
        # A batch's longest clip decides how many rows it has, and that none of them is longer.
        shortest, longest = np.array([(one.shortest / one.rate, one.seconds) for _, one in self._bins]).T
        order = np.argsort(shortest)
        largest = np.maximum.accumulate(sizes[order])[np.searchsorted(shortest[order], longest + 1e-4, "right") - 1]
        counts = np.clip(shape.padded_seconds // np.maximum(shortest - 1e-4, 1e-4), 1, rows)
        return min(most, int((counts * largest).max()))

    def needs(self, shuffle: Shuffle, shape: TaskShape, workers: int, process_bytes: int = 0) -> MemoryNeeds:
        """Add up the loader's needs. With a process of its own, both hold its plan and the caller's batches."""
        scratch, temporary = int(self._scratch.max()), int(self._temporary.max())
        worker_bytes = min(SCRATCH_BYTES, shape.piece_rows * scratch) + min(KEPT_TEMPORARY_BYTES, temporary)
        large_bytes = scratch * (scratch > SCRATCH_BYTES) + temporary * (temporary > KEPT_TEMPORARY_BYTES)
        if self.transform.batch_rows:  # Such a piece is whole, whether or not it fits the scratch.
            worker_bytes = shape.piece_rows * (scratch + temporary)
            large_bytes = 0
        if self.transform.whole_frames:
            added = max(each.frame_row_bytes for each in self.footprints) * 5 // 4
            worker_bytes += (shape.piece_rows - 1) * max(added, 2 * self._typical(self._output))
        waiting = MAX_REQUESTS if self.remote_audio else 0
        stored_bytes = max(each.stored_bytes(shape.task_rows, shape.tokens) for each in self.footprints)
        reading_bytes = sum(each.reading_bytes(self.planned_shuffle(shuffle, shape)) for each in self.footprints)
        # The reader holds the next task's rows, and their values or their clips before those are joined.
        copies = 1 if all(ENCODED in each.source.file_columns for each in self.footprints) else 2
        reading_bytes += copies * stored_bytes + shape.plan_bytes
        batch_bytes = self._batch_bytes(shape.rebatch_rows or shape.task_rows, shape)
        ahead = min(_MAX_FRAMES_AHEAD, max(1, -(-shape.rebatch_rows // shape.task_rows)))
        fitting = (
            shape.piece_rows if self.transform.whole_frames else SCRATCH_BYTES // max(1, self._typical(self._scratch))
        )
        pieces = math.ceil(shape.task_rows / max(1, min(shape.piece_rows, fitting)))
        listing_bytes = sum(each.listing_bytes for each in self.footprints)
        return MemoryNeeds(
            reading_bytes=reading_bytes,
            worker_bytes=worker_bytes,
            large_piece_bytes=large_bytes,
            task_bytes=self._batch_bytes(shape.task_rows, shape)
            + stored_bytes
            + int(self._output.max()) * self.transform.calls_user_code,
            task_name=f"a {'frame' if shape.rebatch_rows else 'batch'} of {shape.task_rows:,} rows",
            wanted_slots=1 + ahead + math.ceil((workers + waiting) / pieces),
            rebatch_bytes=2 * (batch_bytes + self.delivered_bytes(shape.rebatch_rows, shape) * bool(self.varying))
            if shape.rebatch_rows
            else 0,
            request_bytes=max(each.request_bytes for each in self.footprints)
            + (worker_bytes + _WAITING_THREAD_BYTES if waiting else 0),
            task_remedy=shape.remedy,
            wanted_scratch_bytes=0 if waiting else min(MOST_SCRATCH_BYTES, shape.piece_rows * scratch),
            process_bytes=process_bytes and process_bytes + shape.plan_bytes + listing_bytes + 2 * batch_bytes,
        )

    @staticmethod
    def planned_shuffle(shuffle: Shuffle, shape: TaskShape) -> Shuffle:
        """Give the sizes of the windows that are held. Long clips may crowd into one of a bucketed plan's."""
        return dataclasses.replace(
            shuffle, window_bytes=shuffle.window_bytes * (2 if shape.padded_seconds or shape.tokens else 1)
        )

    def deciding_clip(self) -> str:
        """Say which clip takes the most memory, and how to leave it out; nothing if all take about the same."""
        totals = self._output + self._scratch + self._temporary
        footprint, largest = self._bins[int(totals.argmax())]
        if not largest.longest or totals.max() < 1.1 * totals.min():
            return ""
        stored = footprint.source.stored
        with RowReader(stored, [URI]) as reader:
            label = row_label(reader.read(largest.row, largest.row + 1).to_pylist()[0])
        seconds = math.floor(10 * largest.shortest / largest.rate) / 10
        return (
            f". The clip that decides it is {stored.where(largest.row)} ({label}), of {largest.seconds:,.1f} s; "
            f"filters=('{SECONDS}', '<', {seconds:g}) leaves it out"
        )

    def _batch_bytes(self, rows: int, shape: TaskShape) -> int:
        staged_bytes = self._within_tokens(self.most(self._staged, rows, shape), shape)
        return (1 + shape.copies) * self.delivered_bytes(rows, shape) + staged_bytes * 3 // 2

    def _within_tokens(self, size_bytes: int, shape: TaskShape) -> int:
        """Lower a bound on a batch's bytes to what its tokens can take."""
        if not shape.tokens or (self.padded and self.transform.collation.packed):
            return size_bytes
        return int(min(size_bytes, shape.tokens * max(each.token_bytes for each in self.footprints)))

    def _typical(self, sizes: np.ndarray) -> int:
        """Take the size that nine rows in ten do not exceed."""
        order = np.argsort(sizes)
        counts = np.cumsum(self._clips[order])
        return int(sizes[order[np.searchsorted(counts, 0.9 * counts[-1])]])


def _require_one_frame_rate(plan: Plan, sizes: Sequence[RowSizes]) -> None:
    """Refuse features that the datasets of a mix make of audio at different sample rates."""
    for name, sources in plan.schema.sources.items():
        found = [each.shapes[name].rates for each in sizes if sources and name in each.shapes]
        if len({rate for rates in found if rates is not None for rate in rates.tolist()}) > 1:
            raise OptionError(
                f"the datasets of the mix have different sample rates, so the same band and frame of {name!r} would "
                "mean another frequency and time from row to row; put Resample(rate) before the step that makes it"
            )
