"""Checking that the ranks of a process group have made their loader alike.

Ranks meet in the group's key-value store, since a collective would hang where only one rank makes a loader. Loaders are
matched by the lines of the program that made them, and by how many those lines have made before.
"""

import collections
import contextlib
import hashlib
import json
import os
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import torch.distributed

from petaudio.errors import OptionError

# A rank waits this long for the others. One that comes later is still compared with it.
_WAIT_SECONDS = 5.0
_POLL_SECONDS = 0.02
_MADE: collections.Counter[str] = collections.Counter()
# The places where a wait was in vain, so that later loaders from there do not wait again.
_LONE: set[str] = set()

Terms = Callable[[], Mapping[str, Any]]


def calling_place() -> str:
    """Name the lines of the program that have led to this call, in the same way on every machine."""
    calls = traceback.walk_stack(sys._getframe())
    lines = [(os.path.basename(frame.f_code.co_filename), line) for frame, line in calls]
    return hashlib.sha256(ascii(lines).encode()).hexdigest()[:16]


class Agreement:
    """One loader's part in the check. It has none if it is told a `shard_count` other than the group's size."""

    def __init__(self, shard_count: int | None) -> None:
        self._shard_count = shard_count
        self._place = calling_place()
        _MADE[self._place] += 1
        self._key = f"petaudio/{self._place}/{_MADE[self._place]}"
        self._is_announced = False
        self._is_settled = False

    def announce(self, terms: Terms) -> None:
        """Compare this rank's terms with those of the first rank to come, and note a difference for all to see."""
        if self._is_announced or not self._applies():
            return
        self._is_announced = True
        own = json.dumps({"rank": torch.distributed.get_rank(), **terms()})
        with contextlib.suppress(RuntimeError):  # The rank that holds the store may have finished.
            store = _store()
            if store.add(f"{self._key}/arrivals", 1) == 1:  # `compare_set` crashes torch 2.3 on Python 3.12.
                store.set(f"{self._key}/terms", own)
            difference = _difference(json.loads(store.get(f"{self._key}/terms")), json.loads(own))
            if difference:
                store.set(f"{self._key}/difference", difference)
                store.add(f"{self._key}/differing", 1)
            store.add(f"{self._key}/ranks", 1)

    def require(self, terms: Terms) -> None:
        """Raise if any rank's terms differ."""
        self.announce(terms)
        if self._is_settled or not self._applies():
            return
        difference = ""
        with contextlib.suppress(RuntimeError):
            store = _store()
            self._wait(store)
            if store.add(f"{self._key}/differing", 0):
                difference = store.get(f"{self._key}/difference").decode()
        if difference:
            raise OptionError(
                f"{difference}, so rows would be lost and repeated; make the loader in the same way on every rank, "
                "with one seed, and it gives each rank other rows. For a rank's own data, pass shard_count=1"
            )
        self._is_settled = True

    def _applies(self) -> bool:
        if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
            return False
        ranks = torch.distributed.get_world_size()
        return ranks > 1 and self._shard_count in (None, ranks)

    def _wait(self, store: Any) -> None:
        deadline = time.monotonic() + _WAIT_SECONDS
        while self._place not in _LONE and store.add(f"{self._key}/ranks", 0) < torch.distributed.get_world_size():
            if store.add(f"{self._key}/differing", 0):
                return
            if time.monotonic() > deadline:
                _LONE.add(self._place)
            time.sleep(_POLL_SECONDS)


def _store() -> Any:
    return torch.distributed.distributed_c10d._get_default_store()


def _difference(first: Mapping[str, Any], own: Mapping[str, Any]) -> str:
    names = [name for name in own if name != "rank" and first.get(name) != own[name]]
    if not names:
        return ""
    if "datasets" in names:
        return f"rank {own['rank']} has another dataset, version or filter than rank {first['rank']}"
    theirs, ours = (", ".join(f"{name}={each.get(name)!r}" for name in names) for each in (first, own))
    return f"rank {first['rank']} has {theirs}, and rank {own['rank']} has {ours}"
