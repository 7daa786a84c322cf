"""Reading the rows of jobs, running their first steps, and finding their sizes.

Most of that takes as long for a few rows as for hundreds. So the rows of several small jobs are planned together, and
then cut apart.
"""

import itertools
import time
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from petaudio.base.arrow import is_whole_numbers
from petaudio.dataset.columns import FRAMES, SAMPLE_RATE
from petaudio.loading.execution.batch import TaskOptions
from petaudio.loading.execution.rows import Rows, RowStream
from petaudio.loading.execution.task import Part, Task
from petaudio.loading.sampling.jobs import Job, RowRange
from petaudio.loading.stats import READ, ThreadClock, Timings
from petaudio.transforms.piece import Draws
from petaudio.transforms.run import piece_of, run


def planned_tasks(jobs: Iterator[Job], streams: Sequence[RowStream], options: TaskOptions) -> Iterator[Task]:
    clock = ThreadClock()
    for together in _runs(jobs, options.planned_together):
        timings = Timings()
        parts: list[list[Part]] = [[] for _ in streams]
        for neighbours in _neighbours([wanted for job in together for wanted in job.ranges]):
            source = neighbours[0].source
            parts[source] += _parts(neighbours, together[0].epoch, streams[source], options, timings)
        clock.add_to(timings)
        for job in together:
            yield Task(job, [parts[wanted.source].pop(0) for wanted in job.ranges], options, timings)
            timings = Timings()


def _runs(jobs: Iterator[Job], most: int) -> Iterator[list[Job]]:
    """Take runs of jobs of one epoch. The first runs are short, so that the first batches need not wait."""
    count = 1
    for _, same_epoch in itertools.groupby(jobs, lambda job: job.epoch):
        while together := list(itertools.islice(same_epoch, count)):
            yield together
            count = min(most, 2 * count)


def _neighbours(ranges: Sequence[RowRange]) -> list[list[RowRange]]:
    """Group the ranges of each dataset that follow one another in an order."""
    groups: list[list[RowRange]] = []
    latest: dict[int, list[RowRange]] = {}
    for wanted in ranges:
        group = latest.get(wanted.source)
        if group and _goes_on(group[-1], wanted):
            group.append(wanted)
        else:
            latest[wanted.source] = [wanted]
            groups.append(latest[wanted.source])
    return groups


def _goes_on(first: RowRange, second: RowRange) -> bool:
    draws_alike = first.epochs_on == second.epochs_on and (first.keys is None) == (second.keys is None)
    return first.order is second.order and first.stop == second.start and draws_alike


def _parts(
    neighbours: Sequence[RowRange], epoch: int, stream: RowStream, options: TaskOptions, timings: Timings
) -> list[Part]:
    first = neighbours[0]
    keys = [each.keys for each in neighbours if each.keys is not None]
    started = time.perf_counter()
    rows = stream.take(first._replace(stop=neighbours[-1].stop, keys=np.concatenate(keys) if keys else None))
    timings.stages[READ] += time.perf_counter() - started
    edges = [0, *(each.stop - first.start for each in neighbours)]
    if len(neighbours) == 1 or not _has_null_among_integers(rows.table):
        return _planned(rows, edges, epoch, options, timings)
    # A null makes floats of the integers beside it, which must not reach the other jobs.
    apart = [rows.part(start, stop) for start, stop in itertools.pairwise(edges)]
    return [part for own in apart for part in _planned(own, [0, len(own.ids)], epoch, options, timings)]


def _has_null_among_integers(table: pa.Table) -> bool:
    return any(column.null_count and is_whole_numbers(column.type) for column in table.columns)


def _planned(rows: Rows, edges: Sequence[int], epoch: int, options: TaskOptions, timings: Timings) -> list[Part]:
    """Plan some rows at once, and cut them apart at the `edges`."""
    model = options.models[rows.source]
    piece = piece_of(model.plan, rows.table, Draws(options.seed, epoch + rows.epochs_on, rows.keys))
    seconds = np.zeros(len(piece))
    if FRAMES in piece.columns and SAMPLE_RATE in piece.columns:
        seconds = np.fmax(np.asarray(piece.columns[FRAMES], float) / np.asarray(piece.columns[SAMPLE_RATE]), 0)
    run(model.plan, piece, stop=model.plan.steps_ahead, seconds=timings.stages)
    sizes = model.sizes(piece.columns, seconds[piece.positions], piece.next_step)

    kept_edges = piece.positions.searchsorted(edges).tolist()  # The first steps may have dropped rows.
    parts = []
    for (start, stop), kept in zip(itertools.pairwise(edges), itertools.pairwise(kept_edges), strict=True):
        own = piece.part(*kept)
        own.failures = [each for each in piece.failures if start <= each.position < stop]
        audio_seconds = float(seconds[start:stop].sum())
        parts.append(Part(rows, start, stop, model.plan, own, sizes.part(*kept), audio_seconds))
    return parts
