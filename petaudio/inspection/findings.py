"""What a dataset's index, clip lengths and rejects show. No audio is read."""

import collections
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from petaudio.dataset.columns import CHANNELS, SAMPLE_RATE, clip_seconds, has_stored_audio
from petaudio.dataset.index import Index
from petaudio.dataset.rejects import SCHEMA
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import scan, scan_lengths

_BINS = 50
_REJECTS_SHOWN = 50


@dataclass(frozen=True)
class Findings:
    """A report's figures. `group_bytes` are after the transform if the dataset has a plan, and as stored if not.

    `histogram` has the counts and the edges of the clips' lengths, and `rejects` some of each kind.
    """

    sample_rates: dict[int, int]
    channels: dict[int, int]
    histogram: tuple[np.ndarray, np.ndarray] | None
    group_rows: np.ndarray
    group_bytes: np.ndarray
    target_bytes: int | None
    reject_kinds: dict[str, int]
    rejects: list[dict[str, Any]]


def find(stored: Stored) -> Findings:
    index = stored.index
    rows = np.array([rows for part in index.parts for rows in part.group_rows], np.int64)
    sizes: np.ndarray = np.array([size for part in index.parts for size in part.group_bytes])[rows > 0]
    rows, audio = rows[rows > 0], has_stored_audio(index.schema.names) and stored.rows
    counts: dict[str, collections.Counter[int]] = {SAMPLE_RATE: collections.Counter(), CHANNELS: collections.Counter()}
    edges = np.linspace(0, (_longest(stored) if audio else 0) or 1, _BINS + 1)
    heights, seconds, ends, first = np.zeros(_BINS, np.int64), np.zeros(len(rows)), np.cumsum(rows), 0
    for table in scan_lengths(stored) if audio else ():
        lengths = clip_seconds(table)
        heights += np.histogram(np.minimum(lengths, edges[-1]), edges)[0]
        np.add.at(seconds, np.searchsorted(ends, np.arange(first, first := first + len(lengths)), "right"), lengths)
        for name, counter in counts.items():
            counter.update(
                {each["values"]: each["counts"] for each in table[name].drop_null().value_counts().to_pylist()}
            )
    plan = index.plan or {}
    if target_bytes := plan.get("target_group_bytes"):
        growth = plan["bytes_per_second"]
        sizes = rows * plan["base_bytes"] + seconds * growth if growth else rows * float(plan["row_bytes"])
    rates, channels = (dict(counter.most_common()) for counter in counts.values())
    return Findings(rates, channels, (heights, edges) if audio else None, rows, sizes, target_bytes, *_rejects(stored))


def _longest(stored: Stored) -> float:
    if stored.index.audio:
        return stored.index.audio.longest_seconds
    return max(float(clip_seconds(table).max()) for table in scan_lengths(stored))


def _rejects(stored: Stored) -> tuple[dict[str, int], list[dict[str, Any]]]:
    kinds: collections.Counter[str] = collections.Counter()
    firsts: dict[str, list[dict[str, Any]]] = {}
    rejects = Stored(stored.url, Index(SCHEMA, stored.index.reject_parts, {}), stored.storage)
    for table in scan(rejects, [name for name in SCHEMA.names if name != "record"]):
        for each in table["kind"].value_counts().to_pylist():
            kinds[kind := each["values"]] += each["counts"]
            firsts[kind] = firsts.get(kind) or table.filter(pc.field("kind") == kind)[:_REJECTS_SHOWN].to_pylist()
    shown = max(1, _REJECTS_SHOWN // max(1, len(kinds)))
    return dict(kinds.most_common()), [row for kind, _ in kinds.most_common() for row in firsts[kind][:shown]]
