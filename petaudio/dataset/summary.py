"""A dataset in a few figures."""

from collections import Counter
from typing import Any

from petaudio.base.units import format_bytes
from petaudio.dataset.index import Index
from petaudio.dataset.parquet.writer import MAX_STORED_GROUP_BYTES

_COUNTS = {
    "skipped": "of the rejects are no errors: lines with no data, rows marked _skipme, clips too short for a window",
    "segments": "rows are parts of longer recordings",
    "already_there": "rows were left out of appends, since the dataset had them",
    "wrong_durations": "rows declare a duration that their audio does not have; the probed one is used",
}
_AUDIO_COUNTS = ("windowed", "source_bytes", "embedded_bytes", "clipped_rows", "clipped_samples")
_MANY_GROUPS = 2000


def summarize(url: str, index: Index) -> dict[str, Any]:
    group_rows = Counter(rows for part in index.parts for rows in part.group_rows)
    return {
        "url": url,
        "version": index.version,
        "rows": sum(part.rows for part in index.parts),
        "rejects": sum(part.rows for part in index.reject_parts),
        "files": len(index.parts) + len(index.tars),
        "size_bytes": sum(part.size_bytes for part in index.parts) + sum(tar.size_bytes for tar in index.tars),
        "row_groups": group_rows.total(),
        "rows_per_group": max(group_rows, default=0),
        "audio_seconds": index.audio and index.audio.seconds,
        **{name: index.counts.get(name, 0) for name in (*_COUNTS, *_AUDIO_COUNTS)},
        **index.form,
        "source": index.source,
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
    if (index.version or 1) > 1:
        lines.insert(0, ("version", str(index.version)))
    lines += _advice_on_groups(index.plan or {}, figures)
    if audio := index.audio:
        amount = f"{audio.seconds / 3600:,.2f} h" if audio.seconds >= 3600 else f"{audio.seconds:,.1f} s"
        lines.append(("audio", f"{amount} from {audio.column}; the longest clip is {audio.longest_seconds:,.1f} s"))
    lines += source_lines(index.source)
    lines += _audio_lines(index.form, figures)
    for name, meaning in _COUNTS.items():
        if figures[name]:
            lines.append((name.replace("_", " "), f"{figures[name]:,} {meaning}"))
    return lines


def source_lines(understood: dict[str, Any]) -> list[tuple[str, str]]:
    """Say how a source was understood, from the record that an index has of that."""
    if not understood:
        return []
    roles = [
        f"{role} from {name!r}"
        for role in ("audio", "text", "label", "channel")
        if (name := understood.get(f"{role}_origin") or understood.get(f"{role}_column"))
    ]
    lines = [
        (
            "read as",
            "; ".join([str(understood.get("format")), *roles, *["no audio"] * (not understood.get("audio_column"))]),
        )
    ]
    if isinstance(others := understood.get("other_audio_columns"), list):
        lines.append(("more audio", f"from {', '.join(map(repr, others))}"))
    if isinstance(bounds := understood.get("segments"), dict):
        how = f"to {bounds['end']!r}" if "end" in bounds else f"for {bounds.get('duration')!r}"
        cut = "; the clips are as long as that, and so taken whole" * bool(understood.get("cut_already"))
        lines.append(("bounds", f"from {bounds.get('start')!r} {how}, in {bounds.get('unit')}{cut}"))
    if isinstance(splits := understood.get("splits"), list) and splits:
        first = next((name for name in splits if "train" in str(name).lower() or name == "tr"), splits[0])
        advice = f"take one with dataset.split()[{first!r}]"
        lines.append(("splits", f"{', '.join(map(str, splits))} are told apart by 'split'; {advice}"))
    return lines


def _audio_lines(form: dict[str, dict[str, Any]], figures: dict[str, Any]) -> list[tuple[str, str]]:
    lines, before, after = [], figures["source_bytes"], figures["embedded_bytes"]
    sizes = f"{format_bytes(before)} of source audio is stored in {format_bytes(after)}" if before else ""
    for name, options in form.items():
        text = ", ".join(f"{key}={value}" for key, value in options.items() if value is not None)
        cut = figures["windowed"] and f"cut from {figures['windowed']:,} rows of the source"
        lines.append((name, "; ".join(filter(None, (text, sizes if name == "transcode" else cut)))))
    if before and "transcode" not in form:
        advice = "; transcode= stores it at a lower rate, or as FLAC or Opus" * (after > 1.2 * before)
        lines.append(("embedded", sizes + advice))
    if rows := figures["clipped_rows"]:
        lines.append(
            ("clipped", f"{figures['clipped_samples']:,} samples in {rows:,} rows lay beyond 16-bit full scale")
        )
    return lines


def _advice_on_groups(plan: dict[str, Any], figures: dict[str, Any]) -> list[tuple[str, str]]:
    """Give the cost of groups that are tiny only for Petastorm's sake."""
    if plan.get("reader") != "petastorm" or figures["row_groups"] < _MANY_GROUPS:
        return []
    rows = min(
        plan["memory_budget"] // max(1, plan["row_bytes"]), MAX_STORED_GROUP_BYTES // (plan.get("stored_bytes") or 1)
    )
    fewer = -(-figures["rows"] // max(1, rows))
    if (times := figures["row_groups"] // max(1, fewer)) < 10:
        return []
    advice = (
        f"{times:,} times as many groups as petaudio's loader needs, which makes the files larger, and Spark and "
        f"pandas slower on them; unless Petastorm will read this, reader='petaudio' gives about {fewer:,}"
    )
    return [("", advice)]
