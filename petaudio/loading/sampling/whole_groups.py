"""The frames of a loader whose function sees whole row groups."""

import bisect

from petaudio.loading.sampling.jobs import Job
from petaudio.loading.sampling.order import EpochOrder
from petaudio.loading.sampling.partitions import EvenBatches
from petaudio.loading.sampling.schedule import BatchPlan
from petaudio.loading.sampling.shares import Cuts, cuts_at


class GroupPlan:
    """A job for each group, or part of a group, that holds rows of `batch_plan`."""

    def __init__(self, batch_plan: BatchPlan) -> None:
        batches = batch_plan.batches
        assert isinstance(batches, EvenBatches)
        self.batch_plan, self.epoch, share, first = batch_plan, batch_plan.epoch, batches.share, batch_plan.first
        self._cuts: Cuts = share  # With too few rows for its batches, a rank has one to a batch, the last repeated.
        if 0 < len(share) <= batches.rows:
            order = batches.sequence.order(0, self.epoch)
            assert isinstance(order, EpochOrder)
            edges = order.block_edges + self.epoch * batches.sequence.rows
            self._cuts = cuts = cuts_at(batches.runs.places_of(edges), share.start, share.stop)
            first = bisect.bisect_right(cuts, share.reached(first), key=lambda cut: cut[1])
        self.numbers = range(first, len(self._cuts))

    def job(self, number: int) -> Job:
        start, stop = self._cuts[number]
        return Job(self, number, start, stop, self.batch_plan.batches.ranges(start, stop))

    def following(self) -> "GroupPlan":
        return GroupPlan(self.batch_plan.following())
