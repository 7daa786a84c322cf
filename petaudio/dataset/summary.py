"""A dataset in a few figures."""

from collections import Counter
from typing import Any

from petaudio.base.units import format_bytes
from petaudio.dataset.index import Index

_COUNTS = {
    "skipped": "of the rejects were marked _skipme",
    "segments": "rows are parts of longer recordings",
    "wrong_durations": "rows declare a duration that their audio does not have; the probed one is used",
}


def summarize(url: str, index: Index) -> dict[str, Any]:
    group_rows = Counter(rows for part in index.parts for rows in part.group_rows)
    return {
        "url": url,
        "rows": sum(part.rows for part in index.parts),
        "rejects": sum(part.rows for part in index.reject_parts),
        "files": len(index.parts),
        "size_bytes": sum(part.size_bytes for part in index.parts),
        "row_groups": group_rows.total(),
        "rows_per_group": (index.plan or {}).get("rows_per_group") or max(group_rows, default=0),
        "audio_seconds": index.audio and index.audio.seconds,
        **{name: index.counts.get(name, 0) for name in _COUNTS},
        "plan": index.plan,
    }


def summary_lines(url: str, index: Index) -> list[tuple[str, str]]:
    figures = summarize(url, index)
    groups = f"{figures['row_groups']:,}, of up to {figures['rows_per_group']:,} rows"
    if index.plan and "row_bytes" in index.plan:
        groups += (
            f" (a row is {format_bytes(index.plan['row_bytes'])} after the transform; "
            f"planned for {index.plan['reader']} in {format_bytes(index.plan['memory_budget'])})"
        )
    lines = [
        ("rows", f"{figures['rows']:,}"),
        ("rejects", f"{figures['rejects']:,}" + (" (see open_dataset(...).rejects())" if figures["rejects"] else "")),
        ("row groups", groups),
        ("files", f"{figures['files']:,} ({format_bytes(figures['size_bytes'])})"),
    ]
    if audio := index.audio:
        amount = f"{audio.seconds / 3600:,.2f} h" if audio.seconds >= 3600 else f"{audio.seconds:,.1f} s"
        lines.append(("audio", f"{amount} from {audio.column}; the longest clip is {audio.longest_seconds:,.1f} s"))
    for name, meaning in _COUNTS.items():
        if figures[name]:
            lines.append((name.replace("_", " "), f"{figures[name]:,} {meaning}"))
    return lines
