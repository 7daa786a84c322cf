"""The frames of a loader whose function sees whole row groups."""

import bisect

from petaudio.loading.jobs import Job
from petaudio.loading.plans import EvenRoute
from petaudio.loading.schedule import BatchLeg
from petaudio.loading.shares import Cuts, cuts_at


class GroupLeg:
    """The groups, or parts of groups, that hold the rows of `batches`."""

    def __init__(self, batches: BatchLeg) -> None:
        assert isinstance(batches.route, EvenRoute)
        self.batches, self.epoch, route = batches, batches.epoch, batches.route
        share = route.share
        self._cuts: Cuts = share  # With too few rows for its batches, a rank has one to a batch, the last repeated.
        first = batches.first
        if 0 < len(share) <= route.rows:
            edges = route.blend.order(0, self.epoch).block_edges + self.epoch * route.blend.rows
            self._cuts = cuts = cuts_at(route.runs.places_of(edges), share.start, share.stop)
            first = bisect.bisect_right(cuts, share.reached(first), key=lambda cut: cut[1])
        self.numbers = range(first, len(self._cuts))

    def job(self, number: int) -> Job:
        start, stop = self._cuts[number]
        return Job(self, number, start, stop, self.batches.route.takes(start, stop))

    def following(self) -> "GroupLeg":
        return GroupLeg(self.batches.following())
