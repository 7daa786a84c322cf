"""The report that `petaudio.inspect_dataset` returns."""

from typing import Any

import numpy as np

from petaudio.base.display import Lines, as_text
from petaudio.base.units import format_bytes
from petaudio.dataset.columns import public_schema
from petaudio.dataset.stored import Stored
from petaudio.dataset.summary import summarize, summary_lines
from petaudio.inspection import page
from petaudio.inspection.examples import find_examples
from petaudio.inspection.findings import find
from petaudio.transforms.audio_options import AudioOptions


class Report:
    """A report on a dataset, from `petaudio.inspect_dataset`.

    Printing it gives the figures. As a notebook cell's result it shows the page, for which a few rows' audio is read.

    Examples:
        >>> figures = petaudio.inspect_dataset(dataset).to_dict()
        >>> figures["rows"], figures["sample_rates"]
        (16, {'16000': 16})
    """

    def __init__(self, stored: Stored, rows: int, audio: AudioOptions) -> None:
        self._stored, self._rows, self._audio, self._findings = stored, rows, audio, find(stored)
        self._title = f"Dataset {stored.url}"

    def to_dict(self) -> dict[str, Any]:
        """Give the figures as values that JSON can hold.

        Returns:
            A dict with the numbers of `rows`, `rejects`, `files` and `row_groups`; `size_bytes` and `audio_seconds`;
            the types of the `columns`; the rows for each of the `sample_rates`, `channels` and `reject_kinds`; and
            the rest of what the dataset records of its conversion, such as its `plan`.
        """
        findings = self._findings
        return summarize(self._stored.url, self._stored.index) | {
            "columns": dict(self._columns()),
            "sample_rates": {str(rate): rows for rate, rows in findings.sample_rates.items()},
            "channels": {str(channels): rows for channels, rows in findings.channels.items()},
            "largest_group_bytes": int(findings.group_bytes.max(initial=0)),
            "reject_kinds": findings.reject_kinds,
        }

    def to_html(self) -> str:
        """Render the report as a page, which needs the extra `plot`.

        Returns:
            The text of one HTML file, which holds its own pictures and audio and has no script.
        """
        return page.document(self._title, self._fragment())

    def __str__(self) -> str:
        lines = [*self._lines(), ("columns", ""), *((f"  {name}", kind) for name, kind in self._columns())]
        return as_text(self._title, lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self._fragment()

    def _fragment(self) -> str:
        examples = find_examples(self._stored, self._rows, self._audio)
        return page.fragment(self._title, self._lines(), self._columns(), self._findings, examples)

    def _columns(self) -> Lines:
        return [(field.name, str(field.type)) for field in public_schema(self._stored.index.schema)]

    def _lines(self) -> Lines:
        findings, lines = self._findings, []
        for label, value in summary_lines(self._stored.url, self._stored.index):
            if label == "rejects":
                lines.append((label, f"{sum(findings.reject_kinds.values()):,}"))
                for kind, count in findings.reject_kinds.items():
                    first = next(row for row in findings.rejects if row["kind"] == kind)
                    lines.append((f"  {kind}", f"{count:,}, such as: {first['reason'][:200]}"))
            else:
                lines += [(label, value), *(self._group_lines() if label == "row groups" else ())]
        for label, unit, counts in (
            ("sample rates", " Hz", findings.sample_rates),
            ("channels", "", findings.channels),
        ):
            if counts:
                lines.append((label, ", ".join(f"{value:,}{unit} ({rows:,} rows)" for value, rows in counts.items())))
        return lines

    def _group_lines(self) -> Lines:
        rows, sizes, target = self._findings.group_rows, self._findings.group_bytes, self._findings.target_bytes
        if not len(rows):
            return []
        largest = f"{format_bytes(int(sizes.max()))} as stored; there is no plan to compare it with"
        if target:
            over = np.count_nonzero(sizes > target + 1)
            largest = f"{format_bytes(int(sizes.max()))} after the transform; the plan allows {format_bytes(target)}"
            largest += f", and {over:,} group(s) are over that" if over else ""
        return [
            ("  rows in each", f"{rows.min():,} to {rows.max():,}, median {int(np.median(rows)):,}"),
            ("  largest", largest),
        ]
